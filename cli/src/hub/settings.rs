//! The environment variables that `huggingface_hub` goes by.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};

const DEFAULT_PATIENCE_SECONDS: f64 = 60.0;

pub struct Settings {
    /// Without a closing slash.
    pub endpoint: String,
    pub token: Option<String>,
    /// The folder that holds every cached model.
    pub cache: PathBuf,
    /// The variable that forbids using the network, if one does.
    pub offline: Option<&'static str>,
    /// How long a server may say nothing.
    pub patience: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME")
            .or_else(|| Some(caches?.join("huggingface")))
            .context("there is no home folder for the cache; set HF_HOME")?;
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE"));
        let token = text("HF_TOKEN")
            .or_else(|| text("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| {
                fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok()
            })
            .map(|token| token.trim_start_matches('\u{feff}').trim().to_owned())
            .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
        let endpoint = text("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
        let seconds = seconds.filter(|seconds| (0.001..1e9).contains(seconds));
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token,
            cache: cache.unwrap_or(home.join("hub")),
            offline: ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
                .into_iter()
                .find(|name| is_on(name)),
            patience: Duration::from_secs_f64(seconds.unwrap_or(DEFAULT_PATIENCE_SECONDS)),
        })
    }
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest)));
    Some(in_home.unwrap_or(path))
}
