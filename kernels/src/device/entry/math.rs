//! The kernels of the elementary functions.

use half::f16;

use crate::abi::{Constants, MathArgs, WARP};
use crate::device::isa::{memory, thread};
use crate::device::unroll::{SLOTS, unrolled};
use crate::math;

/// # Safety
/// The launch must keep the contract of [`MathArgs`].
pub unsafe fn unary(MathArgs { input, out, len, .. }: MathArgs, function: impl Fn(f32) -> f32) {
    // SAFETY: an index is in range if it is enabled, and is this thread's alone.
    unsafe {
        for_each(
            len,
            |index, enabled| memory::load32(input + 4 * index, enabled)[0],
            |index, x| {
                memory::store32(out + 4 * index, [function(f32::from_bits(x)).to_bits()], true)
            },
        );
    }
}

/// # Safety
/// As for [`unary`].
pub unsafe fn sincos(_: &Constants, MathArgs { input, out, second: cosines, len }: MathArgs) {
    // SAFETY: as in `unary`.
    unsafe {
        for_each(
            len,
            |index, enabled| memory::load32(input + 4 * index, enabled)[0],
            |index, x| {
                let (sin, cos) = math::sincos(f32::from_bits(x));
                memory::store32(out + 4 * index, [sin.to_bits()], true);
                memory::store32(cosines + 4 * index, [cos.to_bits()], true);
            },
        );
    }
}

/// # Safety
/// As for [`unary`].
pub unsafe fn hypot(_: &Constants, MathArgs { input, out, second, len }: MathArgs) {
    // SAFETY: as in `unary`.
    unsafe {
        for_each(
            len,
            |index, enabled| {
                [input, second].map(|from| memory::load16(from + 2 * index, enabled)[0])
            },
            |index, pair| {
                let [x, y] = pair.map(|bits| f16::from_bits(bits as u16));
                memory::store16(out + 2 * index, [math::hypot_f16(x, y).to_bits().into()], true);
            },
        );
    }
}

/// Calls `finish` with each of this thread's indices below `len`, and what `load` gave for it. All loads
/// start before any is used. A warp takes 128 elements:
///
/// ```text
/// element   0   1   ...   31   32   ...   127
/// lane      0   1         31    0          31
/// slot      0   0          0    1           3
/// ```
fn for_each<T: Copy + Default>(len: u64, load: impl Fn(u64, bool) -> T, finish: impl Fn(u64, T)) {
    let (warp, lane) = (u64::from(WARP), u64::from(thread::lane()));
    let first = (thread::thread_index() - lane) * SLOTS as u64 + lane;
    let end = len.min(first + SLOTS as u64 * warp);
    let mut queue: [T; SLOTS] = unrolled(|slot| {
        let index = first + slot as u64 * warp;
        load(index, index < len)
    });
    // A loop keeps one copy of the function, and shifting the queue keeps that in registers.
    let mut index = first;
    while index < end {
        finish(index, queue[0]);
        queue = unrolled(|slot| queue[(slot + 1) % SLOTS]);
        index += warp;
    }
}
