//! `mxcast quantize`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mxcast::{Recipe, ScaleRule, Scheme, Value};

use super::rewrite::{self, Step};
use crate::checkpoint::{Form, Reader};
use crate::dtype::{Wide, with_type};
use crate::report::{count, warn};
use crate::selection::Selection;

const NAN_SCALE: u8 = 255;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// mxfp8_e4m3 (or mxfp8), mxfp8_e5m2, mxfp6_e2m3 (or mxfp6), mxfp6_e3m2, mxfp4 or mxint8
    #[arg(long)]
    scheme: Scheme,
    /// How a block's scale is chosen: floor, ceil, even or rceil
    #[arg(long, value_name = "RULE", default_value = "floor")]
    scale_rule: ScaleRule,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    let Args { scheme, scale_rule, .. } = *args;
    let reader = Reader::open(&args.files.input)?;
    args.selection.warn_of_unused(reader.tensors.keys());
    let mut changes = BTreeMap::new();
    for (name, tensor) in &reader.tensors {
        if let Form::Plain(dtype) = tensor.form
            && let Some(original) = Wide::of(dtype)
            && tensor.shape.len() >= 2
            && args.selection.takes(name)
        {
            changes.insert(name, (Form::Quantized { scheme, scale_rule, original }, original));
        }
    }
    ensure!(
        !changes.is_empty(),
        "nothing to quantize: no selected tensor of {} is f32, f16 or bf16 with two or more axes",
        reader.path.display(),
    );

    let (recipe, mut nan_blocks) = (Recipe::new(scheme).scale_rule(scale_rule), BTreeMap::new());
    rewrite::run(&args.files, &reader, &changes, |step, &original| {
        if let found @ 1.. = with_type!(original, convert(&step, &recipe))? {
            *nan_blocks.entry(step.name.to_owned()).or_default() += found;
        }
        Ok(())
    })?;
    for (name, blocks) in nan_blocks {
        warn(format_args!(
            "tensor {name} has NaN or Inf in {}, which will decode to NaN",
            count(blocks, "block")
        ));
    }
    Ok(())
}

/// Returns the number of blocks that were not finite.
fn convert<T: Value>(step: &Step<'_>, recipe: &Recipe) -> Result<usize> {
    let Step { reader, writer, engine, name, piece } = *step;
    let quantized =
        engine.quantize(recipe, &reader.values::<T>(name, piece)?, piece.rows, piece.cols)?;
    writer.quantized(name, piece, &quantized)?;
    Ok(quantized.scales().iter().filter(|&&scale| scale == NAN_SCALE).count())
}
