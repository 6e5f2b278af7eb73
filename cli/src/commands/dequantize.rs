//! `mxcast dequantize`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mxcast::{Scheme, Value};

use super::rewrite::{self, Job};
use crate::checkpoint::{Form, Reader, pieces};
use crate::dtype::{Wide, with_type};
use crate::report::{count, warn};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The type to decode to; tensors that are not quantized keep theirs [default: the original type]
    #[arg(long, ignore_case = true)]
    dtype: Option<Wide>,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    let reader = Reader::open(&args.files.input)?;
    let mut changes = BTreeMap::new();
    for (name, tensor) in &reader.tensors {
        if let Form::Quantized { scheme, original, .. } = tensor.form {
            let wide = args.dtype.unwrap_or(original);
            changes.insert(name, (Form::Plain(wide.dtype()), (scheme, wide)));
        }
    }
    ensure!(
        !changes.is_empty(),
        "nothing to dequantize: {} has no tensor that mxcast quantized",
        reader.path.display()
    );
    rewrite::run(&args.files, &reader, &changes, |job, &(scheme, wide)| {
        with_type!(wide, convert(&job, scheme, wide))
    })
}

fn convert<T: Value>(job: &Job<'_>, scheme: Scheme, wide: Wide) -> Result<()> {
    let Job { reader, writer, engine, name, shape } = *job;
    let mut overflows = 0;
    for piece in pieces(shape, &[Some(scheme)]) {
        let values = engine.dequantize::<T>(&reader.quantized(name, scheme, piece)?)?;
        overflows += wide.count_infinities(bytemuck::cast_slice(&values));
        writer.values(name, piece, &values)?;
    }
    if overflows > 0 {
        warn(format_args!(
            "tensor {name} has {} too large for {wide}, now Inf",
            count(overflows, "value")
        ));
    }
    Ok(())
}
