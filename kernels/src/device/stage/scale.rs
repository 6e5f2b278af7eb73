//! From the peaks of short blocks, by way of their scales, to what each slot is scaled with.
//!
//! Each of a lane's slots is in another block, which it shares with the same neighbours. Those lanes
//! share out the slots, so that each scale is worked out once. With four or more lanes to a block:
//!
//! ```text
//!                            lane 0     lane 1     lane 2     lane 3
//! starts with its peaks of   0 1 2 3    0 1 2 3    0 1 2 3    0 1 2 3
//! has two lanes' peaks of    0   2        1   3    0   2        1   3
//! has four lanes' peak of    0            1            2            3      and makes that scale
//! ```
//!
//! With two lanes to a block, the middle row is the last, and each lane makes two scales.

use super::reduce::{across, share_out};
use super::transform::Input;
use crate::abi::Constants;
use crate::device::isa::thread;
use crate::device::lane::operand::Operand;
use crate::device::unroll::{SLOTS, unrolled};

/// The operands of a lane's slots. `scale` is called with the number of each slot that this lane owns,
/// and the bits of its block's largest magnitude.
///
/// # Safety
/// The whole warp must call this.
pub unsafe fn of_short_blocks(
    constants: &Constants,
    input: &Input<SLOTS>,
    global: f32,
    scale: impl Fn(u32, u32) -> u32,
) -> [Operand; SLOTS] {
    let (Input { peaks: [a, b, c, d], form, .. }, lanes) = (*input, constants.block.lanes());
    let own =
        |slot: u32, peak: u32| Operand::new(constants, scale(slot, form.amax_bits(peak)), global);
    // SAFETY: by the caller's promise; all lanes take the same branches.
    unsafe {
        let mut peaks = [share_out(form, [a, b], 1), share_out(form, [c, d], 1)];
        if lanes > 2 {
            peaks[0] = across(share_out(form, peaks, 2), 4, lanes, |a, b| form.merge(a, b));
        }
        let owners = if lanes > 2 { 4 } else { 2 };
        let first = own(thread::lane() % owners, peaks[0]);
        let last = if lanes > 2 { first } else { own(2 + thread::lane() % 2, peaks[1]) };
        unrolled(|slot| {
            from_lane(constants, if slot < 2 { first } else { last }, slot as u32 % owners, owners)
        })
    }
}

/// Whether this lane owns a slot of its block in [`of_short_blocks`], and is the first that does.
pub fn is_first_owner(constants: &Constants) -> bool {
    thread::lane() % constants.block.lanes() < SLOTS as u32
}

/// # Safety
/// The whole warp must call this.
unsafe fn from_lane(constants: &Constants, operand: Operand, lane: u32, width: u32) -> Operand {
    // SAFETY: by the caller's promise.
    let fetch =
        |part: f32| f32::from_bits(unsafe { thread::from_lane(part.to_bits(), lane, width) });
    let factor = fetch(operand.factor);
    if !constants.scaler(0).divides() {
        return Operand { factor, ..operand };
    }
    Operand { factor, divisor: fetch(operand.divisor), reciprocal: fetch(operand.reciprocal) }
}
