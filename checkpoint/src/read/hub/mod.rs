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

use anyhow::{Context, Result, bail, ensure};

use self::cache::Cache;
use self::http::Client;
use self::listing::Listing;
use self::settings::Settings;
use self::snapshot::Snapshot;
use super::side_names::is_notice;
use super::store::Node;
use super::{Checkpoint, Need, Opener};
use crate::observer::warning;
use crate::prose::list;
use crate::{Error, ErrorKind};

/// A model has one of these for its inputs.
const INPUT_CONFIGS: [&str; 4] = [
    "tokenizer_config.json",
    "tokenizer.json",
    "preprocessor_config.json",
    "processor_config.json",
];

/// Fetches a model's config and headers. The rest follows when something needs it.
pub fn open(id: &str, revision: &str, need: Need, opener: &Opener) -> crate::Result<Checkpoint> {
    fetch(id, revision, need, opener).map_err(for_library)
}

/// Keeps the kind of any of this crate's errors that was the cause.
fn for_library(error: anyhow::Error) -> Error {
    let kind = error.downcast_ref().map_or(ErrorKind::Io(std::io::ErrorKind::Other), Error::kind);
    Error::new(kind, format_args!("{error:#}"))
}

fn fetch(id: &str, revision: &str, need: Need, opener: &Opener) -> Result<Checkpoint> {
    let (settings, observer) = (Settings::from_environment()?, &*opener.observer);
    let model = Model {
        id,
        revision,
        cache: Cache::new(&settings.cache, id, &opener.canceller),
        need,
        opener,
    };
    let failed = || format!("there is no folder {id} here, and fetching that model failed");
    if let Some(variable) = settings.offline {
        return model.open_cached(format!("{variable} is set")).with_context(failed);
    }
    let client = Client::new(&settings, opener);
    match model.describe(&client) {
        Ok((commit, listing)) => {
            let snapshot = Snapshot::new(
                [id, revision, &commit],
                listing,
                model.cache.clone(),
                Ok(client),
                opener,
            );
            let folder = model.cache.snapshot(&commit);
            Checkpoint::open_in(Arc::new(snapshot), &folder, Node::Folder, observer)
                .with_context(|| format!("cannot open {id} on the Hub"))
        }
        Err(error) if model.cache.commit_of(revision).is_some() => {
            opener.canceller.check()?;
            warning!(observer, Cache, "using the cached copy of {id}: {error:#}");
            model.open_cached("the Hub cannot be used".to_owned()).with_context(failed)
        }
        Err(error) => Err(error.context(failed())),
    }
}

struct Model<'a> {
    id: &'a str,
    revision: &'a str,
    cache: Cache,
    need: Need,
    opener: &'a Opener,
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

    /// Opens what the cache has. Reading a file that it lacks is an error.
    fn open_cached(&self, why_offline: String) -> Result<Checkpoint> {
        let Self { id, revision, ref cache, need, opener } = *self;
        let observer = &*opener.observer;
        let Some(commit) = cache.commit_of(revision) else {
            bail!("it is not in the cache, and {why_offline}");
        };
        let folder = cache.snapshot(&commit);
        let Some(mut listing) = cache.listing(&commit) else {
            // `from_pretrained` keeps no listing, and fetches a tokenizer whole or not at all.
            ensure!(
                need == Need::Weights
                    || INPUT_CONFIGS.iter().any(|name| folder.join(name).exists()),
                "the cached copy has no tokenizer or processor, and {why_offline}; if the model has \
                 none, name {} as the input",
                folder.display()
            );
            return Ok(Checkpoint::open_observed(folder, observer)?);
        };
        // No loader fetches these, so they are all that a working copy may lack.
        let is_absent = |name: &String, _: &mut _| is_notice(name) && !folder.join(name).exists();
        let absent = Vec::from_iter(listing.files.extract_if(.., is_absent).map(|(name, _)| name));
        if need == Need::WholeModel && !absent.is_empty() {
            warning!(
                observer,
                Cache,
                "the output will lack {}, as the cached copy does",
                list(&absent)
            );
        }
        let snapshot = Snapshot::new(
            [id, revision, &commit],
            listing,
            cache.clone(),
            Err(why_offline),
            opener,
        );
        Ok(Checkpoint::open_in(Arc::new(snapshot), &folder, Node::Folder, observer)?)
    }
}
