//! Elementary functions over slices.

use std::slice::{Chunks, ChunksMut};
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;

use super::{Cpu, threads};
use crate::call::{Device, Op, Output};
use crate::math::{self, CodeTable, Function};
use crate::request::error::zeroed_vec;
use crate::{Format, Result, f16};

/// The values that a thread takes at a time.
const VALUES_PER_PART: usize = 1 << 14;
/// The bytes of codes that a thread takes at a time. Three bytes hold whole FP6 codes.
const BYTES_PER_PART: usize = 3 << 15;
/// Less work than this does not repay waking a thread.
const MIN_PARTS_PER_THREAD: usize = 2;

/// Applies a function to each value.
pub fn apply(function: Function, input: &[f32]) -> Result<Vec<f32>> {
    Cpu::new().apply(function, input)
}

/// [`apply`] into a slice of the input's length.
pub fn apply_into(function: Function, input: &[f32], out: &mut [f32]) -> Result<()> {
    Cpu::new().apply_into(function, input, out)
}

/// The sines and the cosines of angles in radians.
pub fn sincos(input: &[f32]) -> Result<(Vec<f32>, Vec<f32>)> {
    Cpu::new().sincos(input)
}

/// [`sincos`] into two slices of the input's length.
pub fn sincos_into(input: &[f32], sines: &mut [f32], cosines: &mut [f32]) -> Result<()> {
    Cpu::new().sincos_into(input, sines, cosines)
}

/// [`math::hypot_f16`] of each pair, from two slices of one length.
pub fn hypot_f16(x: &[f16], y: &[f16]) -> Result<Vec<f16>> {
    Cpu::new().hypot_f16(x, y)
}

/// [`hypot_f16`] into a slice of the inputs' length.
pub fn hypot_f16_into(x: &[f16], y: &[f16], out: &mut [f16]) -> Result<()> {
    Cpu::new().hypot_f16_into(x, y, out)
}

/// Applies a function to `len` packed codes of a signed 4-, 6- or 8-bit float, by table look-up.
/// The results are correctly rounded codes of that format, as its number type gives them.
///
/// ```
/// use mxcast::{Codec, Format, cpu, math::Function};
///
/// let codec = Codec::new(Format::E2m3);
/// let codes = cpu::encode(&codec, &[0.0_f32, 1.0, 3.0])?;
/// let results = cpu::apply_codes(Function::Exp, Format::E2m3, &codes, 3)?;
/// assert_eq!(cpu::decode::<f32>(&codec, &results, 3)?, [1.0, 2.75, 7.5]);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn apply_codes(
    function: Function,
    format: Format,
    codes: &[u8],
    len: usize,
) -> Result<Vec<u8>> {
    Cpu::new().apply_codes(function, format, codes, len)
}

/// [`apply_codes`] into a slice of as many bytes as the input.
pub fn apply_codes_into(
    function: Function,
    format: Format,
    codes: &[u8],
    len: usize,
    out: &mut [u8],
) -> Result<()> {
    Cpu::new().apply_codes_into(function, format, codes, len, out)
}

/// With the `math` feature. These are the same code at every SIMD level.
impl Cpu {
    /// See [`apply`].
    pub fn apply(&self, function: Function, input: &[f32]) -> Result<Vec<f32>> {
        Op::Apply { function, values: input.into() }.values_on(self)
    }

    /// See [`apply_into`].
    pub fn apply_into(&self, function: Function, input: &[f32], out: &mut [f32]) -> Result<()> {
        self.run(&Op::Apply { function, values: input.into() }, Output::plain(out), None)
    }

    /// See [`sincos`].
    pub fn sincos(&self, input: &[f32]) -> Result<(Vec<f32>, Vec<f32>)> {
        let (mut sines, mut cosines) = (zeroed_vec(input.len())?, zeroed_vec(input.len())?);
        self.sincos_into(input, &mut sines, &mut cosines)?;
        Ok((sines, cosines))
    }

    /// See [`sincos_into`].
    pub fn sincos_into(&self, input: &[f32], sines: &mut [f32], cosines: &mut [f32]) -> Result<()> {
        let out = Output::Pair([sines.into(), cosines.into()]);
        self.run(&Op::Sincos { values: input.into() }, out, None)
    }

    /// See [`hypot_f16`].
    pub fn hypot_f16(&self, x: &[f16], y: &[f16]) -> Result<Vec<f16>> {
        Op::HypotF16 { x: x.into(), y: y.into() }.values_on(self)
    }

    /// See [`hypot_f16_into`].
    pub fn hypot_f16_into(&self, x: &[f16], y: &[f16], out: &mut [f16]) -> Result<()> {
        self.run(&Op::HypotF16 { x: x.into(), y: y.into() }, Output::plain(out), None)
    }

    /// See [`apply_codes`].
    pub fn apply_codes(
        &self,
        function: Function,
        format: Format,
        codes: &[u8],
        len: usize,
    ) -> Result<Vec<u8>> {
        Op::ApplyCodes { function, format, codes: codes.into(), len }.values_on(self)
    }

    /// See [`apply_codes_into`].
    pub fn apply_codes_into(
        &self,
        function: Function,
        format: Format,
        codes: &[u8],
        len: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let op = Op::ApplyCodes { function, format, codes: codes.into(), len };
        self.run(&op, Output::plain(out), None)
    }
}

pub fn run(cpu: &Cpu, op: &Op<&[u8]>, out: Output<&mut [u8]>) {
    match (op, out) {
        (&Op::Apply { function, values }, Output::Plain(out)) => {
            share(cpu, parts(values).zip(parts_mut(out)), |(input, out)| {
                input.iter().zip(out).for_each(|(&x, result)| *result = function.apply(x));
            })
        }
        (&Op::Sincos { values }, Output::Pair([sines, cosines])) => {
            let outs = parts_mut(sines).zip(parts_mut(cosines));
            share(cpu, parts(values).zip(outs), |(input, (sines, cosines))| {
                for (&x, (sin, cos)) in input.iter().zip(sines.iter_mut().zip(cosines)) {
                    (*sin, *cos) = math::sincos(x);
                }
            })
        }
        (&Op::HypotF16 { x, y }, Output::Plain(out)) => {
            share(cpu, parts(x).zip(parts(y)).zip(parts_mut(out)), |((x, y), out)| {
                for ((&x, &y), result) in x.iter().zip(y).zip(out) {
                    *result = math::hypot_f16(x, y);
                }
            })
        }
        (&Op::ApplyCodes { function, format, codes, len }, Output::Plain(out)) => {
            let table = CodeTable::new(function, format, len);
            let look_up = if table.index_bits == 6 { look_up_fp6 } else { look_up_bytes };
            let parts = codes.chunks(BYTES_PER_PART).zip(out.chunks_mut(BYTES_PER_PART));
            share(cpu, parts, |(codes, out)| look_up(&table.entries, codes, out));
            if let Some(last) = out.last_mut() {
                *last &= table.last_mask;
            }
        }
        _ => unreachable!("the outputs have been checked"),
    }
}

fn parts<T: Pod>(bytes: &[u8]) -> Chunks<'_, T> {
    bytemuck::cast_slice(bytes).chunks(VALUES_PER_PART)
}

fn parts_mut<T: Pod>(bytes: &mut [u8]) -> ChunksMut<'_, T> {
    bytemuck::cast_slice_mut(bytes).chunks_mut(VALUES_PER_PART)
}

/// Calls `work` with each part, on the calling thread and as many of the pool's as are of use.
fn share<P>(cpu: &Cpu, parts: impl ExactSizeIterator<Item = P> + Send, work: impl Fn(P) + Sync) {
    let Some(count) = threads::count(cpu, parts.len() / MIN_PARTS_PER_THREAD) else {
        return parts.for_each(work);
    };
    let parts = Mutex::new(parts);
    let next = || parts.lock().unwrap_or_else(PoisonError::into_inner).next();
    threads::run(count, || std::iter::from_fn(next).for_each(&work));
}

fn look_up_bytes(entries: &[u8; 256], codes: &[u8], out: &mut [u8]) {
    codes.iter().zip(out).for_each(|(&byte, result)| *result = entries[usize::from(byte)]);
}

fn look_up_fp6(entries: &[u8; 256], codes: &[u8], out: &mut [u8]) {
    let four_codes = |[low, middle, high]: [u8; 3]| {
        let word = u32::from_le_bytes([low, middle, high, 0]);
        let results =
            [0, 6, 12, 18].map(|at| u32::from(entries[(word >> at & 0x3f) as usize]) << at);
        let [low, middle, high, _] = results.iter().sum::<u32>().to_le_bytes();
        [low, middle, high]
    };
    let ((whole, rest), (out_whole, out_rest)) = (codes.as_chunks(), out.as_chunks_mut());
    whole.iter().zip(out_whole).for_each(|(&bytes, results)| *results = four_codes(bytes));
    let padded = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
    out_rest.copy_from_slice(&four_codes(padded)[..rest.len()]);
}
