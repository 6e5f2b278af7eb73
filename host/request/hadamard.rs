//! The rotation that spreads a block's outliers before it is quantized.

use std::fmt;
use std::num::NonZeroU8;

use mxcast_kernels::internal::Signs;

use crate::{Error, Result};

/// A Hadamard rotation of each run of 16, 32, 64 or 128 values, after some of them are negated.
///
/// It is orthogonal, so rotating both sides of a matrix product along their common axis leaves the
/// product as it was. `docs/formats.md` has the arithmetic.
///
/// ```
/// use mxcast::{Hadamard, Matrix, Recipe, Scheme, cpu};
///
/// let recipe = Recipe::new(Scheme::Mxfp4).rotation(Hadamard::new(16, 0)?);
/// let q = cpu::quantize(&recipe, Matrix::new(&[1.0_f32; 16], 1, 16)?)?;
/// assert_eq!(q.codes()[..2], [0x06, 0x00]); // one 4, and then zeros
/// assert_eq!(cpu::dequantize::<f32>(&q)?, [1.0; 16]); // which decoding rotates back
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hadamard {
    size: NonZeroU8,
    /// Words, since a `u128`'s alignment would make every [`Error`] larger.
    repeated_signs: Signs,
}

impl Hadamard {
    /// The one that Transformer Engine applies to the columns of activations and gradients.
    pub const TRANSFORMER_ENGINE: Self =
        Self { size: NonZeroU8::new(16).unwrap(), repeated_signs: [0xd7e8_d7e8; 4] };

    /// Value `i` of each run is negated if bit `i` of `signs` is set. Fails for any other size, and if
    /// a higher bit is set.
    pub fn new(size: usize, signs: u128) -> Result<Self> {
        let fits = matches!(size, 16 | 32 | 64 | 128) && signs >> (size - 1) <= 1;
        let Some(checked) = NonZeroU8::new(size as u8).filter(|_| fits) else {
            return Err(Error::Hadamard { size, signs });
        };
        let repeated = (0..128).step_by(size).fold(0, |all, first| all | signs << first);
        let repeated_signs = [0, 32, 64, 96].map(|first| (repeated >> first) as u32);
        Ok(Self { size: checked, repeated_signs })
    }

    /// The number of values in a run.
    pub fn size(&self) -> usize {
        self.size.get().into()
    }

    /// A bit for each value of a run, which is set if that is negated.
    pub fn signs(&self) -> u128 {
        let all = self.repeated_signs.iter().rfold(0, |all, &word| all << 32 | u128::from(word));
        all >> (128 - self.size())
    }

    /// The size's logarithm and the signs as the loops take them, or zeros for no rotation.
    pub(crate) fn constants(rotation: Option<Self>) -> (u32, Signs) {
        rotation.map_or_else(Default::default, |each| (each.size.ilog2(), each.repeated_signs))
    }
}

impl fmt::Display for Hadamard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hadamard({}, {:#x})", self.size, self.signs())
    }
}
