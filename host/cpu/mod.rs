//! The CPU back end: SIMD chosen at run time, and threads.
//!
//! The functions here use the best SIMD level and rayon's current thread pool; small inputs stay on
//! the calling thread. [`Cpu`] has the same operations with those choices in the caller's hands.

mod amax;
mod bits;
mod block;
mod buffers;
mod cast;
mod codes;
mod columns;
mod dequantize;
mod element;
mod exact;
mod fake;
mod feedback;
mod input;
mod level;
#[cfg(feature = "math")]
mod math;
mod matmul;
mod narrow;
mod output;
mod parts;
mod picked;
mod prefetch;
mod quantize;
mod random;
mod rotate;
mod run;
mod scales;
mod search;
mod short_rows;
mod spanning;
mod threads;
mod tiles;
mod transpose;
mod transposing_copy;
mod values;
mod weights;

use std::num::NonZeroUsize;

pub use fake::{fake_quantize, fake_quantize_in_place, fake_quantize_into};
pub use feedback::quantize_with_feedback;
#[cfg(feature = "math")]
pub use math::{
    apply, apply_codes, apply_codes_into, apply_into, hypot_f16, hypot_f16_into, sincos,
    sincos_into,
};
pub use matmul::{matmul, matmul_into};
pub use picked::{dequantize_rows, dequantize_rows_into, quantize_rows_into};

use crate::call::{Device, Op, Output};
pub use crate::request::simd_level::SimdLevel;
use crate::{Codec, Matrix, Quantized, Recipe, Result, ScaleLayout, Storage, Value};

/// Quantizes a matrix.
pub fn quantize<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
    Cpu::new().quantize(recipe, input)
}

/// Quantizes a matrix into existing buffers, and writes every byte of them.
///
/// ```
/// use mxcast::{Matrix, Quantized, Recipe, Scheme, cpu};
///
/// let (recipe, values) = (Recipe::new(Scheme::Fp8Row), [448.0_f32, -1.0]);
/// let (mut q, mut back) = (Quantized::zeroed(recipe.layout(1, 2)?)?, [0.0_f32; 2]);
/// cpu::quantize_into(&recipe, Matrix::new(&values, 1, 2)?, &mut q)?;
/// cpu::dequantize_into(&q, &mut back)?;
/// assert_eq!(back, values);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn quantize_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    out: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    Cpu::new().quantize_into(recipe, input, out)
}

/// [`quantize()`] by rows and by columns, in that order, from one read of the input. It takes no notice
/// of the recipe's orientation.
pub fn quantize_both<T: Value>(recipe: &Recipe, input: Matrix<'_, T>) -> Result<[Quantized; 2]> {
    Cpu::new().quantize_both(recipe, input)
}

/// [`quantize_both`] into existing buffers.
pub fn quantize_both_into<T: Value>(
    recipe: &Recipe,
    input: Matrix<'_, T>,
    by_rows: &mut Quantized<impl Storage + AsMut<[u8]>>,
    by_columns: &mut Quantized<impl Storage + AsMut<[u8]>>,
) -> Result<()> {
    Cpu::new().quantize_both_into(recipe, input, by_rows, by_columns)
}

/// The largest magnitude among the finite values that quantizing a matrix reads; zero if there is none.
/// So rows after the last row group do not count, and a column counts whatever its importance.
pub fn amax<T: Value>(input: Matrix<'_, T>) -> f32 {
    Cpu::new().amax(input)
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

/// A quantized matrix's scales in another order. Nothing is decoded, so no value changes.
///
/// ```
/// use mxcast::{Matrix, Recipe, ScaleLayout, Scheme, cpu};
///
/// let q = cpu::quantize(&Recipe::new(Scheme::Nvfp4), Matrix::new(&[3.0_f32; 64], 2, 32)?)?;
/// let scales = cpu::reorder_scales(&q, ScaleLayout::Swizzled)?;
/// let for_cublas = q.with_scales(ScaleLayout::Swizzled, scales)?;
/// assert_eq!(for_cublas.scales().len(), 128 * 4);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn reorder_scales(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    scale_layout: ScaleLayout,
) -> Result<Vec<u8>> {
    Op::ReorderScales { input: input.lend(), scale_layout }.values_on(&Cpu::new())
}

/// [`reorder_scales`] into a slice of exactly the result's length.
pub fn reorder_scales_into(
    input: &Quantized<impl Storage + AsRef<[u8]>>,
    scale_layout: ScaleLayout,
    out: &mut [u8],
) -> Result<()> {
    Cpu::new().run(
        &Op::ReorderScales { input: input.lend(), scale_layout },
        Output::plain(out),
        None,
    )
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

/// Encodes a slice into one of exactly [`packed_len`](crate::packed_len) bytes.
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

    /// See [`quantize()`].
    pub fn quantize<T: Value>(&self, recipe: &Recipe, input: Matrix<'_, T>) -> Result<Quantized> {
        Op::Quantize { recipe: *recipe, input: input.tensor }.quantized_on(self)
    }

    /// See [`quantize_into`].
    pub fn quantize_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        out: &mut Quantized<impl Storage + AsMut<[u8]>>,
    ) -> Result<()> {
        let op = Op::Quantize { recipe: *recipe, input: input.tensor };
        self.run(&op, Output::Quantized(out.lend_mut()), None)?;
        out.note_scale(input.tensor.is_given_scale(recipe));
        Ok(())
    }

    /// See [`quantize_both`].
    pub fn quantize_both<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
    ) -> Result<[Quantized; 2]> {
        let [by_rows, by_columns] =
            recipe.both().map(|recipe| Quantized::zeroed(recipe.layout_of(input.tensor.form())?));
        let (mut by_rows, mut by_columns) = (by_rows?, by_columns?);
        self.quantize_both_into(recipe, input, &mut by_rows, &mut by_columns)?;
        Ok([by_rows, by_columns])
    }

    /// See [`quantize_both_into`].
    pub fn quantize_both_into<T: Value>(
        &self,
        recipe: &Recipe,
        input: Matrix<'_, T>,
        by_rows: &mut Quantized<impl Storage + AsMut<[u8]>>,
        by_columns: &mut Quantized<impl Storage + AsMut<[u8]>>,
    ) -> Result<()> {
        let op = Op::QuantizeBoth { recipe: *recipe, input: input.tensor };
        self.run(&op, Output::Both([by_rows.lend_mut(), by_columns.lend_mut()]), None)?;
        by_rows.note_scale(input.tensor.is_given_scale(recipe));
        by_columns.note_scale(input.tensor.is_given_scale(recipe));
        Ok(())
    }

    /// See [`amax`].
    pub fn amax<T: Value>(&self, input: Matrix<'_, T>) -> f32 {
        input.amax_on(self)
    }

    /// See [`dequantize()`].
    pub fn dequantize<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
    ) -> Result<Vec<T>> {
        Op::Dequantize { input: input.lend(), dtype: T::TYPE }.values_on(self)
    }

    /// See [`dequantize_into`].
    pub fn dequantize_into<T: Value>(
        &self,
        input: &Quantized<impl Storage + AsRef<[u8]>>,
        out: &mut [T],
    ) -> Result<()> {
        self.run(&Op::Dequantize { input: input.lend(), dtype: T::TYPE }, Output::plain(out), None)
    }

    /// See [`encode`].
    pub fn encode<T: Value>(&self, codec: &Codec, input: &[T]) -> Result<Vec<u8>> {
        Op::Encode { codec: *codec, values: input.into(), dtype: T::TYPE }.values_on(self)
    }

    /// See [`encode_into`].
    pub fn encode_into<T: Value>(&self, codec: &Codec, input: &[T], out: &mut [u8]) -> Result<()> {
        let op = Op::Encode { codec: *codec, values: input.into(), dtype: T::TYPE };
        self.run(&op, Output::plain(out), None)
    }

    /// See [`decode`].
    pub fn decode<T: Value>(&self, codec: &Codec, codes: &[u8], len: usize) -> Result<Vec<T>> {
        Op::Decode { codec: *codec, codes: codes.into(), len, dtype: T::TYPE }.values_on(self)
    }

    /// See [`decode_into`].
    pub fn decode_into<T: Value>(&self, codec: &Codec, codes: &[u8], out: &mut [T]) -> Result<()> {
        let op = Op::Decode { codec: *codec, codes: codes.into(), len: out.len(), dtype: T::TYPE };
        self.run(&op, Output::plain(out), None)
    }
}
