//! The kernels that find scales whose elements are too many for one thread block.

use crate::abi::{AmaxArgs, Constants, OCTET, ScalesArgs};
use crate::device::isa::{memory, thread};
use crate::device::partition::patch;
use crate::device::partition::window::Window;
use crate::device::stage::{load, reduce, transform};
use crate::device::unroll::SLOTS;
use crate::f32_bits::SIGN;
use crate::geometry::Geometry;

/// The amax pass.
///
/// # Safety
/// The launch must keep the contract of [`AmaxArgs`].
pub unsafe fn amax(constants: &Constants, AmaxArgs { values, plane }: AmaxArgs) {
    let (rest, places) = patch::of_thread(constants.patch, &values, OCTET as u32);
    let spans = Window::of_values(&values, constants.values, rest)
        .spans::<SLOTS>(places, constants.is_irregular);
    let geometry = Geometry { swizzled: 0, ..constants.block.in_geometry(plane.geometry) };
    let address = plane.scales + 4 * geometry.scale_index_of(rest.corner.row, rest.corner.col);
    // SAFETY: by the launch's contract; all threads are here, and the corner has a scale.
    unsafe {
        let input = transform::apply(constants, load::octets(constants.values, spans));
        // Any sign on a NaN only makes it larger.
        let largest = reduce::thread_block_max(input.amax_bits.min(!SIGN));
        if plane.global_scale == 0 {
            memory::atomic_max(address, largest, thread::thread_in_block() == 0);
        } else if thread::thread_in_block() == 0
            && let Some(largest) = of_all_if_last(address, largest)
        {
            memory::store32(plane.global_scale, [constants.scaler(0).float_scale(largest)], true);
        }
    }
}

/// The largest of all thread blocks' values, for the last to get here. Each counts itself after it has
/// raised the maximum, so the last sees them all, and none waits.
///
/// # Safety
/// One thread of each thread block must call this. If there are several, `scratch` must be the address
/// of two words that start as zeros.
unsafe fn of_all_if_last(scratch: u64, value: u32) -> Option<u32> {
    let last = thread::grid_blocks() - 1;
    if last == 0 {
        return Some(value);
    }
    // SAFETY: by the caller's promise; every access to them is atomic.
    unsafe {
        memory::atomic_max(scratch, value, true);
        (memory::fetch_add(scratch + 4, 1) == last).then(|| memory::fetch_max(scratch, 0))
    }
}

/// Makes `f32` scales, from largest magnitudes or from a caller's scales.
///
/// # Safety
/// The launch must keep the contract of [`ScalesArgs`].
pub unsafe fn make(constants: &Constants, args: ScalesArgs) {
    let (index, scaler) = (thread::thread_index(), constants.scaler(0));
    if index < args.count {
        // SAFETY: the index is in range, and is this thread's alone.
        unsafe {
            let input = if args.from == 0 {
                args.given
            } else {
                memory::load_written(args.from + 4 * index)
            };
            let scale = if args.from_amax == 0 {
                scaler.given_scale(input)
            } else {
                scaler.float_scale(input)
            };
            memory::store32(args.out + 4 * index, [scale], true);
        }
    }
}
