//! Quantizing into rows that indices pick, and dequantizing from them.

use super::input::Input;
use super::{Cpu, parts};
use crate::call::{Device, Indices, Op, Output};
use crate::{FloatType, IndexType, Layout, Matrix, Quantized, Recipe, Result, Storage, Value};

/// The elements that are converted at a time, by way of a matrix of their own. Several threads can share them.
const BATCH_ELEMENTS: usize = 1 << 21;

/// Quantizes row `i` of a matrix into row `indices[i]` of `out`, and leaves its other rows as they are.
///
/// An index of -1 picks no row, and any other that is out of range is an error. Of rows with the same
/// index, the last is kept. The rows take `out`'s global scale, or per-tensor FP8's scale, which never
/// changes: see [`Quantized::rows_mut`].
///
/// ```
/// use mxcast::{Matrix, Quantized, Recipe, Scheme, cpu};
///
/// let recipe = Recipe::new(Scheme::Fp8Row);
/// let mut cache = Quantized::zeroed(recipe.layout(100, 2)?)?;
/// let new = Matrix::new(&[448.0_f32, 1.0, 7.0, 3.5], 2, 2)?;
/// cpu::quantize_rows_into(&recipe, new, &[60, 5], &mut cache)?;
/// assert_eq!(cpu::dequantize_rows::<f32>(&cache, &[5, -1, 60])?, [7.0, 3.5, 0.0, 0.0, 448.0, 1.0]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn quantize_rows_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    indices: &[impl IndexType],
    out: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    Cpu::new().quantize_rows_into(recipe, input, indices, out)
}

/// Decodes the row that each index picks. -1 gives zeros, and any other that is out of range is an error.
pub fn dequantize_rows<T: Value>(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    indices: &[impl IndexType],
) -> Result<Vec<T>> {
    Cpu::new().dequantize_rows(input, indices)
}

/// [`dequantize_rows`] into a slice of exactly the result's length.
pub fn dequantize_rows_into<T: Value>(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    indices: &[impl IndexType],
    out: &mut [T],
) -> Result<()> {
    Cpu::new().dequantize_rows_into(input, indices, out)
}

impl Cpu {
    /// See [`quantize_rows_into`].
    pub fn quantize_rows_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        indices: &[impl IndexType],
        out: &mut Quantized<impl Storage + AsMut<[u8]>>,
    ) -> Result<()> {
        let (input, indices, layout) = (input.tensor, indices.into(), out.layout);
        let op = Op::QuantizeRows { recipe: *recipe, input, indices, layout };
        self.run(&op, Output::Quantized(out.lend_mut()), None)
    }

    /// See [`dequantize_rows`].
    pub fn dequantize_rows<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        indices: &[impl IndexType],
    ) -> Result<Vec<T>> {
        Op::DequantizeRows { input: input.lend(), indices: indices.into(), dtype: T::TYPE }
            .values_on(self)
    }

    /// See [`dequantize_rows_into`].
    pub fn dequantize_rows_into<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        indices: &[impl IndexType],
        out: &mut [T],
    ) -> Result<()> {
        let op =
            Op::DequantizeRows { input: input.lend(), indices: indices.into(), dtype: T::TYPE };
        self.run(&op, Output::plain(out), None)
    }
}

pub fn quantize(
    cpu: &Cpu,
    recipe: &Recipe,
    input: Input<'_>,
    indices: Indices<&[u8]>,
    mut out: Quantized<&mut [u8]>,
) -> Result<()> {
    let (recipe, layout) = (recipe.under_global_scale_of(&out)?, out.layout);
    for (first, batch) in batches(&layout, indices.len()) {
        let (mut new, recipe) =
            (Quantized::zeroed(batch)?, recipe.starting_at(first * layout.cols()));
        let input = input.some_rows(0, first..first + batch.rows());
        super::quantize::quantize(cpu, &recipe, input, [Some(new.as_mut()), None]);
        let pairs = (0..batch.rows())
            .filter_map(|from| Some([from, indices.below(first + from, layout.rows())?]));
        copy_rows(&new.map(AsRef::as_ref), &mut out, pairs);
    }
    Ok(())
}

pub fn dequantize(
    cpu: &Cpu,
    input: &Quantized<&[u8]>,
    indices: Indices<&[u8]>,
    dtype: FloatType,
    out: &mut [u8],
) -> Result<()> {
    let (layout, row_bytes) = (input.layout, input.layout.cols() * dtype.size());
    for (first, batch) in batches(&layout, indices.len()) {
        let mut picked = Quantized::zeroed(batch)?;
        picked.global_scale = input.global_scale.map(<[u8]>::to_vec);
        if layout.is_per_tensor() {
            picked.scales = input.scales.to_vec();
        }
        let sources = (0..batch.rows()).map(|to| (indices.below(first + to, layout.rows()), to));
        let pairs = sources.clone().filter_map(|(from, to)| Some([from?, to]));
        copy_rows(input, &mut picked.as_mut(), pairs);
        let out = &mut out[first * row_bytes..][..batch.rows() * row_bytes];
        parts::dequantize(cpu, picked.map(AsRef::as_ref), dtype, out)?;
        for (_, row) in sources.filter(|(from, _)| from.is_none()) {
            out[row * row_bytes..][..row_bytes].fill(0);
        }
    }
    Ok(())
}

/// The first of so many rows in each batch, and the batch's layout. Empty rows have none.
fn batches(layout: &Layout, rows: usize) -> impl Iterator<Item = (usize, Layout)> {
    let (cols, each) = (layout.cols(), BATCH_ELEMENTS.div_ceil(layout.cols().max(1)));
    let firsts = (0..if cols == 0 { 0 } else { rows }).step_by(each);
    firsts.map(move |first| (first, layout.linear(each.min(rows - first), cols)))
}

/// Copies the codes and own scales of each pair's first row to its second.
fn copy_rows(
    from: &Quantized<&[u8]>,
    to: &mut Quantized<&mut [u8]>,
    pairs: impl Iterator<Item = [usize; 2]>,
) {
    let (layout, geometries) = (from.layout, [from.layout.geometry(), to.layout.geometry()]);
    let (len, size) = (layout.code_bytes_per_row(), layout.bytes_per_scale());
    let scales = if layout.has_scales_by_row() { layout.scale_shape().1 } else { 0 };
    let run = if geometries.iter().all(|each| each.is_row_major()) { scales.max(1) } else { 1 };
    for rows in pairs {
        to.codes[rows[1] * len..][..len].copy_from_slice(&from.codes[rows[0] * len..][..len]);
        for col in (0..scales).step_by(run) {
            let at = |side: usize| {
                geometries[side].scale_index(rows[side] as u64, col as u64) as usize * size
            };
            to.scales[at(1)..][..run * size].copy_from_slice(&from.scales[at(0)..][..run * size]);
        }
    }
}
