//! Exchanges among the lanes of a warp.

use core::arch::asm;

use crate::abi::WARP;
use crate::device::unroll::unrolled;

/// Defines an exchange among aligned sets of `width` lanes, a power of two.
macro_rules! shuffle {
    ($(#[$meta:meta])* $name:ident, $mode:literal) => {
        $(#[$meta])*
        ///
        /// # Safety
        /// All 32 lanes of the warp must make the same call.
        #[inline(always)]
        pub unsafe fn $name(value: u32, lane: u32, width: u32) -> u32 {
            let result;
            // SAFETY: every lane that the mask names takes part, by the caller's promise.
            unsafe {
                asm!(
                    concat!("shfl.sync.", $mode, ".b32 {}, {}, {}, {}, 0xffffffff;"),
                    out(reg32) result, in(reg32) value, in(reg32) lane, in(reg32) (WARP - width) << 8 | 0x1f,
                    options(nostack),
                )
            };
            result
        }
    };
}

shuffle! {
    /// The value of the lane whose number is this one's xor `lane`.
    lane_xor, "bfly"
}
shuffle! {
    /// The value of the set's lane number `lane`.
    from_lane, "idx"
}
shuffle! {
    /// The value of the lane that is `lane` above, or this one's own past the end of the set.
    lane_above, "down"
}

/// A bit for each lane whose condition holds.
///
/// # Safety
/// All 32 lanes of the warp must make the same call.
#[cfg(mxcast_ptx)]
pub unsafe fn ballot(condition: bool) -> u32 {
    let lanes;
    // SAFETY: every lane that the mask names takes part, by the caller's promise.
    unsafe {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0;",
            "vote.sync.ballot.b32 {}, p, 0xffffffff; }}",
            in(reg32) u32::from(condition), out(reg32) lanes, options(nostack),
        )
    };
    lanes
}

/// Combines a value across each aligned set of `lanes`, nearest first. Each gets the result. Sets
/// of `done` lanes must agree already.
///
/// # Safety
/// The whole warp must call this.
#[inline(always)]
pub unsafe fn across(
    mut value: u32,
    done: u32,
    lanes: u32,
    combine: impl Fn(u32, u32) -> u32,
) -> u32 {
    unrolled::<(), 5>(|step| {
        if (done..lanes).contains(&(1 << step)) {
            // SAFETY: by the caller's promise.
            value = combine(value, unsafe { lane_xor(value, 1 << step, WARP) });
        }
    });
    value
}
