//! `mxcast dequantize`

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, bail, ensure};
use mxcast::Value;
use serde::Serialize;

use super::rewrite::{self, Job};
use crate::checkpoint::{Checkpoint, Form, Origin, Piece, pieces};
use crate::dtype::{Wide, with_type};
use crate::model;
use crate::report::{count, list, warn};
use crate::workers::batches;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The type to decode to; tensors that are not quantized keep theirs [default: the original type,
    /// else bf16]
    #[arg(long, ignore_case = true)]
    dtype: Option<Wide>,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    let source = args.files.open()?;
    source.folder.as_ref().map_or(Ok(()), model::check_decodable)?;
    if let Some(name) = source.find_undecodable() {
        bail!(
            "tensor {name} of {} is quantized in a way that mxcast cannot decode, or a part of it is missing",
            source.file_of(name).display()
        );
    }
    ensure!(
        source.find_quantized(|_| true).is_some(),
        "nothing to dequantize: {} has no quantized tensor",
        source.path.display()
    );
    let (mut tensors, dropped) = (source.tensors.clone(), leftovers(&source)?);
    for name in &dropped {
        tensors.remove(name);
    }
    for tensor in tensors.values_mut() {
        if let Form::Quantized { original, .. } = tensor.form {
            tensor.form = Form::Plain(args.dtype.unwrap_or(original).dtype());
        }
    }
    let config = source.folder.as_ref().and_then(|folder| folder.config.as_ref());
    let mut config = config.map(|config| config.with_quantization(None)).transpose()?;
    if let (Some(config), Some(wide)) = (&mut config, args.dtype) {
        *config = config.with_dtype(wide)?;
    }

    let (files, overflows) = args.files.rewrite(&source, &tensors, config.as_ref(), convert)?;
    for (name, overflows) in overflows {
        let (values, wide) = (count(overflows, "value"), tensors[&name].form);
        warn(format_args!("tensor {name} has {values} too large for {wide}, now Inf"));
    }
    args.files.style.print(&Report { files, dropped })
}

/// Other tools' tensors that mean nothing in a plain model, and that its loader would not expect.
fn leftovers(source: &Checkpoint) -> Result<Vec<String>> {
    let is_quantized = |name: Option<&str>| {
        name.and_then(|name| source.tensors.get(name)?.form.scheme()).is_some()
    };
    let is_foreign = source.find_quantized(|origin| !matches!(origin, Origin::Mxcast(_))).is_some();
    let mut leftovers = Vec::new();
    for name in source.tensors.keys().filter(|_| is_foreign) {
        if is_quantized(name.strip_suffix("_zero_point")) {
            for chunk in source.chunks(name) {
                ensure!(
                    source.chunk(name, chunk)?.iter().all(|&byte| byte == 0),
                    "tensor {name} of {} is not zero, and mxcast decodes only symmetric schemes",
                    source.file_of(name).display()
                );
            }
        } else if !is_quantized(name.strip_suffix("_shape"))
            && !model::is_activation_scale(name, source.folder.as_ref())
        {
            continue;
        }
        leftovers.push(name.clone());
    }
    Ok(leftovers)
}

/// Returns how many values overflow, for the tensors that have any.
fn convert(job: &Job<'_>, names: &[&str]) -> Result<BTreeMap<String, usize>> {
    let mut overflows = BTreeMap::new();
    for batch in batches(names, |name| job.source.bytes_of(name)) {
        let pieces = batch.iter().flat_map(|&name| {
            pieces([&job.source.tensors[name]; 2]).map(move |piece| (name, piece))
        });
        let counts = job.workers.map(pieces, |(name, piece)| {
            let wide = job.tensors[name].form.wide().expect("it is decoded to a wide type");
            Ok((name, with_type!(wide, convert_piece(job, name, piece, wide))?))
        })?;
        for (name, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            *overflows.entry(name.to_owned()).or_default() += count;
        }
    }
    Ok(overflows)
}

fn convert_piece<T: Value>(job: &Job<'_>, name: &str, piece: Piece, wide: Wide) -> Result<usize> {
    let values = job.source.decoded::<T>(name, piece, &job.workers.engine)?;
    job.writer.values(name, piece, &values)?;
    job.advance(name, piece.elements());
    Ok(wide.count_infinities(bytemuck::cast_slice(&values)))
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    files: rewrite::Report,
    dropped: Vec<String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.dropped.is_empty() {
            writeln!(f, "Dropped, as only a quantized model uses them: {}", list(&self.dropped))?;
        }
        self.files.fmt(f)
    }
}
