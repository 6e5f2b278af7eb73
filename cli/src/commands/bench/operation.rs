//! What `mxcast bench` can time.

use std::fmt;

use clap::ValueEnum;
use mxcast::{Hadamard, Layout, Orientation, Recipe, ScaleLayout, ScaleRule, Scheme, Seed};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    /// By rows, with any global scale given
    Quantize,
    /// Stochastic
    QuantizeSr,
    /// With the scale rule `search`
    Search,
    /// `search`, weighted by each column's importance
    Weighted,
    /// With swizzled scales
    Swizzled,
    /// With a first pass for the global scale
    WithAmax,
    /// Rows that end 8 values short of whole blocks
    Ragged,
    /// Rows with a gap of 32 values after each
    Strided,
    /// By columns
    Columns,
    /// By rows and by columns at once
    Both,
    /// By rows and by columns at once, stochastic
    BothSr,
    /// Both ways, with Transformer Engine's rotation of the columns and any first pass for global scales
    BothRotated,
    /// Both ways in square blocks, with any first pass for the global scale
    BothSquare,
    /// By rows, with a rotation of 32
    Rotated,
    /// With DeepGEMM's column-major scales, which are powers of two
    DeepGemm,
    /// As `swizzled`, or else `quantize`, for a stack of 8 matrices
    Stacked,
    /// As `stacked`, for 8 row groups of unequal sizes
    Grouped,
    /// Into rows that indices pick
    QuantizeRows,
    /// A round trip in one pass, with any global scale given
    Fake,
    /// The scales of what `quantize` gives, to swizzled or to DeepGEMM's
    Reorder,
    /// Rows that indices pick from what `quantize` gives
    DequantizeRows,
    /// What `quantize` gives
    Dequantize,
    /// What `swizzled` gives
    DequantizeSwizzled,
    /// What `ragged` gives
    DequantizeRagged,
    /// The product of one row with what `quantize` gives
    Matmul,
    /// The product of 16 rows
    #[value(name = "matmul-16")]
    Matmul16,
    /// The product of 128 rows
    #[value(name = "matmul-128")]
    Matmul128,
    /// The product of 32 rows, each with 2 of 8 experts, whose results are summed
    Mixture,
    /// A cast to a narrow format
    Encode,
    /// A cast to a narrow format, stochastic
    EncodeSr,
    /// A cast back
    Decode,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// The matrices of a stack, and the row groups.
pub const PARTS: usize = 8;
/// The experts that a row of a mixture goes to.
pub const ROUTES: usize = 2;

/// A quantization of some of the benchmark's values.
#[derive(Clone, Copy)]
pub struct Job {
    pub recipe: Recipe,
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
    pub matrices: Option<usize>,
    pub has_groups: bool,
    is_weighted: bool,
    pub has_both_orientations: bool,
    passes: usize,
}

impl Operation {
    pub fn dequantizes(self) -> bool {
        matches!(self, Self::Dequantize | Self::DequantizeSwizzled | Self::DequantizeRagged)
    }

    /// The rows of x, if this is a product.
    pub fn rows_of_x(self) -> Option<usize> {
        match self {
            Self::Matmul => Some(1),
            Self::Matmul16 => Some(16),
            Self::Matmul128 => Some(128),
            Self::Mixture => Some(32),
            _ => None,
        }
    }

    /// `None` for a cast, and if the scheme or the shape does not allow this.
    pub fn job(self, scheme: Scheme, amax: f32, [rows, cols]: [usize; 2]) -> Option<Job> {
        let (computed, seed) = (Recipe::new(scheme), Seed::new(0));
        let given =
            Some(computed.global_scale_for(amax)).filter(|given| given.layout(0, 0).is_ok());
        let recipe = given.unwrap_or(computed);
        let plain = Job {
            recipe,
            rows,
            cols,
            stride: cols,
            matrices: None,
            has_groups: false,
            is_weighted: false,
            has_both_orientations: false,
            passes: 1,
        };
        let (both, with) =
            (Job { has_both_orientations: true, ..plain }, |recipe| Job { recipe, ..plain });
        let with_amax = |recipe| Job { recipe, passes: 1 + usize::from(given.is_some()), ..both };
        let for_a_gemm = with(recipe.scale_layout(
            other_order(scheme).filter(|&order| order == ScaleLayout::Swizzled).unwrap_or_default(),
        ));
        let job = match self {
            Self::Quantize | Self::Dequantize | Self::Fake => plain,
            Self::BothRotated => with_amax(computed.column_rotation(Hadamard::TRANSFORMER_ENGINE)),
            Self::BothSquare => with_amax(computed.square_blocks()),
            Self::Rotated => with(recipe.rotation(Hadamard::new(32, 0).ok()?)),
            Self::DeepGemm => {
                with(recipe.scale_rule(ScaleRule::Rceil).scale_layout(ScaleLayout::DeepGemm))
            }
            Self::Stacked => {
                rows.is_multiple_of(PARTS).then_some(Job { matrices: Some(PARTS), ..for_a_gemm })?
            }
            Self::Grouped => Job { has_groups: true, ..for_a_gemm },
            Self::QuantizeRows | Self::DequantizeRows => {
                (scheme.block_shape().0 <= Some(1)).then_some(plain)?
            }
            Self::Reorder => other_order(scheme).and(Some(plain))?,
            Self::QuantizeSr => with(recipe.stochastic(seed)),
            Self::Search => with(recipe.scale_rule(ScaleRule::Search)),
            Self::Weighted => {
                Job { is_weighted: true, ..with(recipe.scale_rule(ScaleRule::Search)) }
            }
            Self::Swizzled | Self::DequantizeSwizzled => {
                with(recipe.scale_layout(ScaleLayout::Swizzled))
            }
            Self::WithAmax => given.and(Some(Job { passes: 2, ..with(computed) }))?,
            Self::Ragged | Self::DequantizeRagged => {
                let cols = cols.checked_sub(8)?;
                Job { cols, stride: cols, ..plain }
            }
            Self::Strided => Job { cols: cols.checked_sub(32)?, ..plain },
            Self::Columns => with(recipe.orientation(Orientation::Columns)),
            Self::Both => both,
            Self::BothSr => Job { recipe: recipe.stochastic(seed), ..both },
            Self::Matmul | Self::Matmul16 | Self::Matmul128 => {
                scheme.has_matmul().then_some(plain)?
            }
            Self::Mixture => (scheme.has_matmul() && rows.is_multiple_of(PARTS))
                .then_some(Job { matrices: Some(PARTS), ..plain })?,
            Self::Encode | Self::EncodeSr | Self::Decode => return None,
        };
        (job.cols > 0 && job.layouts().all(|layout| layout.is_ok())).then_some(job)
    }
}

fn other_order(scheme: Scheme) -> Option<ScaleLayout> {
    let takes = |&order: &ScaleLayout| Recipe::new(scheme).scale_layout(order).layout(0, 0).is_ok();
    [ScaleLayout::Swizzled, ScaleLayout::DeepGemm].into_iter().find(takes)
}

impl Job {
    /// The layout of each output.
    pub fn layouts(self) -> impl Iterator<Item = mxcast::Result<Layout>> {
        let second =
            self.has_both_orientations.then(|| self.recipe.orientation(Orientation::Columns));
        [self.recipe].into_iter().chain(second).map(move |recipe| {
            match (self.matrices, self.has_groups) {
                (Some(count), _) => recipe.layout(self.rows / count, self.cols)?.stacked(count),
                (_, true) => recipe.layout(self.rows, self.cols)?.grouped(PARTS),
                _ => recipe.layout(self.rows, self.cols),
            }
        })
    }

    /// Each group is larger than the last.
    pub fn group_ends(self) -> Vec<i32> {
        (1..=PARTS).map(|group| (self.rows * group * group / (PARTS * PARTS)) as i32).collect()
    }

    /// The importance of each column, if it is weighted. The time does not depend on the values.
    pub fn importance(self) -> Option<Vec<f32>> {
        self.is_weighted.then(|| (0..self.cols).map(|col| (col % 7) as f32).collect())
    }

    /// Every row once: the even ones, and then the odd ones.
    pub fn indices(self) -> Vec<i64> {
        [0, 1].into_iter().flat_map(|first| (first..self.rows as i64).step_by(2)).collect()
    }

    /// Its layout in the order of scales that a matrix multiply reads.
    pub fn reordered(self) -> mxcast::Result<Layout> {
        let order = other_order(self.recipe.scheme()).unwrap_or_default();
        self.recipe.scale_layout(order).layout(self.rows, self.cols)
    }

    /// The bytes that a product of so many rows with its output must read and write.
    pub fn matmul_bytes(self, rows_of_x: usize, value_bytes: usize) -> mxcast::Result<usize> {
        let weights = self.recipe.layout(self.rows, self.cols)?;
        Ok(weights.code_bytes()
            + weights.scale_bytes()
            + rows_of_x * (self.cols + self.rows / self.matrices.unwrap_or(1)) * value_bytes)
    }

    /// The bytes that it must read and write.
    pub fn bytes(self, value_bytes: usize) -> mxcast::Result<usize> {
        let written = self
            .layouts()
            .map(|layout| layout.map(|layout| layout.code_bytes() + layout.scale_bytes()));
        Ok(self.passes * self.rows * self.cols * value_bytes
            + written.sum::<mxcast::Result<usize>>()?)
    }
}
