//! Some rows and columns of a matrix, or of each of a layer's experts.

use std::ops::{Range, RangeBounds};

use bytes::Bytes;
use mxcast::{FloatType, Quantized};

use super::rectangles::stored_as;
use super::{Checkpoint, Tensor};
use crate::Result;
use crate::error::{Context, ensure, error};
use crate::form::{Stacking, rows_and_cols};
use crate::rect::{Rect, Runs};
use crate::values::one_core;

/// A matrix or a stack of them, narrowed to the rows and columns that one rank of a parallel engine takes.
/// Only those are read. [`Checkpoint::window`] makes one.
///
/// ```no_run
/// let checkpoint = mxcast_checkpoint::Checkpoint::open("model")?;
/// let experts = checkpoint.window("model.layers.0.mlp.experts.down_proj")?;
/// let (count, rows, cols) = experts.shape();
/// let first_half = experts.cols(..cols / 2)?.quantized()?;
/// assert_eq!(first_half.layout().matrices(), Some(count));
/// # Ok::<(), mxcast_checkpoint::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Window<'a> {
    /// Each matrix's slabs in turn. A matrix has two if it joins an expert's gate and up.
    slabs: Vec<Slab<'a>>,
    slabs_in_matrix: usize,
    is_stack: bool,
    /// Within each matrix.
    rect: Rect,
}

/// Whole rows of one unit of a quantized tensor, or of a plain tensor.
#[derive(Clone, Copy, Debug)]
struct Slab<'a> {
    tensor: Tensor<'a>,
    unit: usize,
    rect: Rect,
}

impl Checkpoint {
    /// All of a matrix or a stack, which can then be narrowed. The name is one of these:
    ///
    /// - a tensor's. One with more than two axes is a stack.
    /// - one expert's projection, as loaders know it: `model.layers.0.mlp.experts.3.up_proj.weight`.
    /// - that projection of all a layer's experts, however they are stored: `model.layers.0.mlp.experts.up_proj`.
    ///   With `gate_up_proj`, each expert has the rows of its `gate_proj` and then those of its `up_proj`.
    ///
    /// A quantized expert has a row for each output, even if the model holds it transposed.
    pub fn window(&self, name: &str) -> Result<Window<'_>> {
        let missing = match self.tensor(name) {
            Ok(tensor) => {
                let joined = tensor.projections().map_or(1, |(names, _)| names.len());
                return Window::new(slabs_of(tensor), joined, tensor.shape().len() > 2);
            }
            Err(missing) => missing,
        };
        if let Some(slab) = self.expert(name) {
            return Window::new(vec![slab], 1, false);
        }
        let Some((module, last)) = name.strip_suffix(".weight").unwrap_or(name).rsplit_once('.')
        else {
            return Err(missing);
        };
        let projections =
            if last == "gate_up_proj" { &["gate_proj", "up_proj"][..] } else { &[last] };
        let names = (0..).flat_map(|expert| {
            projections.iter().map(move |each| format!("{module}.{expert}.{each}.weight"))
        });
        let slabs = Vec::from_iter(names.map_while(|name| self.expert(&name)));
        let numbered = |tensor: Tensor<'_>| {
            tensor.name().strip_prefix(module)?.split('.').nth(1)?.parse::<usize>().ok()
        };
        let count = self.tensors().filter_map(numbered).max().map_or(0, |last| last + 1);
        if slabs.is_empty() {
            return Err(missing);
        }
        ensure!(
            slabs.len().is_multiple_of(projections.len())
                && slabs.len() >= count * projections.len(),
            NoSuchTensor,
            "expert {} of {module} has no {last}",
            slabs.len() / projections.len()
        );
        Window::new(slabs, projections.len(), true).context(|| name)
    }

    /// A matrix by the name that loaders give it, whether or not mxcast split it from a stack.
    fn expert(&self, name: &str) -> Option<Slab<'_>> {
        if let Ok(tensor) = self.tensor(name) {
            return slabs_of(tensor).pop().filter(|_| tensor.shape().len() == 2);
        }
        let (rest, projection) = name.strip_suffix(".weight")?.rsplit_once('.')?;
        let (module, expert) = rest.rsplit_once('.')?;
        let expert = expert.parse::<usize>().ok()?;
        self.tensors().find_map(|tensor| {
            let encoding = tensor.encoding()?;
            let Stacking::Experts(stack) = &encoding.stacking else { return None };
            let place = stack
                .projections
                .iter()
                .position(|each| each == projection && stack.module == module)?;
            let units = encoding.units(tensor.shape());
            let unit =
                (expert < tensor.shape()[0]).then(|| expert * stack.projections.len() + place)?;
            Some(Slab { tensor, unit, rect: Rect::whole(units.rows, units.cols) })
        })
    }
}

/// One for each matrix of a tensor, or for each projection of its experts.
fn slabs_of(tensor: Tensor<'_>) -> Vec<Slab<'_>> {
    let shape = tensor.shape();
    let matrices = shape[..shape.len().saturating_sub(2)].iter().product();
    let (units, (rows, cols)) = match tensor.encoding().map(|encoding| encoding.units(shape)) {
        Some(units) => (units.count, (units.rows, units.cols)),
        None => (1, rows_and_cols(shape)),
    };
    let count = tensor.stacked_matrices().unwrap_or(if rows == 0 { 1 } else { matrices });
    let (in_unit, rows) = (count / units, rows / (count / units));
    let slab = |index| {
        let rect = Rect { top: index % in_unit * rows, ..Rect::whole(rows, cols) };
        Slab { tensor, unit: index / in_unit, rect }
    };
    (0..count).map(slab).collect()
}

impl<'a> Window<'a> {
    /// There must be a slab.
    fn new(slabs: Vec<Slab<'a>>, slabs_in_matrix: usize, is_stack: bool) -> Result<Self> {
        let Rect { rows, cols, .. } = slabs[0].rect;
        let is_like_first = |slab: &Slab<'_>| (slab.rect.rows, slab.rect.cols) == (rows, cols);
        ensure!(slabs.iter().all(is_like_first), Malformed, "its experts differ in shape");
        Ok(Self {
            slabs,
            slabs_in_matrix,
            is_stack,
            rect: Rect::whole(rows * slabs_in_matrix, cols),
        })
    }

    pub(super) fn of_stacked_matrix(tensor: Tensor<'a>, index: usize) -> Self {
        let slab = slabs_of(tensor)[index];
        let rect = Rect { top: 0, ..slab.rect };
        Self { slabs: vec![slab], slabs_in_matrix: 1, is_stack: false, rect }
    }

    /// The number of matrices, and the rows and columns that it takes of each.
    pub fn shape(&self) -> (usize, usize, usize) {
        (self.slabs.len() / self.slabs_in_matrix, self.rect.rows, self.rect.cols)
    }

    /// Narrows each matrix to some of these rows.
    pub fn rows(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.rect.rows, "rows")?;
        Ok(Self {
            rect: Rect { top: self.rect.top + range.start, rows: range.len(), ..self.rect },
            ..self
        })
    }

    /// Narrows each matrix to some of these columns.
    pub fn cols(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = within(range, self.rect.cols, "columns")?;
        Ok(Self {
            rect: Rect { left: self.rect.left + range.start, cols: range.len(), ..self.rect },
            ..self
        })
    }

    /// Reads the codes and scales, as [`Checkpoint::quantized`] does. The columns must not cut a block. Each
    /// matrix keeps its global scale.
    pub fn quantized(&self) -> Result<Quantized> {
        let read = |slab: Slab<'_>| {
            slab.check_keeps_blocks()?;
            let Slab { tensor, unit, rect } = slab;
            tensor.read_whole(|| tensor.checkpoint.read_unit(tensor.located, unit, rect))
        };
        let mut matrices = Vec::new();
        for slabs in self.slabs.chunks(self.slabs_in_matrix) {
            let mut parts = self.narrowed(slabs).map(read).collect::<Result<Vec<_>>>()?;
            matrices.push(if parts.len() == 1 {
                parts.remove(0)
            } else {
                Quantized::join(&parts)?
            });
        }
        Ok(if self.is_stack { Quantized::stack(&matrices)? } else { matrices.remove(0) })
    }

    /// [`quantized`](Self::quantized), with codes that are mapped from the file and not read, if it is whole
    /// rows of one matrix in a safetensors file. The result owns its map.
    ///
    /// # Safety
    /// Nothing may write to the file or shorten it while the result, or a clone of it, lives.
    pub unsafe fn mapped(&self) -> Result<Quantized<Bytes>> {
        let mut slabs = self.narrowed(&self.slabs[..self.slabs_in_matrix]);
        let (Some(slab), None, false) = (slabs.next(), slabs.next(), self.is_stack) else {
            return stored_as(self.quantized()?);
        };
        slab.check_keeps_blocks()?;
        let Slab { tensor: tensor @ Tensor { checkpoint, located }, unit, rect } = slab;
        let codes = |part: usize, runs: Runs| {
            let at = located.parts[part];
            let path = &checkpoint.shards[at.shard].path;
            // SAFETY: by the caller's promise.
            let map = || unsafe { checkpoint.store.map(path, at.start + runs.start, runs.len) };
            match (runs.count == 1).then(map).transpose().reading(path)?.flatten() {
                Some(mapped) => Ok(mapped),
                None => checkpoint.read_runs(located, part, runs).map(Bytes::from),
            }
        };
        tensor.read_whole(|| checkpoint.read_unit_with(located, unit, rect, codes))
    }

    /// Reads the values in row-major order, if they are quantized, f32, f16 or bf16.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        let slabs = self.slabs.chunks(self.slabs_in_matrix).flat_map(|slabs| self.narrowed(slabs));
        for Slab { tensor: tensor @ Tensor { checkpoint, located }, unit, rect } in slabs {
            values.extend(tensor.read_whole(|| {
                match tensor.encoding().filter(|_| rect.elements() > 0) {
                    Some(encoding) => {
                        let rect = Rect {
                            top: unit * encoding.units(tensor.shape()).rows + rect.top,
                            ..rect
                        };
                        Ok(checkpoint
                            .decode(located, encoding, rect, FloatType::F32, &one_core())?
                            .into_f32())
                    }
                    None => checkpoint.read_f32(located, rect),
                }
            })?);
        }
        Ok(values)
    }

    /// What the window takes of one matrix's slabs. There is at least one, which may be empty.
    fn narrowed(&self, slabs: &[Slab<'a>]) -> impl Iterator<Item = Slab<'a>> {
        let (rect, height) = (self.rect, slabs[0].rect.rows);
        let bands = (rect.rows > 0).then(|| rect.bands(height)).into_iter().flatten();
        bands.chain((rect.rows == 0).then_some((0, Rect { top: 0, ..rect }))).map(
            |(index, band)| Slab {
                rect: Rect { top: slabs[index].rect.top + band.top, ..band },
                ..slabs[index]
            },
        )
    }
}

impl Slab<'_> {
    fn check_keeps_blocks(&self) -> Result<()> {
        let Some(encoding) = self.tensor.encoding() else { return Ok(()) };
        let (step, width) = (encoding.column_step(), encoding.units(self.tensor.shape()).cols);
        let (left, right) = (self.rect.left, self.rect.left + self.rect.cols);
        ensure!(
            [left, right].iter().all(|&edge| edge.is_multiple_of(step) || edge == width),
            InvalidRequest,
            "the columns {left}..{right} cut the blocks of tensor {}, which have {step}",
            self.tensor.name()
        );
        Ok(())
    }
}

fn within(range: impl RangeBounds<usize>, len: usize, what: &str) -> Result<Range<usize>> {
    mxcast::within(range, len)
        .map_err(|_| error!(InvalidRequest, "the range is not within its {len} {what}"))
}
