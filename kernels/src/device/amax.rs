//! The kernels that find scales whose elements are too many for one thread block.

use super::group::Group;
use super::place::{Patch, Window};
use super::wide::Wide;
use super::{GROUP, ROUNDS, ptx, reduce, unrolled};
use crate::f32_bits::SIGN;
use crate::internal::{AmaxArgs, ScalesArgs};

/// # Safety
/// The launch must keep the contract of [`AmaxArgs`].
pub unsafe fn amax<W: Wide>(args: AmaxArgs) {
    let AmaxArgs { values, plane, ignore_from } = args;
    let (corner, patch) = Patch::of_thread(&values, GROUP as u32);
    // SAFETY: by the launch's contract.
    let groups = unsafe { patch.load::<W>(Window::of_values::<W>(&values, corner)) }.map(W::group);
    // Any sign that masking leaves on a NaN only makes it larger.
    let mut largest = reduce::amax_bits(&groups).min(!SIGN);
    if largest >= ignore_from {
        core::hint::cold_path();
        largest = 0;
        unrolled::<(), ROUNDS>(|round| {
            for value in groups[round].widen() {
                let magnitude = value.to_bits() & !SIGN;
                largest = largest.max(if magnitude < ignore_from { magnitude } else { 0 });
            }
        });
    }
    let address = plane.scales + 4 * plane.geometry.scale_index_of(corner.row, corner.col);
    // SAFETY: all threads are here, and the corner has a scale.
    unsafe { ptx::atomic_max(address, reduce::block_max(largest), ptx::thread_in_block() == 0) };
}

/// # Safety
/// The launch must keep the contract of [`ScalesArgs`].
pub unsafe fn scales(args: ScalesArgs) {
    let index = ptx::thread_index();
    if index < args.count {
        // SAFETY: the index is in range, and is this thread's alone.
        unsafe {
            let input =
                if args.from == 0 { args.given } else { ptx::load_written(args.from + 4 * index) };
            let scale = if args.from_amax == 0 {
                args.scaler.given_scale(input)
            } else {
                args.scaler.float_scale(input)
            };
            ptx::store32(args.out + 4 * index, [scale], true);
        }
    }
}
