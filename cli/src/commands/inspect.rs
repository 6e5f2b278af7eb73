//! `mxcast inspect`

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, Form, Origin};
use crate::report::{Style, count, size, table};
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file, a model folder, or a Hugging Face id
    path: PathBuf,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args) -> Result<()> {
    let checkpoint = Checkpoint::open(&args.path)?;
    args.selection.warn_of_unused(checkpoint.tensors.keys());
    let mut report = Report::default();
    for (name, tensor) in checkpoint.tensors.iter().filter(|(name, _)| args.selection.takes(name)) {
        let (format, bytes) = (tensor.form.to_string(), checkpoint.bytes_of(name));
        let total = report.totals.entry(format.clone()).or_default();
        total.tensors += 1;
        total.elements += tensor.elements() as u64;
        total.bytes += bytes;
        let quantized = match tensor.form {
            Form::Plain(_) => None,
            Form::Quantized { original, origin, .. } => Some(Quantized {
                convention: origin.to_string(),
                scale_rule: if let Origin::Mxcast(rule) = origin {
                    Some(rule.name())
                } else {
                    None
                },
                decodes_to: original.to_string(),
            }),
        };
        let (shape, file) = (tensor.shape.clone(), checkpoint.file_of(name).display().to_string());
        report.tensors.push(Row { name: name.clone(), shape, format, bytes, file, quantized });
    }
    report.files =
        checkpoint.files().map(|(path, bytes)| (path.display().to_string(), bytes)).collect();
    args.style.print(&report)
}

#[derive(Default, Serialize)]
struct Report {
    tensors: Vec<Row>,
    /// By format.
    totals: BTreeMap<String, Total>,
    /// The size of each.
    files: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    shape: Vec<usize>,
    /// A type, or a scheme.
    format: String,
    bytes: u64,
    file: String,
    #[serde(flatten)]
    quantized: Option<Quantized>,
}

#[derive(Serialize)]
struct Quantized {
    convention: String,
    scale_rule: Option<&'static str>,
    decodes_to: String,
}

#[derive(Default, Serialize)]
struct Total {
    tensors: usize,
    elements: u64,
    bytes: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows =
            self.tensors.iter().map(|Row { name, shape, format, bytes, quantized, .. }| {
                let format = match quantized {
                    Some(Quantized { scale_rule: Some(rule), decodes_to, .. }) => {
                        format!("{format} ({rule}, from {decodes_to})")
                    }
                    Some(Quantized { convention, .. }) => format!("{format} ({convention})"),
                    None => format.clone(),
                };
                [name.clone(), format!("{shape:?}"), size(*bytes), format]
            });
        table(f, ["tensor", "shape", "size", "format"], rows)?;
        writeln!(f)?;
        for (format, &Total { tensors, elements, bytes }) in &self.totals {
            let bits = 8.0 * bytes as f64 / elements.max(1) as f64;
            let (tensors, bytes) = (count(tensors, "tensor"), size(bytes));
            let elements = count(elements as usize, "element");
            writeln!(f, "{format}: {tensors}, {elements}, {bytes}, {bits:.2} bits an element")?;
        }
        writeln!(f, "{} in {}", size(self.files.values().sum()), count(self.files.len(), "file"))
    }
}
