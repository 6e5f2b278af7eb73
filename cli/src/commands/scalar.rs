//! `mxcast encode` and `mxcast decode`

use std::fmt;

use anyhow::{Context, Result, bail};
use mxcast::{CodecError, Format};
use serde::Serialize;

use crate::codec_options::{EncodeOptions, ScaleOption};
use crate::report::{Style, json_number, number};

#[derive(clap::Args)]
pub struct EncodeArgs {
    /// A format that `mxcast formats` lists
    format: Format,
    /// Decimal numbers, inf or nan
    #[arg(value_name = "VALUE", required = true)]
    values: Vec<String>,
    #[command(flatten)]
    options: EncodeOptions,
    #[command(flatten)]
    style: Style,
}

#[derive(clap::Args)]
pub struct DecodeArgs {
    /// A format that `mxcast formats` lists
    format: Format,
    /// Codes in decimal, or after 0x or 0b
    #[arg(value_name = "CODE", required = true)]
    codes: Vec<String>,
    #[command(flatten)]
    scale: ScaleOption,
    #[command(flatten)]
    style: Style,
}

pub fn encode(args: &EncodeArgs) -> Result<()> {
    let codec = args.options.codec(args.format)?;
    let digits = args.format.bits().div_ceil(4) as usize;
    let entry = |(index, text): (u64, &String)| {
        let code = codec
            .skip(index)
            .try_encode_text(text.trim())
            .with_context(|| format!("cannot encode `{}`", text.trim()))?;
        Ok(Entry { code, value: codec.decode(code), line: format!("0x{code:0digits$x}") })
    };
    args.style.print(&Report((0..).zip(&args.values).map(entry).collect::<Result<_>>()?))
}

pub fn decode(args: &DecodeArgs) -> Result<()> {
    let entry = |text: &String| -> Result<_> {
        let code = parse_code(text.trim(), args.format)?;
        let value = args.scale.codec(args.format).try_decode(code)?;
        Ok(Entry { code, value, line: number(value) })
    };
    let entries = args
        .codes
        .iter()
        .map(|text| entry(text).with_context(|| format!("cannot decode `{}`", text.trim())));
    args.style.print(&Report(entries.collect::<Result<_>>()?))
}

fn parse_code(text: &str, format: Format) -> Result<u64> {
    let text = text.to_lowercase();
    let prefixed = |prefix, radix| text.strip_prefix(prefix).map(|digits| (digits, radix));
    let (digits, radix) = prefixed("0x", 16).or_else(|| prefixed("0b", 2)).unwrap_or((&text, 10));
    match u64::from_str_radix(digits, radix) {
        Ok(code) => Ok(code),
        Err(_)
            if digits.trim_start_matches('-').chars().all(|digit| digit.is_digit(radix))
                && !digits.is_empty() =>
        {
            Err(CodecError::CodeTooWide(format).into())
        }
        Err(_) => bail!("a code is a whole number in decimal, or after 0x or 0b"),
    }
}

#[derive(Serialize)]
struct Entry {
    code: u64,
    #[serde(serialize_with = "json_number")]
    value: f64,
    #[serde(skip)]
    line: String,
}

#[derive(Serialize)]
struct Report(Vec<Entry>);

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|entry| writeln!(f, "{}", entry.line))
    }
}
