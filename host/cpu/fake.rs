//! Quantizing and dequantizing in one pass over memory: a panel's codes are decoded while they are in the cache.

use std::num::NonZeroUsize;

use super::buffers::{Shared, Stage};
use super::input::Input;
use super::tiles::Tiling;
use super::{Cpu, dequantize, parts, quantize};
use crate::matrix::Shape;
use crate::rows::Split;
use crate::value::ValueKind;
use crate::{Layout, Matrix, Quantized, Recipe, Result, Value, with_default_float_mode};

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
        let mut out = crate::error::zeroed_vec(recipe.layout_of(input.form())?.elements())?;
        self.fake_quantize_into(recipe, input, &mut out)?;
        Ok(out)
    }

    /// See [`fake_quantize_into`].
    pub fn fake_quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        out: &mut [T],
    ) -> Result<()> {
        let layout = recipe.layout_of(input.form())?;
        crate::error::check_length("the output", layout.elements(), out.len())?;
        if recipe.is_by_columns() {
            return self.dequantize_into(&self.quantize(recipe, input)?, out);
        }
        let (input, mut out) = (Input::new(input), bytemuck::cast_slice_mut::<T, u8>(out));
        let (rows, row_bytes) =
            (input.parts.rows(layout.rows(), input.group_ends), layout.cols() * size_of::<T>());
        out[parts::end_of(rows.clone()) * row_bytes..].fill(0);
        let each = rows.map(|rows| (out.take_front(rows.len() * row_bytes), rows)).enumerate();
        with_default_float_mode(|| {
            parts::for_each(
                self,
                input.parts,
                layout.elements(),
                each,
                |cpu, (part, (out, rows))| {
                    let (recipe, layout) =
                        (recipe.starting_at(rows.start * layout.cols()), layout.alone(rows.len()));
                    round_trip(
                        cpu,
                        &recipe,
                        layout,
                        T::KIND,
                        Some(input.some_rows(part, rows)),
                        out,
                    );
                },
            )
        });
        Ok(())
    }

    /// See [`fake_quantize_in_place`].
    pub fn fake_quantize_in_place<T: Value>(
        &self,
        recipe: &Recipe,
        values: &mut [T],
        rows: usize,
        cols: usize,
    ) -> Result<()> {
        let (input, layout) = (Matrix::new(values, rows, cols)?, recipe.layout(rows, cols)?);
        if recipe.is_by_columns() {
            return self.dequantize_into(&self.quantize(recipe, input)?, values);
        }
        let values = bytemuck::cast_slice_mut(values);
        with_default_float_mode(|| round_trip(self, recipe, layout, T::KIND, None, values));
        Ok(())
    }
}

/// One matrix by rows. With no `source`, the values are the output's.
fn round_trip(
    cpu: &Cpu,
    recipe: &Recipe,
    layout: Layout,
    kind: ValueKind,
    source: Option<Input<'_>>,
    out: &mut [u8],
) {
    let whole = source.unwrap_or(Input::alone(out, kind, layout.shape()));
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
            let input = match source {
                Some(source) => {
                    let bytes = &source.bytes
                        [(panel.rows.start * shape.stride + panel.cols.start) * size..];
                    let stride = if rows == 1 { cols } else { shape.stride };
                    // Rows with importance are not joined, so their panel has every column.
                    Input { bytes, shape: Shape { rows, cols, stride }, ..source }
                }
                None => Input::alone(out, kind, layout.shape()),
            };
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
