//! The kernels for ragged rows and unaligned slices. A lane takes eight elements, a quad one block.

use super::group::{Group, encode_any};
use super::wide::Wide;
use super::{GROUP, ptx, unrolled};
use crate::launch::MxArgs;
use crate::scale::scale_from_carry;
use crate::{MX_BLOCK, Scale};

/// The part of the matrix that one lane converts.
struct Share {
    block: u64,
    /// The address of the first value.
    values: u64,
    /// How many of the eight values exist; the rest pad the row's last block.
    count: usize,
    /// The address of the first code byte.
    codes: u64,
}

impl Share {
    #[inline(always)]
    fn of<W: Wide>(args: &MxArgs, thread: u64) -> Self {
        let block = thread / 4;
        let blocks_per_row = args.cols.div_ceil(MX_BLOCK as u64).max(1);
        let row = block / blocks_per_row;
        let col = (thread - row * blocks_per_row * 4) * GROUP as u64;
        let count = if block < args.blocks { args.cols.saturating_sub(col) } else { 0 };
        Self {
            block,
            values: args.values + (row * args.cols + col) * W::BYTES,
            count: count.min(GROUP as u64) as usize,
            codes: args.codes + thread * u64::from(args.format.bits()),
        }
    }
}

/// # Safety
/// The launch must keep the contract of [`MxArgs`].
#[inline(always)]
pub unsafe fn quantize<W: Wide>(args: MxArgs) {
    type Values = [f32; GROUP];
    let (thread, format) = (ptx::thread_index(), args.format);
    let share = Share::of::<W>(&args, thread);
    let values: Values = unrolled(
        #[inline(always)]
        |index| {
            let exists = index < share.count;
            // SAFETY: the first `count` values exist.
            let value = unsafe { W::load(share.values + index as u64 * W::BYTES, exists) };
            if exists { value } else { 0.0 }
        },
    );

    let mut peak = values.peak();
    // SAFETY: no lane has left yet.
    unsafe {
        peak = Values::merge(peak, ptx::quad_xor::<1>(peak));
        peak = Values::merge(peak, ptx::quad_xor::<2>(peak));
    }
    if share.block >= args.blocks {
        return;
    }

    let scale = scale_from_carry(format, args.carry, Values::amax_bits(peak));
    let codes =
        if scale.is_nan() { 0 } else { encode_any(values, format, scale.recip().finite_value()) };
    // SAFETY: the block is in range.
    unsafe {
        ptx::store8(args.scales + share.block, [scale.to_bits().into()], thread.is_multiple_of(4))
    };
    unrolled::<(), GROUP>(
        #[inline(always)]
        |byte| {
            let exists = byte < format.bits() as usize;
            // SAFETY: the block is in range, and its codes are padded.
            unsafe {
                ptx::store8(share.codes + byte as u64, [(codes >> (8 * byte)) as u32], exists)
            };
        },
    );
}

/// # Safety
/// The launch must keep the contract of [`MxArgs`].
#[inline(always)]
pub unsafe fn dequantize<W: Wide>(args: MxArgs) {
    let format = args.format;
    let share = Share::of::<W>(&args, ptx::thread_index());
    if share.count == 0 {
        return;
    }

    // SAFETY: the block is in range.
    let scale = Scale::from_bits(unsafe { ptx::load8(args.scales + share.block, true) }[0] as u8);
    let mut codes = 0;
    unrolled::<(), GROUP>(
        #[inline(always)]
        |byte| {
            let exists = byte < format.bits() as usize;
            // SAFETY: the block is in range, and its codes are padded.
            let [loaded] = unsafe { ptx::load8(share.codes + byte as u64, exists) };
            codes |= u64::from(loaded) << (8 * byte);
        },
    );
    unrolled::<(), GROUP>(
        #[inline(always)]
        |index| {
            let bits =
                format.decode_to_bits((codes >> (format.bits() * index as u32)) as u32, scale);
            // SAFETY: the first `count` values exist.
            unsafe { W::store(share.values + index as u64 * W::BYTES, bits, index < share.count) };
        },
    );
}
