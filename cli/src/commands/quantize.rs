//! `mxcast quantize`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use mxcast::{Codec, Format, Quantized, Recipe, ScaleRule, Scheme, Value};

use super::rewrite::{self, Job};
use crate::checkpoint::{Form, Reader, pieces};
use crate::codec_options::usage_error;
use crate::dtype::{Wide, with_type};
use crate::report::{count, warn};
use crate::selection::Selection;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// mxfp4, mxfp6, mxfp8, nvfp4, fp8_row, or another that `mxcast formats` lists
    #[arg(long)]
    scheme: Scheme,
    /// How a block's scale is chosen: floor, ceil, even, rceil or search for MX; amax or search for
    /// NVFP4 [default: search]
    #[arg(long, value_name = "RULE")]
    scale_rule: Option<ScaleRule>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    files: rewrite::Args,
}

pub fn run(args: &Args) -> Result<()> {
    // Files hold NVFP4 in the convention of compressed-tensors, whose names they use.
    let scheme =
        if args.scheme == Scheme::Nvfp4 { Scheme::Nvfp4CompressedTensors } else { args.scheme };
    let default_rule =
        if scheme.scale_format() == Format::F32 { ScaleRule::Amax } else { ScaleRule::Search };
    let scale_rule = args.scale_rule.unwrap_or(default_rule);
    Recipe::new(args.scheme).scale_rule(scale_rule).layout(0, 0).map_err(usage_error)?;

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
    let is_scale = |name: &&&String| {
        ["_scale", "_scale_inv"]
            .iter()
            .filter_map(|end| name.strip_suffix(end))
            .any(|owner| reader.tensors.contains_key(owner))
    };
    if let Some(name) = changes.keys().find(is_scale) {
        warn(format_args!(
            "tensor {name} looks like the scales of another; if so, leave it out with --exclude"
        ));
    }

    let recipe = Recipe::new(scheme).scale_rule(scale_rule);
    rewrite::run(&args.files, &reader, &changes, |job, &original| {
        with_type!(original, convert(&job, scheme, recipe))
    })
}

fn convert<T: Value>(job: &Job<'_>, scheme: Scheme, mut recipe: Recipe) -> Result<()> {
    let Job { reader, writer, engine, name, shape } = *job;
    if shape.0 == 0 || shape.1 == 0 {
        return writer.whole(name, &engine.quantize::<T>(&recipe, &[], shape.0, shape.1)?);
    }
    if scheme.has_global_scale() || scheme.block_shape() == (None, None) {
        let mut amax = 0.0_f32;
        for piece in pieces(shape, &[]) {
            amax = amax.max(engine.amax(&reader.values::<T>(name, piece)?)?);
        }
        recipe = recipe.global_scale_for(amax);
    }
    let mut non_finite = 0;
    for piece in pieces(shape, &[Some(scheme)]) {
        let quantized =
            engine.quantize(&recipe, &reader.values::<T>(name, piece)?, piece.rows, piece.cols)?;
        writer.quantized(name, piece, &quantized)?;
        non_finite += nan_marks(&quantized);
    }
    if non_finite > 0 && scheme.block_shape() == (None, None) {
        // The pieces took their scale as given, but the tensor is one block, and shares its fate.
        non_finite = 1;
        for piece in pieces(shape, &[]) {
            let (layout, nan) = (
                recipe.layout(piece.rows, piece.cols)?,
                Codec::new(Format::F32).encode(f64::NAN) as u32,
            );
            writer.quantized(
                name,
                piece,
                &Quantized::from_parts(
                    layout,
                    vec![0; layout.code_bytes()],
                    nan.to_le_bytes().into(),
                )?,
            )?;
        }
    }
    if non_finite > 0 {
        warn(format_args!(
            "tensor {name} has NaN or Inf in {}, which will decode to NaN",
            count(non_finite, "block")
        ));
    }
    Ok(())
}

/// The number of NaN scales, or under one scale for the whole matrix, of NaN codes.
fn nan_marks(quantized: &Quantized) -> usize {
    let scheme = quantized.layout().scheme();
    let (format, bytes) = match (scheme.block_shape(), scheme.element_format()) {
        ((None, None), Some(element)) => (element, quantized.codes()),
        _ => (scheme.scale_format(), quantized.scales()),
    };
    match (Codec::new(format).encode(f64::NAN), format.bits()) {
        (nan, 8) => bytes.iter().filter(|&&byte| u64::from(byte) == nan).count(),
        _ => {
            bytes.as_chunks().0.iter().filter(|&&scale| f32::from_le_bytes(scale).is_nan()).count()
        }
    }
}
