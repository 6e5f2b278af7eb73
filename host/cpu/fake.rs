//! Quantizing and dequantizing in one pass over memory: a panel's codes are decoded while they are in the cache.

use std::num::NonZeroUsize;

use super::buffers::{Shared, Stage};
use super::input::Input;
use super::tiles::Tiling;
use super::{Cpu, dequantize, parts, quantize};
use crate::call::{Device, Op, Output, Tensor};
use crate::request::error::check_length;
use crate::request::rows::Split;
use crate::request::tensor::Shape;
use crate::{Layout, Matrix, Quantized, Recipe, Result, Value};

/// [`quantize`](super::quantize()) and then [`dequantize`](super::dequantize()), with no pass over
/// memory for the codes.
///
/// ```
/// use mxcast::{Matrix, Recipe, Scheme, cpu};
///
/// let (recipe, mut values) = (Recipe::new(Scheme::Mxfp4), [6.0_f32, 0.7, -2.4]);
/// assert_eq!(cpu::fake_quantize(&recipe, Matrix::new(&values, 1, 3)?)?, [6.0, 0.5, -2.0]);
/// cpu::fake_quantize_in_place(&recipe, &mut values, 1, 3)?;
/// assert_eq!(values, [6.0, 0.5, -2.0]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn fake_quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Vec<T>> {
    Cpu::new().fake_quantize(recipe, input)
}

/// [`fake_quantize`] into a slice of exactly the matrix's number of elements.
pub fn fake_quantize_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    out: &mut [T],
) -> Result<()> {
    Cpu::new().fake_quantize_into(recipe, input, out)
}

/// [`fake_quantize`] of a matrix with no gaps, whose values the result replaces.
pub fn fake_quantize_in_place<T: Value>(
    recipe: &Recipe,
    values: &mut [T],
    rows: usize,
    cols: usize,
) -> Result<()> {
    Cpu::new().fake_quantize_in_place(recipe, values, rows, cols)
}

impl Cpu {
    /// See [`fake_quantize`].
    pub fn fake_quantize<T: Value>(&self, recipe: &Recipe, input: Matrix<'_, T>) -> Result<Vec<T>> {
        Op::Fake { recipe: *recipe, input: input.tensor }.values_on(self)
    }

    /// See [`fake_quantize_into`].
    pub fn fake_quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        out: &mut [T],
    ) -> Result<()> {
        self.run(&Op::Fake { recipe: *recipe, input: input.tensor }, Output::plain(out), None)
    }

    /// See [`fake_quantize_in_place`].
    pub fn fake_quantize_in_place<T: Value>(
        &self,
        recipe: &Recipe,
        values: &mut [T],
        rows: usize,
        cols: usize,
    ) -> Result<()> {
        let input = Tensor::in_output(T::TYPE, rows, cols)?;
        check_length("the input", rows * cols, values.len())?;
        self.run(&Op::Fake { recipe: *recipe, input }, Output::plain(values), None)
    }
}

pub fn fake(cpu: &Cpu, recipe: &Recipe, tensor: &Tensor<&[u8]>, mut out: &mut [u8]) -> Result<()> {
    let (layout, input) = (recipe.layout_of(tensor.form())?, Input::new(tensor));
    let (recipe, is_in_place) = (&tensor.settle(recipe)?, tensor.values.is_none());
    if recipe.is_by_columns() {
        let (mut q, bytes) = (Quantized::zeroed(layout)?, tensor.values.unwrap_or(out));
        parts::quantize(cpu, recipe, Input { bytes, ..input }, recipe.oriented(q.as_mut()))?;
        return parts::dequantize(cpu, q.map(AsRef::as_ref), input.kind, out);
    }
    let row_bytes = layout.cols() * input.kind.size();
    out[tensor.rows_read() * row_bytes..].fill(0);
    let rows = input.parts.rows(layout.rows(), input.group_ends);
    let each = rows.map(|rows| (out.take_front(rows.len() * row_bytes), rows)).enumerate();
    parts::for_each(cpu, input.parts, layout.elements(), each, |cpu, (part, (out, rows))| {
        let (recipe, layout) =
            (recipe.starting_at(rows.start * layout.cols()), layout.alone(rows.len()));
        round_trip(cpu, &recipe, layout, input.some_rows(part, rows), is_in_place, out);
    });
    Ok(())
}

/// One matrix by rows. In place, the source's values are the output's.
fn round_trip(
    cpu: &Cpu,
    recipe: &Recipe,
    layout: Layout,
    source: Input<'_>,
    is_in_place: bool,
    out: &mut [u8],
) {
    let (whole, kind) =
        (if is_in_place { Input { bytes: out, ..source } } else { source }, source.kind);
    let global = quantize::global_scale(cpu, recipe, whole, &layout, false);
    let layout = layout.linear(layout.rows(), layout.cols());
    let joined = whole.as_one_row().filter(|_| layout.as_one_row().is_some() && !recipe.is_square);
    let (shape, size) = (joined.unwrap_or(whole.shape), kind.size());
    let (alone, out) = (cpu.threads(NonZeroUsize::MIN), Shared::new(out));
    let height = match layout.scheme().block_shape() {
        (_, Some(side)) if recipe.is_square => side,
        (rows, _) => rows.unwrap_or(1),
    };
    Tiling::runs(shape, height, joined.is_some()).for_each(
        cpu,
        |[codes, scales]: &mut [Stage; 2], panel| {
            let (rows, cols) = (panel.rows.len(), panel.cols.len());
            let (first, layout) =
                (panel.rows.start * shape.cols + panel.cols.start, layout.linear(rows, cols));
            // SAFETY: each panel is visited once, and is consecutive values of the output.
            let out = unsafe { out.part(first * size..(first + rows * cols) * size) };
            let start = (panel.rows.start * shape.stride + panel.cols.start) * size;
            let bytes = if is_in_place { &*out } else { &source.bytes[start..] };
            let stride = if rows == 1 || is_in_place { cols } else { shape.stride };
            // Rows with importance are not joined, so their panel has every column.
            let input = Input { bytes, shape: Shape { rows, cols, stride }, ..source };
            let mut stored = [0; 4];
            let mut q = Quantized::assemble(
                layout,
                codes.bytes(layout.code_bytes()),
                scales.bytes(layout.scale_bytes()),
                layout.scheme().has_global_scale().then_some(&mut stored[..]),
            );
            quantize::under(
                &alone,
                &recipe.starting_at(first),
                [global; 2],
                input,
                [Some(q.as_mut()), None],
            );
            dequantize::dequantize(&alone, &q.map(AsRef::as_ref), kind, out);
        },
    );
}
