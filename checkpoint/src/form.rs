//! How a tensor is stored: plain, or as the codes and scales of one or more matrices.

use std::fmt;
use std::sync::Arc;

use mxcast::{Format, Layout, ScaleRule, Scheme};
use serde::{Deserialize, Serialize};

use crate::FloatType;
use crate::error::{ensure, error};
use crate::{Dtype, Result};

// The order of a unit's stored parts. A plain tensor has only the first.
pub const CODES: usize = 0;
pub const SCALES: usize = 1;
pub const GLOBAL_SCALE: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Plain(Dtype),
    Quantized(Encoding),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub scheme: Scheme,
    /// The type that it decodes to, unless another is asked for.
    pub original: FloatType,
    pub convention: Convention,
    /// Only mxcast records it.
    pub scale_rule: Option<ScaleRule>,
    pub stacking: Stacking,
    pub scale_order: ScaleOrder,
}

/// Whose record, or whose names, mark a tensor as quantized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Convention {
    /// mxcast's own record, in the file's header.
    Mxcast,
    /// The compressed-tensors package. FBGEMM, AutoFP8 and others give FP8 the same names.
    CompressedTensors,
    /// NVIDIA's Model Optimizer.
    ModelOpt,
    /// DeepSeek's releases.
    DeepSeek,
    /// OpenAI's gpt-oss, as transformers holds it or in its original files.
    GptOss,
    /// ComfyUI.
    ComfyUi,
    /// AMD's Quark.
    Quark,
    /// Mistral's consolidated files.
    Mistral,
    /// Apple's MLX.
    Mlx,
    /// ggml's own types, in a GGUF file.
    Gguf,
}

/// What becomes of the matrices of a tensor with more than two axes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stacking {
    /// The matrices are the rows of one tall matrix.
    #[default]
    Tall,
    /// The matrices are stored together, but each starts new tiles.
    Separate,
    /// Each is transposed, and they are stored together as gpt-oss's `_blocks` and `_scales`.
    Blocks,
    /// Each is an expert, whose projections are stored as linear layers of their own.
    Experts(Arc<Experts>),
    /// The matrices are stored together, but each has a global scale. Only a GGUF file that is read has this.
    #[serde(skip)]
    Scaled,
}

impl Stacking {
    /// Stores matrix `E` of each stack `M.P` as `M.E.P.weight`. There must be a stack.
    pub fn as_experts(stacks: &[String], transposed: bool) -> Self {
        let split = |name: &String| {
            let (module, projection) = name.rsplit_once('.').unwrap_or(("experts", name));
            (module.to_owned(), projection.to_owned())
        };
        let projections = stacks.iter().map(|name| split(name).1).collect();
        Self::Experts(Arc::new(Experts { module: split(&stacks[0]).0, projections, transposed }))
    }
}

/// Projection `P` of expert `E` is stored as `{module}.{E}.{P}.weight`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Experts {
    pub module: String,
    /// Each takes an equal share of a matrix's rows, in order.
    pub projections: Vec<String>,
    /// Whether each matrix is transposed first.
    pub transposed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScaleOrder {
    Linear,
    /// In cuBLAS's tiles of 128 rows by 4 scales.
    Swizzled,
    /// One row of scales serves 32 rows of an MX scheme.
    SharedBy32Rows,
}

/// A quantized tensor's units: the matrices that have codes and scales of their own. Laid one under the
/// other, they are the tensor's rows, or those of its matrices' transposes.
#[derive(Clone, Copy, Debug)]
pub struct Units {
    pub count: usize,
    pub rows: usize,
    pub cols: usize,
    /// Tiles start again after so many rows. It is never zero.
    pub tile_period: usize,
    /// The rows of one of the tensor's matrices once it is transposed, if it is.
    pub transposed_rows: Option<usize>,
}

impl Form {
    pub fn encoding(&self) -> Option<&Encoding> {
        if let Self::Quantized(encoding) = self { Some(encoding) } else { None }
    }

    pub fn scheme(&self) -> Option<Scheme> {
        self.encoding().map(|encoding| encoding.scheme)
    }

    pub fn is_q8(&self) -> bool {
        *self == Self::Plain(Dtype::Q8_0)
    }

    /// The type of its values, if they are of one that mxcast computes with.
    pub fn float(&self) -> Option<FloatType> {
        match self {
            Self::Plain(dtype) => Dtype::float(*dtype),
            Self::Quantized(encoding) => Some(encoding.original),
        }
    }
}

impl Encoding {
    pub fn parts_per_unit(&self) -> usize {
        2 + usize::from(self.scheme.has_global_scale())
    }

    /// Whether it is stored as `convention/ggml.rs` says, and not in each unit's parts.
    pub fn is_gguf(&self) -> bool {
        self.convention == Convention::Gguf
    }

    /// The columns at whose multiples its stored blocks start.
    pub fn column_step(&self) -> usize {
        match self.is_gguf() {
            true => Dtype::in_ggml(self.scheme).block().0,
            false => self.scheme.block_shape().1.unwrap_or(1),
        }
    }

    /// Whether the first of a byte's two codes is in its high half.
    pub fn has_swapped_nibbles(&self) -> bool {
        self.convention == Convention::ComfyUi && self.scheme.element_bits() == 4
    }

    pub fn is_transposed(&self) -> bool {
        match &self.stacking {
            Stacking::Tall | Stacking::Separate | Stacking::Scaled => false,
            Stacking::Blocks => true,
            Stacking::Experts(experts) => experts.transposed,
        }
    }

    /// Fails if a tensor of this shape cannot be stored so. Once it has passed, no size overflows.
    pub fn check_fits(&self, shape: &[usize]) -> Result<()> {
        let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
        let rows = leading.iter().try_fold(1_usize, |rows, &axis| rows.checked_mul(axis));
        let rows = rows.ok_or_else(|| error!(Malformed, "the shape {shape:?} overflows"))?;
        Layout::new(self.scheme, rows, cols)?;
        let fits = match (&self.stacking, shape) {
            (Stacking::Tall, _) => true,
            _ if shape.contains(&0) => false,
            (Stacking::Separate, [_, _, _, ..]) => self.scheme.block_shape().0 == Some(128),
            (Stacking::Blocks, [_, _, _]) => self.scheme == Scheme::Mxfp4,
            (Stacking::Scaled, [_, _, _]) => true,
            (Stacking::Experts(experts), &[_, rows, cols]) => {
                let rows = if experts.transposed { cols } else { rows };
                rows.is_multiple_of(experts.projections.len())
            }
            _ => false,
        };
        ensure!(fits, Malformed, "{} {shape:?} cannot be stacked in that way", self.scheme);
        let Units { count, rows, cols, .. } = self.units(shape);
        Ok(Layout::new(self.scheme, count * rows, cols).map(drop)?)
    }

    pub fn units(&self, shape: &[usize]) -> Units {
        let unit = self.unit_shape(shape);
        let (rows, cols) = rows_and_cols(&unit);
        let (count, tile_period) = match &self.stacking {
            Stacking::Experts(experts) => (shape[0] * experts.projections.len(), rows),
            Stacking::Scaled => (shape[0], rows),
            Stacking::Separate => (1, shape[shape.len() - 2]),
            _ => (1, rows.max(1)),
        };
        let transposed_rows = self.is_transposed().then(|| shape[2]);
        Units { count, rows, cols, tile_period, transposed_rows }
    }

    fn unit_shape(&self, shape: &[usize]) -> Vec<usize> {
        let mut unit = shape.to_vec();
        if self.is_transposed() {
            unit.swap(1, 2);
        }
        match &self.stacking {
            Stacking::Experts(experts) => vec![unit[1] / experts.projections.len(), unit[2]],
            Stacking::Scaled => unit[1..].to_vec(),
            _ => unit,
        }
    }

    /// The name that a unit has before a part's suffix is added.
    pub fn unit_name(&self, tensor: &str, unit: usize) -> String {
        let Stacking::Experts(experts) = &self.stacking else { return tensor.to_owned() };
        let Experts { module, projections, .. } = &**experts;
        let (expert, projection) = (unit / projections.len(), unit % projections.len());
        format!("{module}.{expert}.{}.weight", projections[projection])
    }

    /// The suffix, type and shape that mxcast writes for a part of each unit. They are those of the
    /// compressed-tensors package, or of gpt-oss. A global scale that multiplies gets ModelOpt's names,
    /// so that no other reader divides by it.
    pub fn part(&self, shape: &[usize], part: usize) -> (&'static str, Dtype, Vec<usize>) {
        let (scheme, unit) = (self.scheme, self.unit_shape(shape));
        let layout = |rows, cols| Layout::new(scheme, rows, cols).expect("it fits, as was checked");
        let (rows, cols) = rows_and_cols(&unit);
        let (scale_rows, scale_cols) = layout(rows, cols).scale_shape();
        match (part, &self.stacking) {
            (CODES, Stacking::Blocks) => {
                ("_blocks", Dtype::U8, vec![unit[0], unit[1], scale_cols, 16])
            }
            (SCALES, Stacking::Blocks) => ("_scales", Dtype::U8, ending_in(&unit, scale_cols)),
            (CODES, _) => {
                let (suffix, dtype) = match scheme.element_format() {
                    Some(Format::E4m3fn) => ("", Dtype::E4M3),
                    Some(Format::E5m2) => ("", Dtype::E5M2),
                    None => ("", Dtype::I8),
                    _ if scheme == Scheme::Nvfp4 => ("", Dtype::U8),
                    _ => ("_packed", Dtype::U8),
                };
                (suffix, dtype, ending_in(&unit, layout(rows, cols).code_bytes_per_row()))
            }
            (SCALES, stacking) => {
                let dtype = match scheme.scale_format() {
                    Format::E4m3fn => Dtype::E4M3,
                    Format::F32 => Dtype::F32,
                    _ => Dtype::U8,
                };
                let shape = match (scheme.block_shape().0, stacking, &unit[..]) {
                    (None, ..) => vec![1],
                    (Some(1), ..) => ending_in(&unit, scale_cols),
                    (Some(tile), Stacking::Separate, [stack @ .., rows, _]) => {
                        [stack, &[rows.div_ceil(tile), scale_cols]].concat()
                    }
                    _ => vec![scale_rows, scale_cols],
                };
                ("_scale", dtype, shape)
            }
            _ if scheme == Scheme::Nvfp4 => ("_scale_2", Dtype::F32, vec![1]),
            _ => ("_global_scale", Dtype::F32, vec![1]),
        }
    }
}

impl Units {
    /// The row of scales that a row of a unit uses, when `shared` rows use each, or all do.
    pub fn scale_row(&self, row: usize, shared: Option<usize>) -> usize {
        shared.map_or(0, |shared| {
            row / self.tile_period * self.tile_period.div_ceil(shared)
                + row % self.tile_period / shared
        })
    }
}

/// A tensor as a matrix whose rows are its last axis. Opening checks that this does not overflow,
/// unless it has no elements.
pub fn rows_and_cols(shape: &[usize]) -> (usize, usize) {
    let (&cols, leading) = shape.split_last().unwrap_or((&1, &[]));
    (leading.iter().fold(1, |rows, &axis| axis.saturating_mul(rows)), cols)
}

pub fn elements(shape: &[usize]) -> usize {
    let (rows, cols) = rows_and_cols(shape);
    rows * cols
}

/// A shape with another last axis.
pub fn ending_in(shape: &[usize], last: usize) -> Vec<usize> {
    [&shape[..shape.len().saturating_sub(1)], &[last]].concat()
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(dtype) => f.pad(&dtype.to_string().to_lowercase()),
            Self::Quantized(encoding) => f.pad(encoding.scheme.name()),
        }
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mxcast => "mxcast",
            Self::CompressedTensors => "compressed-tensors",
            Self::ModelOpt => "ModelOpt",
            Self::DeepSeek => "DeepSeek",
            Self::GptOss => "gpt-oss",
            Self::ComfyUi => "ComfyUI",
            Self::Quark => "Quark",
            Self::Mistral => "Mistral",
            Self::Mlx => "MLX",
            Self::Gguf => "GGUF",
        })
    }
}
