//! The GPU kernels.
//!
//! A *dense* kernel takes one aligned run of whole blocks. *Tile* and *patch* kernels take
//! rectangles of a matrix. All three have their format's class built in, and give a lane four
//! *rounds* of work whose loads start together. A *general* kernel takes any request.

// A module uses only its own share of the code.
#![allow(dead_code, unused_imports, unused_macros)]

mod amax;
#[cfg(mxcast_tier = "blackwell")]
mod blackwell;
mod blocks;
mod codes;
mod decode;
mod dequantize;
mod encode;
#[cfg(not(feature = "math"))]
mod entries;
mod general;
mod group;
#[cfg(feature = "math")]
mod look_up;
#[cfg(feature = "math")]
mod math;
mod operand;
mod place;
mod ptx;
mod quantize;
mod reduce;
mod run;
mod scales;
#[cfg(mxcast_tier = "sm_90")]
pub mod sm90;
mod stochastic;
#[cfg(mxcast_tier = "sm_90")]
mod table;
mod tiles;
mod wide;

pub use ptx::{sqrt_f32, sqrt_f64};

/// Values that a lane quantizes in a round; four neighbouring lanes, a *quad*, hold one MX block.
const GROUP: usize = crate::internal::GROUP as usize;
const ROUNDS: usize = crate::internal::ROUNDS as usize;
const WARP: u32 = crate::internal::WARP;

/// `core::array::from_fn`, but certain to be unrolled: an array that is indexed at run time goes
/// to local memory.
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

/// Defines the kernel `FAMILY_KIND`.
macro_rules! entry {
    ($family:ident $kind:ident, |$args:ident: $type:ty| $body:expr) => {
        const _: () = {
            /// # Safety
            /// The launch must keep the contract of its argument's type.
            #[unsafe(export_name = concat!(stringify!($family), "_", stringify!($kind)))]
            pub unsafe extern "ptx-kernel" fn entry($args: $type) {
                // SAFETY: the body asks for the same contract.
                unsafe { $body }
            }
        };
    };
}
use entry;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { core::arch::nvptx::trap() }
}
