//! Several quantized matrices as one value: a stack, or one taller matrix.

use super::layout::TILE_ROWS;
use super::memory::{Lend, Memory, MemoryMut, Storage};
use super::parts::Parts;
use super::quantized::ScaleOrigin;
use crate::{Error, Layout, Quantized, Recipe, Result, ScaleLayout};

impl Quantized {
    /// Copies matrices of one layout into a stack, in which each keeps its own global scale. That is how
    /// [`Linear::experts`](crate::Linear::experts) takes a layer's experts.
    ///
    /// ```
    /// use mxcast::{Matrix, Quantized, Recipe, Scheme, cpu};
    ///
    /// let quantize = |value: f32| cpu::quantize(&Recipe::new(Scheme::Nvfp4), Matrix::new(&[value; 16], 1, 16)?);
    /// let experts = [quantize(6.0)?, quantize(384.0)?];
    /// assert_eq!(cpu::dequantize::<f32>(&Quantized::stack(&experts)?)?[15..17], [6.0, 384.0]);
    /// assert!(Quantized::join(&experts).is_err()); // their global scales differ
    /// # Ok::<(), mxcast::Error>(())
    /// ```
    pub fn stack(matrices: &[Quantized<impl Storage + AsRef<[u8]>>]) -> Result<Self> {
        Self::concatenated(Layout::stack_of(matrices.iter().map(Quantized::layout))?, matrices)
    }

    /// Copies matrices of one width into one that has all their rows, as an engine fuses q, k and v.
    ///
    /// They must have the same global scale, or per-tensor FP8's scale. Under swizzled scales or 128x128
    /// tiles, each but the last must have a multiple of 128 rows.
    pub fn join(matrices: &[Quantized<impl Storage + AsRef<[u8]>>]) -> Result<Self> {
        Self::concatenated(Layout::join_of(matrices.iter().map(Quantized::layout))?, matrices)
    }

    fn concatenated(layout: Layout, matrices: &[Quantized<impl Storage>]) -> Result<Self> {
        let (mut out, matrices) =
            (Self::zeroed(layout)?, Vec::from_iter(matrices.iter().map(Quantized::lend)));
        concatenate(&matrices, out.lend_mut(), &super::memory::copy_on_host)?;
        out.note_scale(matrices.iter().all(|each| matches!(each.origin, ScaleOrigin::Caller)));
        Ok(out)
    }
}

impl Layout {
    /// The layout that [`Quantized::stack`] gives matrices of these.
    pub fn stack_of(layouts: impl IntoIterator<Item = Self>) -> Result<Self> {
        let layouts = single_matrices("stack", layouts)?;
        match layouts.iter().find(|&&layout| layout != layouts[0]) {
            Some(other) => Err(unlike("stack", layouts[0], *other)),
            None => layouts[0].stacked(layouts.len()),
        }
    }

    /// The layout that [`Quantized::join`] gives matrices of these.
    pub fn join_of(layouts: impl IntoIterator<Item = Self>) -> Result<Self> {
        let layouts = single_matrices("join", layouts)?;
        let (first, before_last) = (layouts[0], &layouts[..layouts.len() - 1]);
        if let Some(other) = layouts.iter().find(|layout| layout.alone(0) != first.alone(0)) {
            return Err(unlike("join", first, *other));
        }
        let refuse = |reason| Err(Error::Unjoinable { call: "join", reason });
        let cuts_tile =
            |layout: &&Self| first.has_tiles() && !layout.rows().is_multiple_of(TILE_ROWS);
        if first.has_scales_by_row()
            && first.is_scaled_fp8()
            && first.scale_layout() != ScaleLayout::Linear
        {
            return refuse("their scales are column-major: reorder them to linear".to_owned());
        } else if let Some(ragged) = before_last.iter().find(cuts_tile) {
            return refuse(format!("{ragged} ends within a tile of 128 rows of scales"));
        }
        let rows = layouts.iter().fold(0, |rows: usize, layout| rows.saturating_add(layout.rows()));
        first.alone(rows).checked()
    }
}

fn single_matrices(
    call: &'static str,
    layouts: impl IntoIterator<Item = Layout>,
) -> Result<Vec<Layout>> {
    let layouts = Vec::from_iter(layouts);
    let reason = match layouts.iter().find(|layout| layout.parts != Parts::One) {
        _ if layouts.is_empty() => "there are none".to_owned(),
        Some(layout) => format!("{layout} is not one matrix"),
        None => return Ok(layouts),
    };
    Err(Error::Unjoinable { call, reason })
}

fn unlike(call: &'static str, first: Layout, other: Layout) -> Error {
    Error::Unjoinable { call, reason: format!("one is {first}, and another {other}") }
}

/// Stacks or joins matrices, as the output's layout says, with a function that copies between any places.
pub(crate) fn concatenate(
    matrices: &[Quantized<Memory<'_>>],
    mut out: Quantized<MemoryMut<'_>>,
    copy: &dyn Fn(Memory<'_>, MemoryMut<'_>) -> Result<()>,
) -> Result<()> {
    let (layouts, is_stack) =
        (matrices.iter().map(Quantized::layout), out.layout.matrices().is_some());
    out.layout.check_is(if is_stack {
        Layout::stack_of(layouts)?
    } else {
        Layout::join_of(layouts)?
    })?;
    let shares_scale = !is_stack && Recipe::new(out.layout.scheme()).has_one_scale();
    if shares_scale {
        let read = |matrix: &Quantized<Memory<'_>>| {
            let mut bytes = [0; 4];
            copy(matrix.global_scale.unwrap_or(matrix.scales), MemoryMut::Host(&mut bytes))?;
            Ok(f32::from_le_bytes(bytes))
        };
        let scales = matrices.iter().map(read).collect::<Result<Vec<_>>>()?;
        if let Some(other) = scales.iter().find(|scale| scale.to_bits() != scales[0].to_bits()) {
            let reason = format!(
                "their global scales differ, {:e} and {other:e}: stack them, or quantize them under one",
                scales[0]
            );
            return Err(Error::Unjoinable { call: "join", reason });
        }
    }
    fill(&mut out.codes, matrices.iter().map(|matrix| matrix.codes), copy)?;
    fill(&mut out.scales, matrices.iter().map(|matrix| matrix.scales), copy)?;
    let globals = matrices.iter().filter_map(|matrix| matrix.global_scale);
    out.global_scale.as_mut().map_or(Ok(()), |out| fill(out, globals, copy))
}

/// Copies one buffer after another until the output is full, as it is after the first of a shared scale.
fn fill<'a>(
    out: &mut MemoryMut<'_>,
    buffers: impl Iterator<Item = Memory<'a>>,
    copy: &dyn Fn(Memory<'_>, MemoryMut<'_>) -> Result<()>,
) -> Result<()> {
    let mut start = 0;
    for buffer in buffers {
        if start == out.byte_len() {
            break;
        }
        copy(buffer, out.reborrow().slice(start..start + buffer.len())?)?;
        start += buffer.len();
    }
    Ok(())
}
