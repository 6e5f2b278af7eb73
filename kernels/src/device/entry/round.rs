//! The kernel that prepares a product: it sorts the routes, and rounds x to int8. Four neighbouring lanes
//! hold a group of x, an octet each.

use crate::abi::{Constants, PASS, ROUND_THREADS, RoundArgs, Rounded, WARP};
use crate::device::isa::arithmetic::permute;
use crate::device::isa::{memory, thread};
use crate::device::partition::window::{Corner, Spans};
use crate::device::stage::{load, sort};
use crate::device::unroll::{OCTET, unrolled};
use crate::f32_bits::{EXPONENT, NAN, SIGN};
use crate::product::{GROUP, INTEGER_ROUNDER, LARGEST_INTEGER};

const GROUP_LANES: u32 = (GROUP / OCTET) as u32;

/// # Safety
/// The launch must keep the contract of [`RoundArgs`].
pub unsafe fn x(constants: &Constants, RoundArgs { values, rounded, sorting }: RoundArgs) {
    let Some(block) =
        thread::block_index().checked_sub(sorting.warps.div_ceil(ROUND_THREADS / WARP))
    else {
        let warp = (thread::thread_index() / u64::from(WARP)) as u32;
        if warp < sorting.warps {
            // SAFETY: a warp's lanes all have its number.
            unsafe { sort::by_warp(&sorting, warp) };
        }
        return;
    };
    let (row, pass) = (block / rounded.passes.max(1), block % rounded.passes.max(1));
    let col = u64::from(pass) * PASS + u64::from(thread::thread_in_block() * OCTET as u32);
    let (corner, address) = (Corner { row: row.into(), col }, rounded.row(row));
    // SAFETY: the span has only values that exist, every lane shuffles, and each has its own two words.
    unsafe {
        let [octet] =
            load::octets(constants.values, Spans::Any([corner.span(&values, constants.values)]));
        let octet = octet.widen();
        // Magnitudes order as their bits do, with NaN above Inf whatever its sign.
        let magnitudes = octet.map(|value| value.to_bits() & !SIGN);
        let mut amax = magnitudes.into_iter().fold(0, u32::max);
        amax = amax.max(thread::lane_xor(amax, 1, GROUP_LANES));
        amax = amax.max(thread::lane_xor(amax, 2, GROUP_LANES));

        let has_integers = (1..EXPONENT).contains(&amax);
        let divisor = if has_integers { f32::from_bits(amax) } else { 1.0 };
        let bytes =
            octet.map(|value| (value / divisor * LARGEST_INTEGER + INTEGER_ROUNDER).to_bits());
        let (group, first_word) =
            ((corner.col / GROUP as u64) as u32, thread::lane() % GROUP_LANES * 2);
        unrolled::<(), 2>(|word| {
            let two =
                |first: usize| permute(bytes[4 * word + first], bytes[4 * word + first + 1], 0x40);
            let four = if has_integers { permute(two(0), two(2), 0x5410) } else { 0 };
            memory::store32(
                address + Rounded::word(constants.batch, group, first_word + word as u32),
                [four],
                true,
            );
        });
        let amax = if amax < EXPONENT { amax } else { NAN };
        memory::store32(address + Rounded::amax(group), [amax], first_word == 0);
    }
}
