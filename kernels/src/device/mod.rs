//! The GPU kernels.
//!
//! A *dense* kernel has its format's width built in, and takes aligned, whole blocks. A *general*
//! kernel takes the format as an argument, and any shape and alignment.

// A module uses only its own share of the code.
#![allow(dead_code, unused_imports, unused_macros)]

mod amax;
#[cfg(mxcast_tier = "blackwell")]
mod blackwell;
mod blocks;
mod codes;
mod dequantize;
mod encode;
mod entries;
mod general;
mod group;
mod nvfp4;
mod ptx;
mod quantize;
mod rounds;
#[cfg(mxcast_tier = "sm_90")]
mod sm90;
mod stochastic;
mod wide;

/// Values that a lane quantizes at a time; four neighbouring lanes hold one MX block.
const GROUP: usize = crate::internal::GROUP as usize;
const WARP: u64 = 32;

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
