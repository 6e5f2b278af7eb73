//! Which commit a revision names, and each of its files' size and hash.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::http::Client;
use super::retry::retrying;
use crate::read::index::stays_inside;

/// Of all the answers that make up one listing. A file takes about 350 bytes.
const MOST_MEGABYTES: usize = 64;
/// The Hub puts 1000 files on a page.
const MOST_PAGES: usize = 1000;
const MOST_DEPTH: usize = 128;
const FORMAT_VERSION: u32 = 1;

/// Serialized, this is what `huggingface_hub` keeps in its cache.
#[derive(Deserialize, Serialize)]
pub struct Listing {
    format_version: u32,
    pub files: BTreeMap<String, Listed>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Listed {
    size: u64,
    /// Git's hash. For a large file, it is that of the pointer which stands in for it.
    blob_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    xet_hash: Option<String>,
}

impl Listed {
    pub fn size(&self) -> u64 {
        self.lfs_size.unwrap_or(self.size)
    }

    /// The hash of the content, which also names it in the cache.
    pub fn hash(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum TreeEntry {
    #[serde(rename_all = "camelCase")]
    File { path: String, size: u64, oid: String, lfs: Option<Lfs>, xet_hash: Option<String> },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn commit_of(client: &Client, id: &str, revision: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Revision {
        sha: String,
    }
    let path = format!("api/models/{id}/revision/{}", revision.replace('/', "%2F"));
    let (Revision { sha }, _) = page(client, &path, &mut (MOST_MEGABYTES * 1_000_000))?;
    ensure!(is_hash(&sha), "{} names a commit that is no hash", client.endpoint);
    Ok(sha)
}

impl Listing {
    pub fn fetch(client: &Client, id: &str, commit: &str) -> Result<Self> {
        let (mut files, mut bytes_left) = (BTreeMap::new(), MOST_MEGABYTES * 1_000_000);
        let (mut next, mut seen) = (Some("recursive=true&expand=false".to_owned()), HashSet::new());
        while let Some(query) = next {
            let path = format!("api/models/{id}/tree/{commit}?{query}");
            ensure!(seen.insert(query), "the pages of its listing go round in a circle");
            ensure!(seen.len() <= MOST_PAGES, "its listing has more than {MOST_PAGES} pages");
            let entries: Vec<TreeEntry>;
            (entries, next) = page(client, &path, &mut bytes_left).context("its listing")?;
            for entry in entries {
                let TreeEntry::File { path, size, oid, lfs, xet_hash } = entry else { continue };
                let (lfs_sha256, lfs_size) = lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
                files.insert(path, Listed { size, blob_id: oid, lfs_sha256, lfs_size, xet_hash });
            }
        }
        Self { format_version: FORMAT_VERSION, files }.checked()
    }

    /// Names and hashes become paths in the cache, so neither may lead out of it.
    pub fn checked(self) -> Result<Self> {
        ensure!(self.format_version == FORMAT_VERSION, "its listing is in a later format");
        for (name, file) in &self.files {
            ensure!(stays_inside(name), "its file `{name}` is outside its folder");
            ensure!(
                name.split('/').count() <= MOST_DEPTH,
                "its folders are more than {MOST_DEPTH} deep"
            );
            ensure!(is_hash(file.hash()), "its listing has no hash for the file `{name}`");
        }
        Ok(self)
    }
}

/// An answer of the API's, and the query that asks for its next page.
fn page<T: DeserializeOwned>(
    client: &Client,
    path: &str,
    bytes_left: &mut usize,
) -> Result<(T, Option<String>)> {
    let (body, next) = retrying(&client.opener, || {
        let mut answer = client.get(path, None)?;
        Ok((answer.body(*bytes_left)?, answer.header("link").and_then(next_query)))
    })?;
    let body = body.ok_or(anyhow!("the answer is longer than the limit of {MOST_MEGABYTES} MB"))?;
    *bytes_left -= body.len();
    let parsed = serde_json::from_slice(&body);
    Ok((
        parsed.with_context(|| format!("{} does not answer as the Hub does", client.endpoint))?,
        next,
    ))
}

/// Takes only the query of `<URL>; rel="next"`. A mirror passes on the Hub's own URL, and the token
/// must go nowhere but to the endpoint.
fn next_query(links: &str) -> Option<String> {
    let mut links = links.split('<').filter_map(|link| link.split_once('>'));
    let (url, _) = links.find(|(_, about)| about.replace('"', "").contains("rel=next"))?;
    Some(url.split_once('?').map_or("", |(_, query)| query).to_owned())
}
