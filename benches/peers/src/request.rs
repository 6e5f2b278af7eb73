//! What Python asks for, and its parsed form.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use anyhow::{Result, bail};
use mxcast::{Codec, FloatType, Layout, Quantized, Recipe, Storage};

/// Host or device memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffer {
    pub address: u64,
    pub bytes: usize,
}

impl Buffer {
    /// # Safety
    /// It must be aligned host memory that nothing writes during `'a`.
    pub unsafe fn on_host<'a, T>(self) -> &'a [T] {
        let start = ptr::with_exposed_provenance(self.address as usize);
        if self.bytes == 0 {
            &[]
        } else {
            // SAFETY: by the caller's promise. Only an empty buffer's address may be null.
            unsafe { slice::from_raw_parts(start, self.bytes / size_of::<T>()) }
        }
    }

    /// # Safety
    /// It must be aligned host memory that nothing else uses during `'a`.
    pub unsafe fn on_host_mut<'a, T>(self) -> &'a mut [T] {
        let start = ptr::with_exposed_provenance_mut(self.address as usize);
        if self.bytes == 0 {
            &mut []
        } else {
            // SAFETY: by the caller's promise. Only an empty buffer's address may be null.
            unsafe { slice::from_raw_parts_mut(start, self.bytes / size_of::<T>()) }
        }
    }
}

/// Those that an operation does not use are empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Buffers {
    pub values: Buffer,
    pub codes: Buffer,
    pub scales: Buffer,
    pub global_scale: Buffer,
    /// A product's y. Its `values` are x.
    pub product: Buffer,
}

impl Buffers {
    pub fn quantized<B: Storage>(
        &self,
        layout: Layout,
        borrow: impl Fn(Buffer) -> B,
    ) -> mxcast::Result<Quantized<B>> {
        let (codes, scales) = (borrow(self.codes), borrow(self.scales));
        if layout.scheme().has_global_scale() {
            Quantized::from_nvfp4_parts(layout, codes, scales, borrow(self.global_scale))
        } else {
            Quantized::from_parts(layout, codes, scales)
        }
    }
}

/// Laid out as `_Request` in `bridge.py`.
#[repr(C)]
pub struct Request {
    operation: *const c_char,
    /// A scheme, or for a cast a format.
    format: *const c_char,
    dtype: *const c_char,
    rows: usize,
    cols: usize,
    /// Zero for none.
    given_scale: f32,
    buffers: Buffers,
}

pub enum Operation {
    Quantize(Recipe, Layout),
    Dequantize(Layout),
    /// The weights' layout.
    Matmul(Layout),
    Encode(Codec),
    Decode(Codec),
}

pub struct Job {
    pub operation: Operation,
    pub buffers: Buffers,
    pub dtype: FloatType,
}

impl Request {
    /// # Safety
    /// The names must be C strings that live as long as the request.
    pub unsafe fn parse(&self) -> Result<Job> {
        // SAFETY: by the caller's promise.
        let text = |name| unsafe { CStr::from_ptr(name) }.to_str();
        let format = text(self.format)?;
        let operation = match text(self.operation)? {
            "quantize" => {
                let mut recipe = Recipe::new(format.parse()?);
                if self.given_scale != 0.0 {
                    recipe = recipe.global_scale(self.given_scale);
                }
                Operation::Quantize(recipe, recipe.layout(self.rows, self.cols)?)
            }
            "dequantize" => {
                Operation::Dequantize(Layout::new(format.parse()?, self.rows, self.cols)?)
            }
            "matmul" => Operation::Matmul(Layout::new(format.parse()?, self.rows, self.cols)?),
            "encode" => Operation::Encode(Codec::new(format.parse()?)),
            "decode" => Operation::Decode(Codec::new(format.parse()?)),
            other => bail!("unknown operation {other}"),
        };
        Ok(Job { operation, buffers: self.buffers, dtype: text(self.dtype)?.parse()? })
    }
}
