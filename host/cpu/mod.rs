//! The CPU back end: SIMD chosen at run time, and threads.
//!
//! The functions here use the best SIMD level and rayon's current thread pool; small inputs stay on
//! the calling thread. [`Cpu`] has the same operations with those choices in the caller's hands.

mod block;
mod codes;
mod level;
mod matrix;
mod wide;

use std::num::NonZeroUsize;

pub use level::SimdLevel;

use crate::error::zeroed_vec;
use crate::{Matrix, Quantized, Recipe, Result, Storage, Value};

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    Cpu::new().quantize(recipe, input)
}

/// Quantizes a matrix into existing buffers, and writes every byte of them.
pub fn quantize_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    out: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    Cpu::new().quantize_into(recipe, input, out)
}

/// Decodes a matrix.
pub fn dequantize<T: Value>(input: &Quantized<impl Storage + AsRef<[u8]>>) -> Result<Vec<T>> {
    Cpu::new().dequantize(input)
}

/// Decodes a matrix into a slice of exactly its number of elements.
pub fn dequantize_into<T: Value>(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    out: &mut [T],
) -> Result<()> {
    Cpu::new().dequantize_into(input, out)
}

/// The CPU back end with a chosen SIMD level and thread count. Neither changes any result.
///
/// ```
/// use std::num::NonZeroUsize;
/// use mxcast::{Matrix, Recipe, Scheme, cpu::Cpu};
///
/// let cpu = Cpu::new().threads(NonZeroUsize::MIN);
/// let q = cpu.quantize(&Recipe::new(Scheme::Mxfp8E4m3), Matrix::new(&[448.0_f32], 1, 1)?)?;
/// assert_eq!((q.codes()[0], q.scales()[0]), (0x7e, 127));
/// # Ok::<(), mxcast::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    simd: level::Token,
    threads: NonZeroUsize,
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

impl Cpu {
    /// The best SIMD level, and every thread of rayon's current pool.
    pub fn new() -> Self {
        Self { simd: level::Token::best(), threads: NonZeroUsize::MAX }
    }

    /// Uses at most this many of the pool's threads. With one, the pool is never started.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads, ..self }
    }

    /// Uses this SIMD level, if the CPU has it.
    pub fn simd(self, level: SimdLevel) -> Result<Self> {
        Ok(Self { simd: level::Token::of(level)?, ..self })
    }

    /// The SIMD level in use.
    pub fn simd_level(&self) -> SimdLevel {
        self.simd.level
    }

    /// See [`quantize`].
    pub fn quantize<T: Value>(&self, recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
        let mut out = Quantized::zeroed(recipe.layout(input.rows, input.cols)?)?;
        self.quantize_into(recipe, input, &mut out)?;
        Ok(out)
    }

    /// See [`quantize_into`].
    pub fn quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        out: &mut Quantized<impl Storage + AsMut<[u8]>>,
    ) -> Result<()> {
        out.check_holds(recipe, input.rows, input.cols)?;
        let (codes, scales) = (out.codes.as_mut(), out.scales.as_mut());
        matrix::quantize(
            self,
            recipe,
            out.layout,
            T::KIND,
            bytemuck::cast_slice(input.values),
            codes,
            scales,
        );
        Ok(())
    }

    /// See [`dequantize`].
    pub fn dequantize<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
    ) -> Result<Vec<T>> {
        let mut out = zeroed_vec(input.layout.elements())?;
        self.dequantize_into(input, &mut out)?;
        Ok(out)
    }

    /// See [`dequantize_into`].
    pub fn dequantize_into<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        out: &mut [T],
    ) -> Result<()> {
        input.check_fills(out.len())?;
        let (codes, scales) = (input.codes.as_ref(), input.scales.as_ref());
        matrix::dequantize(
            self,
            input.layout,
            codes,
            scales,
            T::KIND,
            bytemuck::cast_slice_mut(out),
        );
        Ok(())
    }
}
