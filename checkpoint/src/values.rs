//! Runs of values whose float type is known only at run time.

use std::cmp::Ordering;
use std::ops::Range;

use fearless_simd::{Level, dispatch};
use half::slice::HalfFloatSliceExt;
use mxcast::call::{Memory, Op, Tensor};
use mxcast::{FloatType, bf16, f16};

use crate::Result;

/// Values in memory of their own.
pub struct ValueVec {
    words: Vec<u32>,
    len: usize,
    dtype: FloatType,
}

#[derive(Clone, Copy)]
pub struct Values<'a> {
    /// The values' bytes, which are aligned for their type.
    bytes: &'a [u8],
    pub dtype: FloatType,
}

impl ValueVec {
    pub fn zeroed(dtype: FloatType, len: usize) -> Self {
        Self { words: vec![0; (len * dtype.size()).div_ceil(4)], len, dtype }
    }

    /// Rounds to nearest even.
    pub fn rounded(values: impl ExactSizeIterator<Item = f32>, dtype: FloatType) -> Self {
        let mut out = Self::zeroed(dtype, values.len());
        for (value, bytes) in values.zip(out.bytes_mut().chunks_mut(dtype.size())) {
            match dtype {
                FloatType::F32 => bytes.copy_from_slice(&value.to_le_bytes()),
                FloatType::F16 => bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                FloatType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            }
        }
        out
    }

    pub fn all(&self) -> Values<'_> {
        let bytes = &bytemuck::cast_slice(&self.words)[..self.len * self.dtype.size()];
        Values { bytes, dtype: self.dtype }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len * self.dtype.size()]
    }

    pub fn into_f32(self) -> Vec<f32> {
        if self.dtype == FloatType::F32 {
            return bytemuck::cast_vec(self.words);
        }
        let mut wide = vec![0.0; self.len];
        self.all().widen(&mut wide);
        wide
    }
}

impl<'a> From<&'a [f32]> for Values<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self { bytes: bytemuck::cast_slice(values), dtype: FloatType::F32 }
    }
}

impl<'a> Values<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn len(self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn slice(self, Range { start, end }: Range<usize>) -> Self {
        Self { bytes: &self.bytes[start * self.dtype.size()..end * self.dtype.size()], ..self }
    }

    #[inline(always)]
    pub fn chunks(self, len: usize) -> impl Iterator<Item = Self> {
        self.bytes.chunks(len * self.dtype.size()).map(move |bytes| Self { bytes, ..self })
    }

    /// The values as a matrix with rows of this length.
    pub fn matrix(self, cols: usize) -> Result<Tensor<Memory<'a>>> {
        Ok(Tensor::new(self.bytes, self.dtype, self.len() / cols.max(1), cols)?)
    }

    /// The largest finite magnitude.
    pub fn amax(self) -> Result<f32> {
        Ok(Op::Amax { input: self.matrix(self.len())? }.values_on(&one_core())?[0])
    }

    /// The values as `f32`, by way of `wide` unless they are that already.
    #[inline(always)]
    pub fn widen<'w>(self, wide: &'w mut [f32]) -> &'w [f32]
    where
        'a: 'w,
    {
        let wide = &mut wide[..self.len()];
        match self.dtype {
            FloatType::F32 => return bytemuck::cast_slice(self.bytes),
            FloatType::F16 => {
                bytemuck::cast_slice::<u8, f16>(self.bytes).convert_to_f32_slice(wide)
            }
            FloatType::Bf16 => {
                for (wide, &bits) in
                    wide.iter_mut().zip(bytemuck::cast_slice::<u8, u16>(self.bytes))
                {
                    *wide = f32::from_bits(u32::from(bits) << 16);
                }
            }
        }
        wide
    }

    pub fn count_infinities(self) -> usize {
        self.count_non_finite_where(Ordering::is_eq)
    }

    pub fn count_non_finite(self) -> usize {
        self.count_non_finite_where(Ordering::is_ge)
    }

    /// Counts by how a magnitude's bits compare with Inf's; a NaN's are greater. The usual answer is
    /// zero, which the largest magnitude shows at the speed of the cache.
    fn count_non_finite_where(self, counts: fn(Ordering) -> bool) -> usize {
        #[inline(always)]
        fn count<Bits: Copy + Ord + Default>(
            magnitudes: impl Iterator<Item = Bits> + Clone,
            infinity: Bits,
            counts: fn(Ordering) -> bool,
        ) -> usize {
            if magnitudes.clone().fold(Bits::default(), Bits::max) < infinity {
                return 0;
            }
            magnitudes.filter(|magnitude| counts(magnitude.cmp(&infinity))).count()
        }
        let halves = self.bytes.as_chunks().0.iter().map(|&half| u16::from_le_bytes(half) & 0x7fff);
        let words =
            self.bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) & 0x7fff_ffff);
        dispatch!(Level::new(), _simd => match self.dtype {
            FloatType::F32 => count(words, f32::INFINITY.to_bits(), counts),
            FloatType::F16 => count(halves, f16::INFINITY.to_bits(), counts),
            FloatType::Bf16 => count(halves, bf16::INFINITY.to_bits(), counts),
        })
    }
}

/// The CPU for one piece. Workers convert pieces side by side, so it has one thread.
pub fn one_core() -> mxcast::cpu::Cpu {
    mxcast::cpu::Cpu::new().threads(std::num::NonZeroUsize::MIN)
}
