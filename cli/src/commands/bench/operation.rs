//! What `mxcast bench` can time.

use std::fmt;

use clap::ValueEnum;
use mxcast::{Layout, Orientation, Recipe, ScaleLayout, ScaleRule, Scheme, Seed};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Operation {
    /// By rows, with any global scale given
    Quantize,
    /// Stochastic
    QuantizeSr,
    /// With the scale rule `search`
    Search,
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
    /// The same, stochastic
    BothSr,
    /// What `quantize` gives
    Dequantize,
    /// What `swizzled` gives
    DequantizeSwizzled,
    /// What `ragged` gives
    DequantizeRagged,
    /// The product of one row with what `quantize` gives
    Matmul,
    /// The same for 16 rows
    #[value(name = "matmul-16")]
    Matmul16,
    /// The same for 128 rows
    #[value(name = "matmul-128")]
    Matmul128,
    /// A cast to a narrow format
    Encode,
    /// The same, stochastic
    EncodeSr,
    /// A cast back
    Decode,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

/// A quantization of some of the benchmark's values.
#[derive(Clone, Copy)]
pub struct Job {
    pub recipe: Recipe,
    pub rows: usize,
    pub cols: usize,
    pub stride: usize,
    has_both_orientations: bool,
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
            _ => None,
        }
    }

    /// `None` for a cast, and if the scheme or the shape does not allow this.
    pub fn job(self, scheme: Scheme, amax: f32, [rows, cols]: [usize; 2]) -> Option<Job> {
        let (computed, seed) = (Recipe::new(scheme), Seed::new(0));
        let given =
            Some(computed.global_scale_for(amax)).filter(|given| given.layout(0, 0).is_ok());
        let recipe = given.unwrap_or(computed);
        let plain =
            Job { recipe, rows, cols, stride: cols, has_both_orientations: false, passes: 1 };
        let (both, with) =
            (Job { has_both_orientations: true, ..plain }, |recipe| Job { recipe, ..plain });
        let job = match self {
            Self::Quantize | Self::Dequantize => plain,
            Self::QuantizeSr => with(recipe.stochastic(seed)),
            Self::Search => with(recipe.scale_rule(ScaleRule::Search)),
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
            Self::Encode | Self::EncodeSr | Self::Decode => return None,
        };
        (job.cols > 0 && job.layouts().all(|layout| layout.is_ok())).then_some(job)
    }
}

impl Job {
    /// The layout of each output.
    pub fn layouts(self) -> impl Iterator<Item = mxcast::Result<Layout>> {
        let second =
            self.has_both_orientations.then(|| self.recipe.orientation(Orientation::Columns));
        [self.recipe]
            .into_iter()
            .chain(second)
            .map(move |recipe| recipe.layout(self.rows, self.cols))
    }

    /// The bytes that a product of so many rows with its output must read and write.
    pub fn matmul_bytes<T>(self, rows_of_x: usize) -> mxcast::Result<usize> {
        let weights = self.recipe.layout(self.rows, self.cols)?;
        Ok(weights.code_bytes()
            + weights.scale_bytes()
            + rows_of_x * (self.cols + self.rows) * size_of::<T>())
    }

    /// The bytes that it must read and write.
    pub fn bytes<T>(self) -> mxcast::Result<usize> {
        let written = self
            .layouts()
            .map(|layout| layout.map(|layout| layout.code_bytes() + layout.scale_bytes()));
        Ok(self.passes * self.rows * self.cols * size_of::<T>()
            + written.sum::<mxcast::Result<usize>>()?)
    }
}
