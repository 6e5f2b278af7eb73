//! The CPU back end: SIMD chosen at run time, and threads.
//!
//! The functions here use the best SIMD level and rayon's current thread pool; small inputs stay on
//! the calling thread. [`Cpu`] has the same operations with those choices in the caller's hands.

mod block;
mod cast;
mod codes;
mod element;
mod exact;
mod level;
mod matrix;
mod random;
mod wide;

use std::num::NonZeroUsize;

pub use level::SimdLevel;

use self::matrix::Grid;
use crate::cast::check_codes;
use crate::error::zeroed_vec;
use crate::{Codec, Matrix, Quantized, Recipe, Result, Storage, Value, packed_len};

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

/// Encodes a slice to a narrow format's packed codes.
///
/// ```
/// use mxcast::{Codec, Format, cpu};
///
/// let codec = Codec::new(Format::E2m1);
/// let codes = cpu::encode(&codec, &[0.5_f32, -6.0, 100.0])?;
/// assert_eq!(codes, [0xf1, 0x07]);
/// assert_eq!(cpu::decode::<f32>(&codec, &codes, 3)?, [0.5, -6.0, 6.0]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn encode<T: Value>(codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
    Cpu::new().encode(codec, input)
}

/// Encodes a slice into one of exactly [`packed_len`] bytes.
pub fn encode_into<T: Value>(codec: &Codec, input: &[T], out: &mut [u8]) -> Result<()> {
    Cpu::new().encode_into(codec, input, out)
}

/// Decodes `len` packed codes.
pub fn decode<T: Value>(codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
    Cpu::new().decode(codec, codes, len)
}

/// Decodes exactly as many packed codes as `out` has values.
pub fn decode_into<T: Value>(codec: &Codec, codes: &[u8], out: &mut [T]) -> Result<()> {
    Cpu::new().decode_into(codec, codes, out)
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
        let format = recipe.scheme.element();
        let carry = mxcast_kernels::internal::carry(recipe.scale_rule, format);
        Grid::new(input.rows, input.cols, T::KIND).narrow(
            self,
            recipe.seed,
            bytemuck::cast_slice(input.values),
            (out.codes.as_mut(), out.scales.as_mut()),
            &|run| block::quantize(self.simd.proof, format, carry, T::KIND, run),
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
        let (layout, codes, scales) = (input.layout, input.codes.as_ref(), input.scales.as_ref());
        let (format, width) = (layout.scheme().element(), layout.code_bytes_per_block());
        Grid::new(layout.rows(), layout.cols(), T::KIND).widen(
            self,
            bytemuck::cast_slice_mut(out),
            &|blocks, values| {
                let codes = &codes[blocks.start * width..blocks.end * width];
                block::dequantize(self.simd.proof, format, codes, &scales[blocks], T::KIND, values);
            },
        );
        Ok(())
    }

    /// See [`encode`].
    pub fn encode<T: Value>(&self, codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
        let mut out = zeroed_vec(packed_len(codec.format(), input.len())?)?;
        self.encode_into(codec, input, &mut out)?;
        Ok(out)
    }

    /// See [`encode_into`].
    pub fn encode_into<T: Value>(&self, codec: &Codec, input: &[T], out: &mut [u8]) -> Result<()> {
        check_codes(codec, input.len(), out.len())?;
        cast::encode(self, codec, T::KIND, bytemuck::cast_slice(input), out);
        Ok(())
    }

    /// See [`decode`].
    pub fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
        check_codes(codec, len, codes.len())?;
        let mut out = zeroed_vec(len)?;
        self.decode_into(codec, codes, &mut out)?;
        Ok(out)
    }

    /// See [`decode_into`].
    pub fn decode_into<T: Value>(&self, codec: &Codec, codes: &[u8], out: &mut [T]) -> Result<()> {
        check_codes(codec, out.len(), codes.len())?;
        cast::decode(self, codec, codes, T::KIND, bytemuck::cast_slice_mut(out));
        Ok(())
    }
}
