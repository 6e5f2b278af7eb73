//! `mxcast compare`

mod plot;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use mxcast_checkpoint::internal::{Need, Output, Target};
use mxcast_checkpoint::{Difference, Noise, compare};
use serde::Serialize;

use self::plot::Plot;
use crate::names::{by_number, grouped_names};
use crate::output::Force;
use crate::report::{ErrorRow, Style, Summary, WIDEST_CELL, count, plain};
use crate::selection;
use crate::{Session, device};

#[derive(clap::Args)]
pub struct Args {
    /// The file, model folder or Hugging Face id that counts as the signal
    a: PathBuf,
    /// The one whose difference from A counts as noise
    b: PathBuf,
    #[command(flatten)]
    selection: selection::Flags,
    /// Draw the error by layer
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    place: device::Options,
    #[command(flatten)]
    style: Style,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase().ends_with(".svg").then(|| text.into()).ok_or("the name must end in .svg")
}

pub fn run(args: &Args) -> Result<()> {
    let session = &Session::terminal();
    let (a, b) = (&session.open(&args.a, Need::Weights)?, &session.open(&args.b, Need::Weights)?);
    let selection =
        args.selection.among(a.tensors().chain(b.tensors()).map(|tensor| tensor.name()))?;
    let inputs: Vec<_> = a.files().chain(b.files()).map(|(path, _)| path.to_owned()).collect();
    let create = |path: &PathBuf| {
        Output::create(Target::file(path, &inputs, args.force.existing())?, &session.canceller)
    };
    let (plot, workers) =
        (args.plot.as_ref().map(create).transpose()?, args.place.workers(session)?);
    let is_wanted = |name: &str| selection.takes(name);
    let differences = compare(a, b, is_wanted, &workers, &*(session.observe)("comparing"))?;

    let noise = |&(name, difference)| match difference {
        Difference::Measured(noise) => Some((name, noise)),
        _ => None,
    };
    let measured: BTreeMap<_, _> = differences.iter().filter_map(noise).collect();
    if let Some(output) = plot {
        output.write_at(0, 0, Plot::new(&measured).to_string().as_bytes())?;
        output.commit()?;
    }
    let names = |wanted| {
        differences.iter().filter(|&&(_, how)| how == wanted).map(|&(name, _)| name).collect()
    };
    let unmeasured: Vec<_> = names(Difference::Unmeasured);
    let of_both = unmeasured.iter().flat_map(|name| [a.tensor(name), b.tensor(name)]).flatten();
    session.warn_of_undecodable(of_both, "are not measured");
    args.style.print(&Report {
        pooled: measured.values().copied().sum::<Noise>().into(),
        tensors: measured
            .into_iter()
            .map(|(name, noise)| ErrorRow { name, error: noise.into() })
            .collect(),
        identical: names(Difference::Identical),
        different_unmeasured: unmeasured,
        only_in_a: names(Difference::OnlyInSignal),
        only_in_b: names(Difference::OnlyInNoisy),
    })
}

#[derive(Serialize)]
struct Report<'a> {
    tensors: Vec<ErrorRow<'a>>,
    /// Over `tensors`. Identical copies would only dilute it.
    pooled: Summary,
    identical: Vec<&'a str>,
    different_unmeasured: Vec<&'a str>,
    only_in_a: Vec<&'a str>,
    only_in_b: Vec<&'a str>,
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.tensors.is_empty() {
            let total = format!("pooled over {}", count(self.tensors.len(), "tensor"));
            let mut rows: Vec<_> = self.tensors.iter().collect();
            rows.sort_by(|a, b| by_number(a.name, b.name));
            let rows =
                rows.iter().map(|row| (plain(row.name), &row.error)).chain([(total, &self.pooled)]);
            let width = rows
                .clone()
                .map(|(name, _)| name.chars().count())
                .max()
                .unwrap_or(0)
                .min(WIDEST_CELL);
            writeln!(
                f,
                "{:width$} {:>12} {:>9} {:>10}",
                "tensor", "elements", "SQNR dB", "max error"
            )?;
            for (name, Summary { elements, sqnr_db, max_error, non_finite_mismatches }) in rows {
                write!(f, "{name:width$} {elements:12} {sqnr_db:9.2} {max_error:10.3e}")?;
                match non_finite_mismatches {
                    0 => writeln!(f)?,
                    mismatches => writeln!(f, "  and {mismatches} that differ by NaN or Inf")?,
                }
            }
        }
        if !self.identical.is_empty() {
            writeln!(f, "identical: {}", count(self.identical.len(), "tensor"))?;
        }
        for (label, names) in [
            ("different, in a type that is not measured", &self.different_unmeasured),
            ("only in A", &self.only_in_a),
            ("only in B", &self.only_in_b),
        ] {
            grouped_names(names.iter().copied())
                .iter()
                .try_for_each(|name| writeln!(f, "{label}: {}", plain(name)))?;
        }
        Ok(())
    }
}
