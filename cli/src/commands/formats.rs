//! `mxcast formats`

use std::fmt;

use anyhow::Result;
use mxcast::{Format, Scheme};
use serde::Serialize;

use crate::report::{Style, number};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args) -> Result<()> {
    let row = |&format: &Format| Row {
        name: format.name(),
        bits: format.bits(),
        signed: format.is_signed(),
        exponent_bits: format.exponent_bits(),
        mantissa_bits: format.mantissa_bits(),
        bias: format.bias(),
        max: format.max(),
        min_normal: format.min_normal(),
        min_subnormal: format.min_subnormal(),
        has_nan: format.has_nan(),
        has_infinity: format.has_infinity(),
    };
    let schemes = Scheme::ALL.iter().map(|scheme| scheme.name()).collect();
    args.style.print(&Report { formats: Format::ALL.iter().map(row).collect(), schemes })
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    bits: u32,
    signed: bool,
    exponent_bits: Option<u32>,
    mantissa_bits: Option<u32>,
    bias: Option<i32>,
    max: f64,
    min_normal: f64,
    min_subnormal: f64,
    has_nan: bool,
    has_infinity: bool,
}

#[derive(Serialize)]
struct Report {
    formats: Vec<Row>,
    schemes: Vec<&'static str>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "format    bits  sign/exp/mant  bias     largest  least normal  least positive  NaN  Inf"
        )?;
        for row in &self.formats {
            let (fields, bias) = match (row.exponent_bits, row.mantissa_bits, row.bias) {
                (Some(exponent), Some(mantissa), Some(bias)) => {
                    (format!("{}/{exponent}/{mantissa}", u8::from(row.signed)), bias.to_string())
                }
                _ => (if row.signed { "signed" } else { "unsigned" }.to_owned(), "-".to_owned()),
            };
            let max = if row.max < 1e6 { number(row.max) } else { format!("{:.3e}", row.max) };
            let [normal, positive] = [row.min_normal, row.min_subnormal]
                .map(|power| format!("2^{}", power.log2().round()));
            let [nan, infinity] =
                [row.has_nan, row.has_infinity].map(|has| if has { "yes" } else { "no" });
            writeln!(
                f,
                "{:9}{:5}{fields:>15}{bias:>6}{max:>12}{normal:>14}{positive:>16}{nan:>5}{infinity:>5}",
                row.name, row.bits
            )?;
        }
        writeln!(f, "\nblock schemes: {}", self.schemes.join(", "))
    }
}
