//! mxcast on one thread of the CPU.

use std::num::NonZeroUsize;
use std::{ptr, slice};

use anyhow::{Context, Result};
use mxcast::cpu::{Cpu, SimdLevel};
use mxcast::{Linear, Matrix, Value};

use crate::request::{Buffer, Job, Operation};
use crate::{Backend, Call};

/// An empty name gives the best level.
pub fn open(level: &str) -> Result<Cpu> {
    let plain = |level: SimdLevel| level.to_string().to_lowercase().replace(['-', '.'], "");
    let found = SimdLevel::available().find(|&known| level.is_empty() || plain(known) == level);
    let found = found.with_context(|| {
        let levels: Vec<_> = SimdLevel::available().map(plain).collect();
        format!("this CPU has {}, not {level}", levels.join(", "))
    })?;
    Ok(Cpu::new().threads(NonZeroUsize::MIN).simd(found)?)
}

/// # Safety
/// The buffer must be aligned host memory that nothing writes during `'a`.
pub unsafe fn read<'a, T>(Buffer { address, bytes }: Buffer) -> &'a [T] {
    let start = ptr::with_exposed_provenance(address as usize);
    // SAFETY: by the caller's promise. An empty buffer's address may be null.
    if bytes == 0 { &[] } else { unsafe { slice::from_raw_parts(start, bytes / size_of::<T>()) } }
}

/// # Safety
/// The buffer must be aligned host memory that nothing else uses during `'a`.
pub unsafe fn write<'a, T>(Buffer { address, bytes }: Buffer) -> &'a mut [T] {
    if bytes == 0 {
        return &mut [];
    }
    let start = ptr::with_exposed_provenance_mut(address as usize);
    // SAFETY: by the caller's promise.
    unsafe { slice::from_raw_parts_mut(start, bytes / size_of::<T>()) }
}

impl Backend for Cpu {
    fn description(&self) -> String {
        self.simd_level().to_string()
    }

    unsafe fn prepare<T: Value>(&self, Job { operation, buffers }: Job) -> Result<Call> {
        let (cpu, values, codes) = (*self, buffers.values, buffers.codes);
        // SAFETY: by the caller's promise, and no borrow outlasts one run.
        Ok(Box::new(move || unsafe {
            match &operation {
                Operation::Quantize(recipe, layout) => cpu.quantize_into(
                    recipe,
                    Matrix::new(read::<T>(values), layout.rows(), layout.cols())?,
                    &mut buffers.quantized(*layout, |buffer| write::<u8>(buffer))?,
                ),
                Operation::Dequantize(layout) => cpu.dequantize_into(
                    &buffers.quantized(*layout, |buffer| read::<u8>(buffer))?,
                    write::<T>(values),
                ),
                Operation::Matmul(layout) => cpu.matmul_into(
                    Matrix::new(read::<T>(values), values.rows::<T>(layout), layout.cols())?,
                    Linear::new(&buffers.quantized(*layout, |buffer| read::<u8>(buffer))?),
                    write::<T>(buffers.product),
                ),
                Operation::Encode(codec) => cpu.encode_into(codec, read::<T>(values), write(codes)),
                Operation::Decode(codec) => cpu.decode_into(codec, read(codes), write::<T>(values)),
            }
        }))
    }
}
