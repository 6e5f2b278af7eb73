//! The GPU entry points. Each build selects one PTX module and one tier by `cfg`.
//!
//! A *dense* kernel is specialized to one format, and takes aligned rows of whole blocks. A
//! *general* kernel takes the format as an argument, and any shape and alignment.

// A module uses only its own share of the code.
#![allow(dead_code, unused_imports, unused_macros)]

mod codes;
mod dequantize;
mod general;
mod group;
mod ptx;
mod quantize;
#[cfg(mxcast_tier = "sm_90")]
mod sm90;
mod wide;

use crate::Format;
use crate::launch::MxArgs;
use wide::{Bf16, F16, F32};

/// Values that a lane quantizes at a time; four neighbouring lanes hold one MX block.
const GROUP: usize = 8;
const WARP: u64 = 32;

macro_rules! entry {
    ($name:ident, |$args:ident| $body:expr) => {
        /// # Safety
        /// The launch must keep the contract of [`MxArgs`].
        #[unsafe(no_mangle)]
        pub unsafe extern "ptx-kernel" fn $name($args: MxArgs) {
            // SAFETY: the body asks for the same contract.
            unsafe { $body }
        }
    };
}

macro_rules! dense_entries {
    ($kernel:expr) => {
        entry!(mxfp8_e4m3, |args| $kernel(args, Format::E4M3));
        entry!(mxfp8_e5m2, |args| $kernel(args, Format::E5M2));
        entry!(mxfp6_e2m3, |args| $kernel(args, Format::E2M3));
        entry!(mxfp6_e3m2, |args| $kernel(args, Format::E3M2));
        entry!(mxfp4, |args| $kernel(args, Format::E2M1));
        entry!(mxint8, |args| $kernel(args, Format::MXINT8));
    };
}

#[cfg(mxcast_ptx = "quantize_f32")]
dense_entries!(quantize::dense::<F32>);
#[cfg(mxcast_ptx = "quantize_f16")]
dense_entries!(quantize::dense::<F16>);
#[cfg(mxcast_ptx = "quantize_bf16")]
dense_entries!(quantize::dense::<Bf16>);
#[cfg(mxcast_ptx = "dequantize_f32")]
dense_entries!(dequantize::dense::<F32, 8>);
#[cfg(mxcast_ptx = "dequantize_f16")]
dense_entries!(dequantize::dense::<F16, 4>);
#[cfg(mxcast_ptx = "dequantize_bf16")]
dense_entries!(dequantize::dense::<Bf16, 4>);

#[cfg(mxcast_ptx = "general")]
mod general_entries {
    use super::*;

    entry!(quantize_f32, |args| general::quantize::<F32>(args));
    entry!(quantize_f16, |args| general::quantize::<F16>(args));
    entry!(quantize_bf16, |args| general::quantize::<Bf16>(args));
    entry!(dequantize_f32, |args| general::dequantize::<F32>(args));
    entry!(dequantize_f16, |args| general::dequantize::<F16>(args));
    entry!(dequantize_bf16, |args| general::dequantize::<Bf16>(args));
}

/// `core::array::from_fn`, but certain to be inlined and unrolled: an array that is indexed at run
/// time, or passed to a call, goes to local memory.
#[inline(always)]
fn unrolled<T: Copy + Default, const N: usize>(mut element: impl FnMut(usize) -> T) -> [T; N] {
    const { assert!(N <= 8) };
    let mut array = [T::default(); N];
    macro_rules! fill {
        ($($index:literal)*) => {$(
            if let Some(slot) = array.get_mut($index) {
                *slot = element($index);
            }
        )*};
    }
    fill!(0 1 2 3 4 5 6 7);
    array
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { core::arch::nvptx::trap() }
}
