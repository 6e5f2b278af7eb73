//! Results for people, or as JSON.

use std::fmt::{self, Display};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Result;
pub use mxcast_checkpoint::internal::count;
use mxcast_checkpoint::{Noise, internal};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Style {
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Style {
    pub fn print(&self, report: &(impl Display + Serialize)) -> Result<()> {
        self.write(report, &mut io::stdout())
    }

    pub fn write(&self, report: &(impl Display + Serialize), out: &mut dyn Write) -> Result<()> {
        let mut out = BufWriter::new(out);
        if self.json {
            serde_json::to_writer_pretty(Escaping(&mut out), report).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            write!(out, "{report}")?;
        }
        Ok(out.flush()?)
    }
}

/// Escapes the active characters that JSON does not. None but the line break stands outside a string.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // serde_json writes whole characters.
        for character in str::from_utf8(bytes).map_err(io::Error::other)?.chars() {
            match character != '\n' && is_active(character) {
                true => write!(self.0, "\\u{:04x}", u32::from(character))?,
                false => self.0.write_all(character.encode_utf8(&mut [0; 4]).as_bytes())?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn warn(message: impl Display) {
    tell("warning", message);
}

/// Something worth knowing, about a result that is fine.
pub fn note(message: impl Display) {
    tell("note", message);
}

fn tell(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {}", plain(&message.to_string()));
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
    plain(&internal::list(names))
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

#[derive(Serialize)]
pub struct Summary {
    pub elements: u64,
    #[serde(serialize_with = "json_number")]
    pub sqnr_db: f64,
    pub max_error: f64,
    pub non_finite_mismatches: u64,
}

impl From<Noise> for Summary {
    fn from(noise: Noise) -> Self {
        Self {
            elements: noise.elements(),
            sqnr_db: noise.sqnr_db(),
            max_error: noise.max_error(),
            non_finite_mismatches: noise.non_finite_mismatches(),
        }
    }
}

/// One tensor's error.
#[derive(Serialize)]
pub struct ErrorRow<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub error: Summary,
}
