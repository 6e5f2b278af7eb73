//! The entry points of the elementary functions. A build with the `math` feature has these alone.

use half::f16;

use super::{ROUNDS, WARP, entry, look_up, ptx, unrolled};
use crate::internal::{LookUpArgs, MathArgs};
use crate::math::{self, Function};

/// Defines an entry for each function, and so for each [`Function`].
macro_rules! unary {
    ($($name:ident)+) => {
        const _: () = assert!([$(stringify!($name)),+].len() == Function::ALL.len());
        $(entry!(math $name, |args: MathArgs| unary(args, math::$name));)+
    };
}

unary! {
    abs sqrt cbrt exp exp2 exp10 expm1 log log2 log10 log1p sin cos tan sinpi cospi tanpi
    asin acos atan sinh cosh tanh asinh acosh atanh erf
}
entry!(math sincos, |args: MathArgs| sincos(args));
entry!(math hypot, |args: MathArgs| hypot(args));
entry!(math look_up_bytes, |args: LookUpArgs| look_up::bytes(args));
entry!(math look_up_fp6, |args: LookUpArgs| look_up::fp6(args));

/// # Safety
/// The launch must keep the contract of [`MathArgs`].
unsafe fn unary(MathArgs { input, out, len, .. }: MathArgs, function: impl Fn(f32) -> f32) {
    // SAFETY: an index is in range if it is enabled, and is this thread's alone.
    unsafe {
        for_each(
            len,
            |index, enabled| ptx::load32(input + 4 * index, enabled)[0],
            |index, x| ptx::store32(out + 4 * index, [function(f32::from_bits(x)).to_bits()], true),
        );
    }
}

/// # Safety
/// As for [`unary`].
unsafe fn sincos(MathArgs { input, out, second: cosines, len }: MathArgs) {
    // SAFETY: as in `unary`.
    unsafe {
        for_each(
            len,
            |index, enabled| ptx::load32(input + 4 * index, enabled)[0],
            |index, x| {
                let (sin, cos) = math::sincos(f32::from_bits(x));
                ptx::store32(out + 4 * index, [sin.to_bits()], true);
                ptx::store32(cosines + 4 * index, [cos.to_bits()], true);
            },
        );
    }
}

/// # Safety
/// As for [`unary`].
unsafe fn hypot(MathArgs { input, out, second, len }: MathArgs) {
    // SAFETY: as in `unary`.
    unsafe {
        for_each(
            len,
            |index, enabled| [input, second].map(|from| ptx::load16(from + 2 * index, enabled)[0]),
            |index, pair| {
                let [x, y] = pair.map(|bits| f16::from_bits(bits as u16));
                ptx::store16(out + 2 * index, [math::hypot_f16(x, y).to_bits().into()], true);
            },
        );
    }
}

/// Calls `finish` with each of this thread's indices below `len`, and what `load` gave for it. In each
/// round a warp takes consecutive elements, and all loads start before any is used.
fn for_each<T: Copy + Default>(len: u64, load: impl Fn(u64, bool) -> T, finish: impl Fn(u64, T)) {
    let (warp, lane) = (u64::from(WARP), u64::from(ptx::lane()));
    let first = (ptx::thread_index() - lane) * ROUNDS as u64 + lane;
    let end = len.min(first + ROUNDS as u64 * warp);
    let mut queue: [T; ROUNDS] = unrolled(|round| {
        let index = first + round as u64 * warp;
        load(index, index < len)
    });
    // A loop keeps one copy of the function, and shifting the queue keeps that in registers.
    let mut index = first;
    while index < end {
        finish(index, queue[0]);
        queue = unrolled(|round| queue[(round + 1) % ROUNDS]);
        index += warp;
    }
}
