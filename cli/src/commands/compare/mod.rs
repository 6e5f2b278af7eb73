//! `mxcast compare`

mod plot;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::plot::Plot;
use crate::checkpoint::{Checkpoint, Form, Piece, pieces};
use crate::dtype::{Float, with_type};
use crate::engine::{self, Engine};
use crate::model::check_decodable;
use crate::noise::{Noise, Row, Summary, overflow_as};
use crate::output::{Force, Output, Target};
use crate::progress;
use crate::report::{Style, WIDEST_CELL, count, plain};
use crate::selection::Selection;
use crate::workers::{Workers, batches};

#[derive(clap::Args)]
pub struct Args {
    /// The file, model folder or Hugging Face id that counts as the signal
    a: PathBuf,
    /// The one whose difference from A counts as noise
    b: PathBuf,
    #[command(flatten)]
    selection: Selection,
    /// Draw the error by layer
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    plot: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    style: Style,
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase().ends_with(".svg").then(|| text.into()).ok_or("the name must end in .svg")
}

pub fn run(args: &Args) -> Result<()> {
    let (a, b) = (&Checkpoint::open(&args.a)?, &Checkpoint::open(&args.b)?);
    a.folder.iter().chain(&b.folder).try_for_each(check_decodable)?;
    args.selection.warn_of_unused(a.tensors.keys().chain(b.tensors.keys()));
    let names = |of: &Checkpoint, other: &Checkpoint, shared: bool| -> Vec<String> {
        let wanted = |name: &&String| {
            args.selection.takes(name) && other.tensors.contains_key(*name) == shared
        };
        of.tensors.keys().filter(wanted).cloned().collect()
    };
    let shared = names(a, b, true);
    ensure!(!shared.is_empty(), "nothing to compare: the files have no selected tensor in common");
    for name in &shared {
        let [of_a, of_b] = [a, b].map(|side| &side.tensors[name].shape);
        ensure!(of_a == of_b, "tensor {name} has the shape {of_a:?} in A, but {of_b:?} in B");
    }
    let inputs: Vec<_> = a.files().chain(b.files()).map(|(path, _)| path.to_owned()).collect();
    let plot = args.plot.as_ref().map(|path| Target::file(path, &inputs, args.force.existing()));
    let (plot, workers) =
        (plot.transpose()?.map(Output::create).transpose()?, args.engine.workers()?);

    let mut report = Report {
        only_in_a: names(a, b, false),
        only_in_b: names(b, a, false),
        ..Report::default()
    };
    let measured = measure([a, b], &shared, &workers, &mut report)?;
    if let Some(output) = plot {
        output.files[0].write_at(0, Plot::new(&measured).to_string().as_bytes())?;
        output.commit()?;
    }
    report.pooled = measured.values().copied().sum::<Noise>().summary();
    let row = |(name, noise): (&str, Noise)| Row { name: name.to_owned(), error: noise.summary() };
    report.tensors = measured.into_iter().map(row).collect();
    args.style.print(&report)
}

/// The noise of each tensor that has some to measure. The others go in the report's lists.
fn measure<'n>(
    [a, b]: [&Checkpoint; 2],
    names: &'n [String],
    workers: &Workers,
    report: &mut Report,
) -> Result<BTreeMap<&'n str, Noise>> {
    let bar = progress::bytes(names.iter().map(|name| a.bytes_of(name)).sum(), "comparing");
    let is_measurable = |form: Form| form.scheme().is_some() || form.wide().is_some();
    let mut measured = BTreeMap::new();
    for batch in batches(names, |name| a.bytes_of(name)) {
        let alike = workers.map(batch.iter(), |name| a.is_stored_alike(b, name))?;
        let mut differing = Vec::new();
        for (name, is_alike) in batch.iter().zip(alike) {
            if is_alike {
                report.identical.push(name.clone());
            } else if [a, b].iter().all(|side| is_measurable(side.tensors[name].form)) {
                differing.push(name.as_str());
                measured.insert(name.as_str(), Noise::default());
            } else {
                report.different_unmeasured.push(name.clone());
            }
        }
        let pieces = differing.iter().flat_map(|&name| {
            pieces([a, b].map(|side| &side.tensors[name])).map(move |piece| (name, piece))
        });
        let noises = workers.map(pieces, |(name, piece)| {
            let [signal, noisy] = [a, b].map(|side| as_f32(side, name, piece, &workers.engine));
            bar.inc(a.bytes_of_elements(name, piece.elements()));
            Ok((name, Noise::between(&signal?, &noisy?)))
        })?;
        noises.into_iter().for_each(|(name, noise)| *measured.entry(name).or_default() += noise);
        let rest = batch.iter().filter(|name| !measured.contains_key(name.as_str()));
        bar.inc(rest.map(|name| a.bytes_of(name)).sum());
    }
    Ok(measured)
}

fn as_f32(side: &Checkpoint, name: &str, piece: Piece, engine: &Engine) -> Result<Vec<f32>> {
    fn widened<T: Float>(side: &Checkpoint, name: &str, piece: Piece) -> Result<Vec<f32>> {
        let values = side.values::<T>(name, piece)?;
        let mut wide = vec![0.0; values.len()];
        T::widen(&values, &mut wide);
        Ok(wide)
    }
    match side.tensors[name].form {
        Form::Quantized { original, .. } => {
            let mut values = side.decoded(name, piece, engine)?;
            overflow_as(original, &mut values);
            Ok(values)
        }
        form => with_type!(form.wide().expect("it is measurable"), widened(side, name, piece)),
    }
}

#[derive(Default, Serialize)]
struct Report {
    tensors: Vec<Row>,
    /// Over `tensors`. Identical copies would only dilute it.
    pooled: Summary,
    identical: Vec<String>,
    different_unmeasured: Vec<String>,
    only_in_a: Vec<String>,
    only_in_b: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.tensors.is_empty() {
            let total = format!("pooled over {}", count(self.tensors.len(), "tensor"));
            let rows = self
                .tensors
                .iter()
                .map(|row| (plain(&row.name), &row.error))
                .chain([(total, &self.pooled)]);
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
            names.iter().try_for_each(|name| writeln!(f, "{label}: {}", plain(name)))?;
        }
        Ok(())
    }
}
