//! `mxcast dequantize`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mxcast::{Scheme, Value};

use super::rewrite::{self, Step};
use crate::checkpoint::{Form, Reader};
use crate::dtype::{Wide, with_type};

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
    rewrite::run(&args.files, &reader, &changes, |step, &(scheme, wide)| {
        with_type!(wide, convert(&step, scheme))
    })
}

fn convert<T: Value>(step: &Step<'_>, scheme: Scheme) -> Result<()> {
    let Step { reader, writer, engine, name, piece } = *step;
    writer.values(name, piece, &engine.dequantize::<T>(&reader.quantized(name, scheme, piece)?)?)
}
