//! Results for people, or as JSON.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

#[derive(clap::Args)]
pub struct Style {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Style {
    pub fn print(&self, report: &(impl Display + Serialize)) -> Result<()> {
        let text = if self.json {
            // JSON escapes only some of them, and none but the line break stands outside a string.
            let escape = |character: char| match character {
                _ if character == '\n' || !is_active(character) => character.to_string(),
                _ => format!("\\u{:04x}", u32::from(character)),
            };
            serde_json::to_string_pretty(report)?.chars().chain(['\n']).map(escape).collect()
        } else {
            report.to_string()
        };
        Ok(io::stdout().write_all(text.as_bytes())?)
    }
}

pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "warning: {}", plain(&message.to_string()));
}

/// Whether a terminal or a viewer would act on a character rather than show it: controls, line
/// breaks, and the marks that reorder text.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Text from a file, made safe to show.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_active(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// The first few names, and how many more there are.
pub fn list(names: &[impl AsRef<str>]) -> String {
    let (first, rest) = names.split_at(if names.len() > 3 { 2 } else { names.len() });
    let first = first.iter().map(|name| plain(name.as_ref())).collect::<Vec<_>>().join(", ");
    if rest.is_empty() { first } else { format!("{first} and {} more", rest.len()) }
}

/// A longer cell pushes only its own row aside.
pub const WIDEST_CELL: usize = 100;

/// Writes columns that are aligned on the left.
pub fn table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows = rows.map(|row| row.map(|cell| plain(&cell)));
    let rows: Vec<_> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_CELL)
    });
    for row in &rows {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(f, "{}", line.trim_end())?;
    }
    Ok(())
}

/// A size in decimal units.
pub fn size(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|(unit, _)| bytes as f64 >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

/// A count with its noun.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The shortest text that reads back as the same `f64`.
pub fn number(value: f64) -> String {
    match value.abs() {
        magnitude if magnitude.is_nan() => "nan".to_owned(),
        0.0 | 1e-6..1e16 => value.to_string(),
        _ => format!("{value:e}"),
    }
}

/// JSON has no NaN or Inf, so those become strings.
pub fn json_number<S: serde::Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.is_finite() {
        serializer.serialize_f64(*value)
    } else {
        serializer.serialize_str(&number(*value))
    }
}

pub fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub fn cannot_create(path: &Path) -> String {
    format!("cannot create {}", path.display())
}
