//! One request to the Hub. It runs on a thread of its own, so that a stall at any stage can be given up
//! on: `ureq` can limit only a body's whole time, and a large file may take hours.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use fluent_uri::{Uri, UriRef};
use ureq::Agent;
use ureq::http::response::Parts;
use ureq::tls::{RootCerts, TlsConfig};

use super::retry::{Failure, Retry};
use super::settings::Settings;
use crate::read::Opener;

const CHUNK_BYTES: usize = 1 << 17;
const CHUNKS_IN_FLIGHT: usize = 8;
const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    agent: Agent,
    pub opener: Opener,
    url: Uri<String>,
    /// What messages call it.
    pub endpoint: String,
    token: Option<String>,
    patience: Duration,
    /// Until it has, a server that cannot be reached means that there is no network, which waiting
    /// would not mend.
    has_answered: AtomicBool,
}

pub struct Answer {
    head: Parts,
    /// An empty chunk is the end.
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    patience: Duration,
}

impl Client {
    pub fn new(settings: &Settings, opener: &Opener) -> Self {
        #[allow(deprecated, reason = "the other provider is a large C library, and slow to build")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("mxcast/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // `ureq` would send the token on to another port of the same host.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Self {
            agent: agent.build().into(),
            opener: opener.clone(),
            url: settings.endpoint.clone(),
            endpoint: origin(&settings.endpoint),
            token: settings.token.clone(),
            patience: settings.patience,
            has_answered: AtomicBool::new(false),
        }
    }

    /// Asks for what the endpoint has at `path`, or for some bytes of that, of which there must be one.
    pub fn get(&self, path: &str, bytes: Option<&Range<u64>>) -> Result<Answer, Failure> {
        let mut url = Uri::parse(format!("{}/{path}", self.url))
            .map_err(|_| anyhow!("{path} is not the path of a URL"))?;
        for _ in 0..=MOST_REDIRECTS {
            let answer = self.get_once(&url, bytes)?;
            let status = answer.head.status;
            let Some(next) = answer.header("location").filter(|_| status.is_redirection()) else {
                return if status.is_success() { Ok(answer) } else { Err(self.refusal(&answer)) };
            };
            let next = UriRef::parse(next).ok().and_then(|next| next.resolve_against(&url).ok());
            url = next.ok_or_else(|| anyhow!("{} redirects to what is no URL", origin(&url)))?;
        }
        Err(anyhow!("{} redirects more than {MOST_REDIRECTS} times", self.endpoint).into())
    }

    fn get_once(&self, url: &Uri<String>, bytes: Option<&Range<u64>>) -> Result<Answer, Failure> {
        let mut request = self.agent.get(url.as_str());
        // Large files come from another server, which must not see the token.
        if let Some(token) = self.token.as_ref().filter(|_| origin(url) == self.endpoint) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if let Some(Range { start, end }) = bytes {
            request = request.header("Range", format!("bytes={start}-{}", end - 1));
        }
        let (send_head, head) = mpsc::channel();
        let (send_chunk, chunks) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
        thread::spawn(move || {
            let (head, body) = match request.call() {
                Ok(response) => response.into_parts(),
                Err(error) => return drop(send_head.send(Err(error))),
            };
            drop(send_head.send(Ok(head)));
            let (mut body, mut buffer) = (body.into_reader(), vec![0; CHUNK_BYTES]);
            while send_chunk.send(body.read(&mut buffer).map(|len| buffer[..len].to_vec())).is_ok()
            {
            }
        });
        let head = within(self.patience, &head)?.map_err(|error| self.unreachable(error))?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(Answer { head, chunks, patience: self.patience })
    }

    fn unreachable(&self, error: ureq::Error) -> Failure {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
        let broke_off = matches!(&error, ureq::Error::Io(error)
            if matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof));
        let may_pass = broke_off || self.has_answered.load(Ordering::Relaxed);
        let error = anyhow!(error).context(format!("cannot reach {}", self.endpoint));
        Failure::new(if may_pass { Retry::Soon } else { Retry::Never }, error)
    }

    fn refusal(&self, answer: &Answer) -> Failure {
        let status = answer.head.status;
        let mut text = format!("{} says {status}", self.endpoint);
        text += match (status.as_u16(), answer.header("x-error-code")) {
            (_, Some("GatedRepo")) => {
                ": the model is gated; ask for access on its page, and set HF_TOKEN"
            }
            (_, Some("RevisionNotFound")) => ": check the revision",
            (401 | 403 | 404, _) => ": check the name, and for a private or gated model, HF_TOKEN",
            _ => "",
        };
        if let Some(explanation) = answer.header("x-error-message") {
            text += &format!(". It explains: {explanation}");
        }
        let retry = match status.as_u16() {
            408 | 429 | 500.. => answer.wait_asked_for().map_or(Retry::Soon, Retry::After),
            _ => Retry::Never,
        };
        Failure::new(retry, anyhow!(text))
    }
}

/// A URL's scheme, host and port, without any user's name and password.
fn origin(url: &Uri<String>) -> String {
    let url = url.normalize();
    let authority = url.authority().map_or("", |authority| authority.as_str());
    format!("{}://{}", url.scheme(), authority.rsplit('@').next().unwrap_or_default())
}

fn within<T>(patience: Duration, receiver: &mpsc::Receiver<T>) -> Result<T, Failure> {
    let stall = |_| anyhow!("nothing came for {} s", patience.as_secs_f64());
    receiver.recv_timeout(patience).map_err(|error| Failure::new(Retry::AfterStall, stall(error)))
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.head.headers.get(name)?.as_bytes()).ok()
    }

    /// `Retry-After` is seconds or a date. The Hub's rate limit says `"api";r=0;t=SECONDS` instead.
    fn wait_asked_for(&self) -> Option<Duration> {
        let seconds = |text: &str| text.trim().parse().ok().map(Duration::from_secs);
        let until = |text| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(date.duration_since(SystemTime::now()).unwrap_or_default())
        };
        let reset = || {
            let limit = self.header("ratelimit").filter(|_| self.head.status == 429)?;
            seconds(limit.split(';').find_map(|field| field.trim().strip_prefix("t="))?)
        };
        self.header("retry-after")
            .and_then(|text| seconds(text).or_else(|| until(text)))
            .or_else(reset)
    }

    /// Where in a file of `size` bytes the body starts. A server may ignore a range, and send it all.
    pub fn start_in(&self, size: u64) -> anyhow::Result<u64> {
        let number = |text: &str| text.parse::<u64>().ok();
        let (start, total) = if self.head.status == 206 {
            let range = self.header("content-range").and_then(|text| text.strip_prefix("bytes "));
            let parsed = range.and_then(|text| {
                Some((number(text.split_once('-')?.0)?, number(text.split_once('/')?.1)))
            });
            parsed.ok_or(anyhow!("the server sent a part of it, and did not say which"))?
        } else {
            (0, self.header("content-length").and_then(number))
        };
        match total {
            Some(total) if total != size => {
                Err(anyhow!("it arrived damaged: it has {total} bytes, and should have {size}"))
            }
            _ => Ok(start),
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        match within(self.patience, &self.chunks)? {
            Ok(chunk) => Ok(Some(chunk).filter(|chunk| !chunk.is_empty())),
            Err(error) => Err(Failure::new(Retry::Soon, anyhow!(error).context("it broke off"))),
        }
    }

    /// The whole body, unless that is longer than `most` bytes.
    pub fn body(&mut self, most: usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.next_chunk()? {
            body.extend(chunk);
            if body.len() > most {
                return Ok(None);
            }
        }
        Ok(Some(body))
    }
}
