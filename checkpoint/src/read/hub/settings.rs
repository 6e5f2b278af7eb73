//! The environment variables that `huggingface_hub` goes by.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use fluent_uri::Uri;

const DEFAULT_PATIENCE_SECONDS: f64 = 60.0;

pub struct Settings {
    /// Without a closing slash. It may hold a password.
    pub endpoint: Uri<String>,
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
            endpoint: Uri::parse(endpoint.trim_end_matches('/').to_owned())
                .ok()
                .filter(|url| url.has_authority())
                .context("HF_ENDPOINT is not a URL, such as https://huggingface.co")?,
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

/// `~` and `$NAME` are expanded. A variable that is not set stays as it is written.
fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let expand =
        |text| shellexpand::full_with_context_no_errors(text, home, |name| env::var(name).ok());
    Some(value.to_str().map_or(PathBuf::from(&value), |text| PathBuf::from(&*expand(text))))
}
