//! The kernels that find scales whose elements are too many for one warp.

use super::blocks::across;
use super::general::Place;
use super::wide::Wide;
use super::{WARP, ptx};
use crate::f32_bits::SIGN;
use crate::internal::{AmaxArgs, Geometry, ScalesArgs};

/// Sixteen lanes hold 128 elements of a row, which always share a scale.
const LANES: u32 = 16;

/// # Safety
/// The launch must keep the contract of [`AmaxArgs`].
#[inline(always)]
pub unsafe fn amax<W: Wide>(args: AmaxArgs) {
    let AmaxArgs { values, plane, ignore_from } = args;
    let has_one_scale = plane.geometry.row_shift == Geometry::ALL;
    let (end, mut thread, mut largest) = (values.rows * values.per_row, ptx::thread_index(), 0);
    // The bound is the warp's, so that its lanes leave together.
    while thread - thread % WARP < end {
        let place = Place::of(thread, &values);
        // SAFETY: by the launch's contract.
        for value in unsafe { place.load::<W>(&values) } {
            // Any sign that masking leaves on a NaN only makes it larger.
            let magnitude = (value.to_bits() & !SIGN).min(!SIGN);
            largest = largest.max(if magnitude < ignore_from { magnitude } else { 0 });
        }
        thread += ptx::grid_threads();
        // With one scale, a warp keeps its maximum to the end, so that few atomics contend.
        if !has_one_scale || thread - thread % WARP >= end {
            // SAFETY: all lanes are here. A magnitude above zero comes from an element, which has a scale.
            unsafe {
                let merged = across::<LANES>(largest, u32::max);
                let address =
                    plane.scales + 4 * plane.geometry.scale_index_of(place.row, place.col);
                ptx::atomic_max(address, merged, merged > 0 && thread.is_multiple_of(LANES.into()));
            }
            largest = 0;
        }
    }
}

/// # Safety
/// The launch must keep the contract of [`ScalesArgs`].
#[inline(always)]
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
