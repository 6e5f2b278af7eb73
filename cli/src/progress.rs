//! What a long command is doing, on standard error, and only if that is a terminal.

use std::borrow::Cow;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A bar over bytes, with speed and time left. Dropping it clears it.
pub fn bytes(total: u64, action: impl Into<Cow<'static, str>>) -> ProgressBar {
    let template = "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}, {eta} left";
    styled(ProgressBar::new(total), template).with_message(action)
}

/// A line of text. Dropping it clears it.
pub fn line(text: String) -> ProgressBar {
    let line = styled(ProgressBar::new_spinner(), "{msg}");
    line.set_message(text);
    line
}
