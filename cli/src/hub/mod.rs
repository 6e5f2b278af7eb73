//! Models on the Hugging Face Hub, fetched into the cache that `huggingface_hub` keeps.
//!
//! The `hf-hub` crate does some of this too, but brings over 200 crates and an asynchronous runtime.

mod cache;
mod http;
mod listing;
mod retry;
mod settings;
mod snapshot;
mod transfer;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use mxcast_checkpoint::internal::{Node, side_files};
use mxcast_checkpoint::{Checkpoint, Observer};

use self::cache::Cache;
use self::http::Client;
use self::listing::Listing;
use self::settings::Settings;
use self::snapshot::Snapshot;
use crate::report::{list, warn};

/// Fetches a model's config and headers. The rest follows when something needs it.
pub fn open(id: &str, revision: &str, observer: &dyn Observer) -> Result<Checkpoint> {
    let settings = Settings::from_environment()?;
    let model = Model { id, revision, cache: Cache::new(&settings.cache, id), observer };
    let failed = || format!("there is no folder {id} here, and fetching that model failed");
    if let Some(variable) = settings.offline {
        return model.open_cached(format!("{variable} is set")).with_context(failed);
    }
    let client = Client::new(&settings);
    match model.describe(&client) {
        Ok((commit, listing)) => {
            let snapshot =
                Snapshot::new([id, revision, &commit], listing, model.cache.clone(), Ok(client));
            let folder = model.cache.snapshot(&commit);
            Checkpoint::open_in(Arc::new(snapshot), &folder, Node::Folder, observer)
                .with_context(|| format!("cannot open {id} on the Hub"))
        }
        Err(error) if model.cache.commit_of(revision).is_some() => {
            warn(format_args!("using the cached copy of {id}: {error:#}"));
            model.open_cached("the Hub cannot be used".to_owned()).with_context(failed)
        }
        Err(error) => Err(error.context(failed())),
    }
}

struct Model<'a> {
    id: &'a str,
    revision: &'a str,
    cache: Cache,
    observer: &'a dyn Observer,
}

impl Model<'_> {
    /// The commit, and its files.
    fn describe(&self, client: &Client) -> Result<(String, Listing)> {
        let commit = match listing::is_hash(self.revision) {
            true => self.revision.to_lowercase(),
            false => listing::commit_of(client, self.id, self.revision)?,
        };
        if let Some(listing) = self.cache.listing(&commit) {
            return Ok((commit, listing));
        }
        let listing = Listing::fetch(client, self.id, &commit)?;
        // A cache that is read-only may hold every file all the same.
        let _ = self.cache.set_listing(&commit, &listing);
        Ok((commit, listing))
    }

    /// Opens what the cache has, and says what is missing from that.
    fn open_cached(&self, why_offline: String) -> Result<Checkpoint> {
        let Self { id, revision, ref cache, observer } = *self;
        let Some(commit) = cache.commit_of(revision) else {
            bail!("it is not in the cache, and {why_offline}");
        };
        let folder = cache.snapshot(&commit);
        let Some(listing) = cache.listing(&commit) else {
            warn(format_args!(
                "the cache has no listing of {id}, so files such as its tokenizer may be missing"
            ));
            return Ok(Checkpoint::open_observed(folder, observer)?);
        };
        let snapshot = Arc::new(Snapshot::new(
            [id, revision, &commit],
            listing,
            cache.clone(),
            Err(why_offline),
        ));
        let whole = Checkpoint::open_in(snapshot.clone(), &folder, Node::Folder, observer)?;
        let mut missing = side_files(&whole)?;
        missing.retain(|name| !snapshot.is_cached(&folder.join(name)));
        if missing.is_empty() {
            return Ok(whole);
        }
        if let Some(damaged) = missing.iter().find(|name| folder.join(name).exists()) {
            bail!("the cached {} is not the Hub's file", damaged.display());
        }
        let names: Vec<_> = missing.iter().map(|name| name.display().to_string()).collect();
        warn(format_args!(
            "the cached copy of {id} is incomplete; going on without {}",
            list(&names)
        ));
        Ok(Checkpoint::open(folder)?)
    }
}
