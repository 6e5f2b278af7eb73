//! What `quantize` and `dequantize` share: a new file in which some tensors have another form.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::checkpoint::{Form, Reader, Tensor, Writer};
use crate::codec_options::usage_error;
use crate::engine::{self, Engine};
use crate::output::Output;
use crate::report::{Style, count, size};

#[derive(clap::Args)]
pub struct Args {
    /// The safetensors file to read
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The safetensors file to write
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// Overwrite OUT if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    style: Style,
}

/// One tensor as a matrix, and the means to convert it.
pub struct Job<'a> {
    pub reader: &'a Reader,
    pub writer: &'a Writer,
    pub engine: &'a Engine,
    pub name: &'a str,
    pub shape: (usize, usize),
}

/// Writes the output. Each tensor in `changes` takes its new form through `convert`, which is also
/// given that tensor's plan; the rest are copied.
pub fn run<Plan>(
    args: &Args,
    reader: &Reader,
    changes: &BTreeMap<&String, (Form, Plan)>,
    mut convert: impl FnMut(Job<'_>, &Plan) -> Result<()>,
) -> Result<()> {
    if args.output.as_os_str() == "-" {
        return Err(usage_error("a safetensors file cannot go to standard output; name a file"));
    }
    let (start, engine) = (Instant::now(), args.engine.open()?);
    let mut tensors = reader.tensors.clone();
    for (&name, &(form, _)) in changes {
        tensors.insert(name.clone(), Tensor { form, ..reader.tensors[name].clone() });
    }
    let writer =
        Writer::new(Output::create(&args.output, &args.input, args.force)?, &tensors, reader)?;
    for (name, tensor) in &tensors {
        let Some((_, plan)) = changes.get(name) else {
            writer.copy(name, reader)?;
            continue;
        };
        let job =
            Job { reader, writer: &writer, engine: &engine, name, shape: tensor.rows_and_cols()? };
        convert(job, plan).with_context(|| format!("cannot convert tensor {name}"))?;
    }
    args.style.print(&Report {
        converted: changes.len(),
        copied: tensors.len() - changes.len(),
        input_bytes: reader.bytes,
        output_bytes: writer.finish()?,
        seconds: start.elapsed().as_secs_f64(),
        device: engine.name(),
    })
}

#[derive(Serialize)]
struct Report {
    converted: usize,
    copied: usize,
    input_bytes: u64,
    output_bytes: u64,
    seconds: f64,
    device: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { copied, seconds, device, .. } = self;
        let (converted, from, to) =
            (count(self.converted, "tensor"), size(self.input_bytes), size(self.output_bytes));
        writeln!(
            f,
            "Converted {converted} and copied {copied}: {from} to {to} in {seconds:.2} s on {device}."
        )
    }
}
