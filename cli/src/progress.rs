//! What a long command is doing, on standard error, and only if that is a terminal.

use std::borrow::Cow;
use std::sync::OnceLock;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mxcast_checkpoint::{Observer, Warning, WarningKind};

use crate::report::{note, warn};

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A bar over bytes, with speed and time left. Dropping it clears it.
fn bytes(total: u64, action: impl Into<Cow<'static, str>>) -> ProgressBar {
    let template = "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
    styled(ProgressBar::new(total), template).with_message(action)
}

/// A line of text. Dropping it clears it.
pub fn line(text: String) -> ProgressBar {
    let line = styled(ProgressBar::new_spinner(), "{msg}");
    line.set_message(text);
    line
}

/// Shows the library's warnings, and a bar for one pass. Dropping it clears that.
pub struct Terminal {
    action: &'static str,
    bar: OnceLock<ProgressBar>,
}

impl Terminal {
    /// `action` is what the pass does, such as "converting".
    pub fn new(action: &'static str) -> Self {
        Self { action, bar: OnceLock::new() }
    }
}

impl Observer for Terminal {
    fn warn(&self, warning: Warning) {
        let show = || match warning.kind() {
            WarningKind::UnknownArchitecture
            | WarningKind::EngineQuantizesActivations
            | WarningKind::OtherScheme
            | WarningKind::Waiting => note(&warning),
            _ => warn(&warning),
        };
        self.bar.get().map_or_else(show, |bar| bar.suspend(show));
    }

    fn start(&self, total: u64) {
        self.bar.get_or_init(|| bytes(total, self.action));
    }

    fn advance(&self, bytes: u64) {
        self.bar.get().inspect(|bar| bar.inc(bytes));
    }

    fn fetched(&self, model: &str, done: u64, total: u64) {
        let bar = self.bar.get_or_init(|| bytes(total, format!("{} {model}", self.action)));
        bar.set_position(done);
        if done == total {
            bar.finish_and_clear();
        }
    }
}
