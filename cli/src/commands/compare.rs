//! `mxcast compare`

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use mxcast::Value;
use serde::Serialize;

use crate::checkpoint::{Form, Piece, Reader, pieces};
use crate::dtype::{Wide, with_type};
use crate::engine::{self, Engine};
use crate::report::{Style, count, json_number};
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Args {
    /// The file that counts as the signal
    a: PathBuf,
    /// The file whose difference from A counts as noise
    b: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args) -> Result<()> {
    let (a, b, engine) = (Reader::open(&args.a)?, Reader::open(&args.b)?, args.engine.open()?);
    args.selection.warn_of_unused(a.tensors.keys().chain(b.tensors.keys()));
    let names = |of: &Reader, other: &Reader, shared: bool| -> Vec<String> {
        let wanted = |name: &&String| {
            args.selection.takes(name) && other.tensors.contains_key(*name) == shared
        };
        of.tensors.keys().filter(wanted).cloned().collect()
    };
    let shared = names(&a, &b, true);
    ensure!(!shared.is_empty(), "nothing to compare: the files have no selected tensor in common");

    let mut report = Report {
        only_in_a: names(&a, &b, false),
        only_in_b: names(&b, &a, false),
        ..Report::default()
    };
    let mut pooled = Sums::default();
    for name in shared {
        let (of_a, of_b) = (&a.tensors[&name], &b.tensors[&name]);
        ensure!(
            of_a.shape == of_b.shape,
            "tensor {name} has the shape {:?} in A, but {:?} in B",
            of_a.shape,
            of_b.shape
        );
        if of_a.form == of_b.form && same_bytes(&a, &b, &name)? {
            report.identical.push(name);
            continue;
        }
        if !is_measurable(of_a.form) || !is_measurable(of_b.form) {
            report.different_unmeasured.push(name);
            continue;
        }
        let mut sums = Sums::default();
        for piece in pieces(of_a.rows_and_cols()?, &[of_a.form.scheme(), of_b.form.scheme()]) {
            sums.add_values(
                &as_f32(&a, &name, piece, &engine)?,
                &as_f32(&b, &name, piece, &engine)?,
            );
        }
        pooled.add(&sums);
        report.tensors.push(Row { name, error: sums.summary() });
    }
    report.pooled = pooled.summary();
    args.style.print(&report)
}

fn same_bytes(a: &Reader, b: &Reader, name: &str) -> Result<bool> {
    for (of_a, of_b) in a.chunks(name).zip(b.chunks(name)) {
        if of_a? != of_b? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_measurable(form: Form) -> bool {
    !matches!(form, Form::Plain(dtype) if Wide::of(dtype).is_none())
}

fn as_f32(reader: &Reader, name: &str, piece: Piece, engine: &Engine) -> Result<Vec<f32>> {
    fn widened<T: Value>(reader: &Reader, name: &str, piece: Piece) -> Result<Vec<f32>> {
        Ok(reader.values::<T>(name, piece)?.into_iter().map(T::into).collect())
    }
    match reader.tensors[name].form {
        Form::Quantized { scheme, original, .. } => {
            // What overflows the tensor's own type must not count as near.
            let (mut values, limit) = (
                engine.dequantize::<f32>(&reader.quantized(name, scheme, piece)?)?,
                original.infinite_from(),
            );
            values
                .iter_mut()
                .for_each(|value| *value *= if value.abs() >= limit { f32::INFINITY } else { 1.0 });
            Ok(values)
        }
        Form::Plain(dtype) => {
            with_type!(Wide::of(dtype).expect("it is measurable"), widened(reader, name, piece))
        }
    }
}

#[derive(Default)]
struct Sums {
    elements: u64,
    signal: f64,
    noise: f64,
    max_error: f64,
    non_finite_mismatches: u64,
}

impl Sums {
    fn add_values(&mut self, a: &[f32], b: &[f32]) {
        self.elements += a.len() as u64;
        for (&a, &b) in a.iter().zip(b) {
            let error = (f64::from(a) - f64::from(b)).abs();
            if error.is_finite() {
                self.signal += f64::from(a) * f64::from(a);
                self.noise += error * error;
                self.max_error = self.max_error.max(error);
            } else if a != b && !(a.is_nan() && b.is_nan()) {
                self.non_finite_mismatches += 1;
            }
        }
    }

    fn add(&mut self, other: &Self) {
        self.elements += other.elements;
        self.signal += other.signal;
        self.noise += other.noise;
        self.max_error = self.max_error.max(other.max_error);
        self.non_finite_mismatches += other.non_finite_mismatches;
    }

    fn summary(&self) -> Summary {
        Summary {
            elements: self.elements,
            sqnr_db: match (self.noise, self.non_finite_mismatches) {
                (0.0, 0) => f64::INFINITY,
                (0.0, _) => f64::NAN,
                _ => 10.0 * (self.signal / self.noise).log10(),
            },
            max_error: self.max_error,
            non_finite_mismatches: self.non_finite_mismatches,
        }
    }
}

#[derive(Default, Serialize)]
struct Summary {
    elements: u64,
    #[serde(serialize_with = "json_number")]
    sqnr_db: f64,
    max_error: f64,
    non_finite_mismatches: u64,
}

#[derive(Serialize)]
struct Row {
    name: String,
    #[serde(flatten)]
    error: Summary,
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
                .map(|row| (&row.name, &row.error))
                .chain([(&total, &self.pooled)]);
            let width = rows.clone().map(|(name, _)| name.chars().count()).max().unwrap_or(0);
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
            names.iter().try_for_each(|name| writeln!(f, "{label}: {name}"))?;
        }
        Ok(())
    }
}
