//! Fetching a model from the Hugging Face Hub, into the cache that `huggingface_hub` keeps.
//!
//! The `hf-hub` crate does this too, but brings over 200 crates and an asynchronous runtime.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, fs, iter, thread};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::digest;
use serde::Deserialize;
use ureq::config::RedirectAuthHeaders;
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::folder::{find_weights, is_hidden, split_side_files};
use super::index::stays_inside;
use crate::output::{Existing, Output, Target};
use crate::progress;
use crate::report::{cannot_create, warn};

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Brings a model's weights and side files into the cache, and returns their folder there.
pub fn fetch(id: &str, revision: &str) -> Result<PathBuf> {
    let fetch = || Repository::new(id)?.snapshot(revision);
    fetch().with_context(|| format!("there is no folder {id} here, and fetching that model failed"))
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    setting(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn path_setting(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(
        path.strip_prefix("~")
            .ok()
            .and_then(|rest| Some(env::home_dir()?.join(rest)))
            .unwrap_or(path),
    )
}

fn is_hash(text: &str) -> bool {
    text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

struct Repository<'a> {
    id: &'a str,
    agent: Agent,
    endpoint: String,
    token: Option<String>,
    /// This model's folder in the cache.
    cache: PathBuf,
}

impl<'a> Repository<'a> {
    fn new(id: &'a str) -> Result<Self> {
        let caches =
            path_setting("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path_setting("HF_HOME")
            .or_else(|| Some(caches?.join("huggingface")))
            .context("there is no home folder for the cache; set HF_HOME")?;
        let cache = path_setting("HF_HUB_CACHE")
            .or_else(|| path_setting("HUGGINGFACE_HUB_CACHE"))
            .unwrap_or(home.join("hub"));
        let token = setting("HF_TOKEN")
            .or_else(|| setting("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| {
                fs::read_to_string(path_setting("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok()
            })
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
        #[allow(deprecated, reason = "the other provider is a large C library, and slow to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("mxcast/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // Large files come from another host, which must not see the token.
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_recv_response(Some(Duration::from_secs(300)));
        let endpoint = setting("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        Ok(Self {
            id,
            agent: agent.build().into(),
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token,
            cache: cache.join(format!("models--{}", id.replace('/', "--"))),
        })
    }

    fn call(&self, request: RequestBuilder<WithoutBody>) -> Result<Response<Body>> {
        let request = match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {token}")),
            None => request,
        };
        let endpoint = &self.endpoint;
        let response = request.call().with_context(|| format!("cannot reach {endpoint}"))?;
        match response.status() {
            status if status.is_success() || status.is_redirection() => Ok(response),
            status if matches!(status.as_u16(), 401 | 403 | 404) => bail!(
                "{endpoint} says {status}: check the name, and for a private or gated model, HF_TOKEN"
            ),
            status => bail!("{endpoint} says {status}"),
        }
    }

    fn snapshot(&self, revision: &str) -> Result<PathBuf> {
        let (reference, snapshots) =
            (self.cache.join("refs").join(revision), self.cache.join("snapshots"));
        let known = fs::read_to_string(&reference).unwrap_or(revision.to_owned());
        let cached = Some(snapshots.join(known.trim())).filter(|folder| folder.is_dir());
        if is_on("HF_HUB_OFFLINE") {
            return cached.context("it is not in the cache, and HF_HUB_OFFLINE is set");
        }
        let Revision { sha, siblings } = match (self.describe(revision), cached) {
            (Err(error), Some(cached)) => {
                warn(format_args!("using the cached copy of {}: {error:#}", self.id));
                return Ok(cached);
            }
            (described, _) => described?,
        };
        let mut names: Vec<_> = siblings.iter().map(|file| file.rfilename.as_str()).collect();
        if let Some(name) = names.iter().find(|name| !stays_inside(name)) {
            bail!("its file `{name}` is outside its folder");
        }
        names.retain(|name| !is_hidden(name.as_ref()));

        let fetch = |name: &str| self.file(&sha, name).with_context(|| format!("file {name}"));
        let top: Vec<_> = names.iter().copied().filter(|name| !name.contains('/')).collect();
        let (_, shards) = find_weights(&top, fetch, self.id.as_ref())?;
        let (side_files, _) = split_side_files(names.iter().map(PathBuf::from).collect());
        let side_files = side_files.iter().filter_map(|name| name.to_str());
        for name in side_files.chain(shards.iter().map(String::as_str)) {
            fetch(name)?;
        }
        if revision != sha && known != sha {
            create_parent(&reference)?;
            let output = Output::create(Target::file(&reference, &[], Existing::Replace)?)?;
            output.files[0].write_at(0, sha.as_bytes())?;
            output.commit()?;
        }
        Ok(snapshots.join(sha))
    }

    fn describe(&self, revision: &str) -> Result<Revision> {
        let (endpoint, id, revision) = (&self.endpoint, self.id, revision.replace('/', "%2F"));
        let url = format!("{endpoint}/api/models/{id}/revision/{revision}");
        let text = self.call(self.agent.get(url))?.body_mut().read_to_string()?;
        let described: Revision = serde_json::from_str(&text)
            .with_context(|| format!("{endpoint} does not answer as the Hub does"))?;
        ensure!(is_hash(&described.sha), "{endpoint} names a commit that is no hash");
        Ok(described)
    }

    /// A file's path in the snapshot: a link to a blob that is named by its hash.
    fn file(&self, commit: &str, name: &str) -> Result<PathBuf> {
        let link = self.cache.join("snapshots").join(commit).join(name);
        if link.exists() {
            return Ok(link);
        }
        let path = utf8_percent_encode(name, IN_A_PATH);
        let url = format!("{}/{}/resolve/{commit}/{path}", self.endpoint, self.id);
        let hash = self.hash(&url)?;
        let blob = self.cache.join("blobs").join(&hash);
        if !blob.exists() {
            self.download(&url, name, &hash, &blob)?;
        }
        create_parent(&link)?;
        let up = "../".repeat(1 + Path::new(name).iter().filter(|part| *part != ".").count());
        // A link whose blob was removed is in the way.
        let _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(format!("{up}blobs/{hash}"), &link)?;
        Ok(link)
    }

    /// The Hub gives a large file's hash along with its redirection, and a small one's as its ETag.
    fn hash(&self, url: &str) -> Result<String> {
        let header = |response: Response<Body>, name: &str| {
            let value = response.headers().get(name)?.to_str().ok()?;
            Some(value.trim_start_matches("W/").trim_matches('"').to_owned())
        };
        let first = self.call(self.agent.head(url).config().max_redirects(0).build())?;
        let hash = match header(first, "x-linked-etag") {
            None => header(self.call(self.agent.head(url))?, "etag"),
            linked => linked,
        };
        hash.filter(|hash| is_hash(hash)).context("the server gives no hash for it")
    }

    fn download(&self, url: &str, name: &str, hash: &str, blob: &Path) -> Result<()> {
        create_parent(blob)?;
        let output = Output::create(Target::file(blob, &[], Existing::Replace)?)?;
        let body = self.call(self.agent.get(url))?.into_body();
        let action = format!("fetching {}", crate::report::plain(name));
        let bar = progress::bytes(body.content_length().unwrap_or(0), action);
        let mut sha256 = digest::Context::new(&digest::SHA256);
        for chunk in chunks(body.into_reader()) {
            let chunk = chunk?;
            sha256.update(&chunk);
            output.files[0].write(|mut file| file.write_all(&chunk))?;
            bar.inc(chunk.len() as u64);
        }
        // A small file has Git's hash instead, which is shorter.
        let got: String =
            sha256.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        ensure!(hash.len() != got.len() || hash == got, "it arrived damaged: its SHA-256 differs");
        output.commit()
    }
}

/// Reads on another thread, so as to give up on a stall: `ureq` can limit only a body's whole time.
fn chunks(mut body: impl Read + Send + 'static) -> impl Iterator<Item = Result<Vec<u8>>> {
    let seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
    let (seconds, (sender, receiver)) = (seconds.unwrap_or(60), mpsc::sync_channel(16));
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 17];
        while sender.send(body.read(&mut buffer).map(|len| buffer[..len].to_vec())).is_ok() {}
    });
    let next = move || -> Result<Vec<u8>> {
        let chunk = receiver.recv_timeout(Duration::from_secs(seconds));
        chunk.with_context(|| format!("nothing came for {seconds} s"))?.context("it broke off")
    };
    iter::repeat_with(next).take_while(|chunk| !chunk.as_ref().is_ok_and(Vec::is_empty))
}

fn create_parent(path: &Path) -> Result<()> {
    let created: io::Result<()> = path.parent().map_or(Ok(()), fs::create_dir_all);
    created.with_context(|| cannot_create(path))
}
