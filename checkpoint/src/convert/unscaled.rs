//! NVFP4 with no global scale, as mxcast writes it in GGUF: llama.cpp applies a global scale in only
//! some builds and layers. The block scales alone then span the range, E4M3's subnormals included.

use std::collections::HashMap;

use mxcast::call::{Device, Op, Output};
use mxcast::{Buffers, Codec, Format, Layout, Quantized, Recipe, ScaleRule, Scheme};

use super::Workers;
use super::effect::magnitude;
use super::pieces::pieces;
use super::plan::Step;
use crate::TensorRecipe;
use crate::error::Result;
use crate::form::{Form, elements, rows_and_cols};
use crate::observer::{Observer, warning};
use crate::prose::{count, list};
use crate::read::Checkpoint;
use crate::read::convention::Located;
use crate::rect::Rect;
use crate::values::{Values, one_core};

/// E2M1's largest value times E4M3's.
const LARGEST_VALUE: f32 = 6.0 * 448.0;
/// The least scale, 2^-9, gives steps of 2^-10 however small the weights are. Below this mean
/// magnitude, which normally distributed weights have at a deviation of 0.004, MXFP4 has less error.
const LEAST_MEAN_MAGNITUDE: f64 = 0.003;
const LEAST_SCALE_CODE: u8 = 0x01;
const LEAST_SCALE_EXPONENT: i8 = -9;
/// 0.125, which compressed-tensors gives a block whose scale rounds to zero.
const UNDERFLOW_SCALE_CODE: u8 = 0x20;

/// Of NVFP4's conventions, that of compressed-tensors has subnormal scales.
pub fn recipe(scale_rule: ScaleRule) -> Recipe {
    Recipe::new(Scheme::Nvfp4CompressedTensors).scale_rule(scale_rule).global_scale(1.0)
}

/// Takes what [`recipe`] made of whole blocks. That convention flushes a block whose scale rounds to zero, so
/// such a block is encoded again under the least scale.
pub fn mend(matrix: Quantized, values: Values<'_>) -> Result<Quantized> {
    let (layout, Buffers { mut codes, mut scales, .. }) = (matrix.layout(), matrix.into_buffers());
    let under_least_scale = Codec::new(Format::E2m1).scale_exponent(LEAST_SCALE_EXPONENT);
    let blocks = codes.as_chunks_mut::<8>().0.iter_mut().zip(&mut scales).zip(values.chunks(16));
    for ((codes, scale), values) in blocks {
        let is_zero = |codes: &[u8; 8]| codes.iter().all(|pair| pair & 0x77 == 0);
        if *scale == UNDERFLOW_SCALE_CODE && is_zero(codes) {
            *scale = LEAST_SCALE_CODE;
            let op = Op::Encode {
                codec: under_least_scale,
                values: values.bytes().into(),
                dtype: values.dtype,
            };
            one_core().run(&op, Output::plain(&mut codes[..]), None)?;
        }
    }
    let (layout, one) =
        (Layout::new(Scheme::Nvfp4, layout.rows(), layout.cols())?, 1_f32.to_le_bytes().into());
    Ok(Quantized::from_nvfp4_parts(layout, codes, scales, one)?)
}

/// Moves to MXFP4 each tensor that has a matrix outside this form's range. It reads them all.
pub fn move_out_of_range(
    source: &Checkpoint,
    steps: &mut [Step<'_>],
    workers: &Workers,
    observer: &dyn Observer,
) -> Result<()> {
    let is_nvfp4 =
        |step: &Step<'_>| step.is_quantized_anew() && step.form.scheme() == Some(Scheme::Nvfp4);
    let tasks = steps.iter().enumerate().filter(|(_, step)| is_nvfp4(step));
    let tasks = tasks.flat_map(|(index, step)| {
        let (count, rows, cols) = matrices(step.source);
        (0..count).flat_map(move |matrix| {
            let in_stack = move |piece: Rect| Rect { top: matrix * rows + piece.top, ..piece };
            pieces((rows, cols), None, false).map(move |piece| (index, matrix, in_stack(piece)))
        })
    });
    let measured = workers.map(tasks, |(index, matrix, piece)| {
        let Step { source: tensor, form, .. } = &steps[index];
        let float = form.float().expect("it is quantized from a float type");
        let values = source.read_values(tensor, piece, float, &one_core())?;
        Ok(((index, matrix), (values.all().amax()?, magnitude(values.all()))))
    })?;
    let mut totals = HashMap::<_, (f32, f64)>::new();
    for (matrix, (amax, sum)) in measured {
        let total = totals.entry(matrix).or_default();
        *total = (total.0.max(amax), total.1 + sum);
    }

    let mut moved = Vec::new();
    for (index, step) in steps.iter_mut().enumerate().filter(|(_, step)| is_nvfp4(step)) {
        let (count, rows, cols) = matrices(step.source);
        let is_out_of_range = |matrix| {
            let (amax, sum) = totals[&(index, matrix)];
            amax > LARGEST_VALUE || sum > 0.0 && sum < LEAST_MEAN_MAGNITUDE * (rows * cols) as f64
        };
        if let (true, Form::Quantized(to)) = ((0..count).any(is_out_of_range), &mut step.form) {
            let recipe = TensorRecipe::new(Scheme::Mxfp4);
            (to.scheme, to.scale_rule) = (recipe.scheme(), Some(recipe.scale_rule()));
            moved.push(&*step.source.name);
        }
    }
    if !moved.is_empty() {
        warning!(
            observer,
            OtherScheme,
            "mxfp4 takes {}, whose values are too small or too large for llama.cpp's NVFP4: {}",
            count(moved.len(), "tensor"),
            list(&moved)
        );
    }
    Ok(())
}

/// How many matrices a tensor has, and their rows and columns.
fn matrices(tensor: &Located) -> (usize, usize, usize) {
    let (rows, cols) = rows_and_cols(&tensor.shape[tensor.shape.len() - 2..]);
    (elements(&tensor.shape) / (rows * cols), rows, cols)
}
