//! `mxcast inspect`

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use mxcast_checkpoint::Tensor;
use mxcast_checkpoint::internal::Need;
use serde::{Serialize, Serializer};

use crate::Session;
use crate::names::grouped;
use crate::report::{Style, count, size, table, warn};
use crate::selection;

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors or GGUF file, a model folder, or a Hugging Face id
    path: PathBuf,
    #[command(flatten)]
    selection: selection::Flags,
    #[command(flatten)]
    style: Style,
}

pub fn run(args: &Args) -> Result<()> {
    let checkpoint = Session::terminal().open(&args.path, Need::Weights)?;
    let selection = args.selection.among(checkpoint.tensors().map(|tensor| tensor.name()))?;
    if let Err(unknown) = checkpoint.check_decodable() {
        warn(format_args!("{unknown}; the tensors are listed as they are stored"));
    }
    let tensors: Vec<_> =
        checkpoint.tensors().filter(|tensor| selection.takes(tensor.name())).collect();
    let mut totals = BTreeMap::<_, Total>::new();
    for tensor in &tensors {
        let total = totals.entry(format_of(tensor)).or_default();
        total.tensors += 1;
        total.elements += tensor.elements() as u64;
        total.bytes += tensor.stored_bytes();
    }
    let files =
        checkpoint.files().map(|(path, bytes)| (path.display().to_string(), bytes)).collect();
    args.style.print(&Report { tensors, totals, files })
}

/// A type, or a scheme.
fn format_of(tensor: &Tensor<'_>) -> String {
    tensor.scheme().map_or_else(|| type_of(tensor), |scheme| scheme.name().to_owned())
}

fn type_of(tensor: &Tensor<'_>) -> String {
    tensor.dtype().to_string().to_lowercase()
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(serialize_with = "as_rows")]
    tensors: Vec<Tensor<'a>>,
    /// By format.
    totals: BTreeMap<String, Total>,
    /// The size of each.
    files: BTreeMap<String, u64>,
}

fn as_rows<S: Serializer>(tensors: &[Tensor<'_>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tensors.iter().map(Row::of))
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    shape: &'a [usize],
    format: String,
    bytes: u64,
    file: String,
    #[serde(flatten)]
    quantized: Option<Quantized>,
}

impl<'a> Row<'a> {
    fn of(tensor: &Tensor<'a>) -> Self {
        Self {
            name: tensor.name(),
            shape: tensor.shape(),
            format: format_of(tensor),
            bytes: tensor.stored_bytes(),
            file: tensor.file().display().to_string(),
            quantized: tensor.convention().map(|convention| Quantized {
                convention: convention.to_string(),
                scale_rule: tensor.scale_rule().map(|rule| rule.name()),
                decodes_to: type_of(tensor),
            }),
        }
    }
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

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.tensors.iter().map(Row::of).map(
            |Row { name, shape, format, bytes, quantized, .. }| {
                let format = match quantized {
                    Some(Quantized { scale_rule: Some(rule), decodes_to, .. }) => {
                        format!("{format} ({rule}, from {decodes_to})")
                    }
                    Some(Quantized { convention, .. }) => format!("{format} ({convention})"),
                    None => format,
                };
                (name, (shape, bytes, format))
            },
        );
        let rows = grouped(rows).map(|(name, (shape, bytes, format))| {
            [name, format!("{shape:?}"), size(bytes), format]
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
