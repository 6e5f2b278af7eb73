//! The kernels for any format, shape and alignment. A lane takes eight elements, a quad one block.

use super::group::{Group, pack};
use super::wide::{Wide, load_any, store_any};
use super::{GROUP, codes, ptx, stochastic, unrolled};
use crate::internal::{BlockArgs, EncodeArgs};
use crate::scale::scale_from_carry;
use crate::{Format, MX_BLOCK, Scale};

const TF32_PADDING: u32 = Format::Tf32.storage_bits() - Format::Tf32.bits();

/// The part of a matrix that one lane converts.
struct Share {
    block: u64,
    /// The index of the first value.
    first: u64,
    /// How many of the eight values exist; the rest pad the row's last block.
    count: u32,
    /// The address of the first code byte.
    codes: u64,
}

impl Share {
    #[inline(always)]
    fn of(args: &BlockArgs, thread: u64) -> Self {
        let block = thread / 4;
        let blocks_per_row = args.cols.div_ceil(MX_BLOCK as u64).max(1);
        let row = block / blocks_per_row;
        let col = (thread - row * blocks_per_row * 4) * GROUP as u64;
        Self {
            block,
            first: row * args.cols + col,
            count: if block < args.blocks { count_from(col, args.cols) } else { 0 },
            codes: args.codes + thread * u64::from(args.format.bits),
        }
    }
}

/// How many of eight values from `first` lie before `end`.
#[inline(always)]
fn count_from(first: u64, end: u64) -> u32 {
    end.saturating_sub(first).min(GROUP as u64) as u32
}

/// # Safety
/// The launch must keep the contract of [`BlockArgs`].
#[inline(always)]
pub unsafe fn quantize<W: Wide, const STOCHASTIC: bool>(args: BlockArgs) {
    type Values = [f32; GROUP];
    let (thread, format) = (ptx::thread_index(), args.format);
    let share = Share::of(&args, thread);
    // SAFETY: the first `count` values exist.
    let values = unsafe { load_any::<W>(args.values + share.first * W::BYTES, share.count) };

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
    let (factor, words) =
        (scale.recip().finite_value(), stochastic::any_words(args.seed, share.first));
    let packed = pack(
        format,
        #[inline(always)]
        |index| {
            let scaled = values[index] * factor;
            if STOCHASTIC {
                stochastic::round(format, scaled, format.max(), words[index])
            } else {
                format.round(scaled, format.max())
            }
        },
    );
    // SAFETY: the block is in range, and its codes are padded.
    unsafe {
        ptx::store8(args.scales + share.block, [scale.to_bits().into()], thread.is_multiple_of(4));
        codes::store_bytes(share.codes, if scale.is_nan() { 0 } else { packed }, format.bits);
    }
}

/// # Safety
/// The launch must keep the contract of [`BlockArgs`], with a format of at most eight bits.
#[inline(always)]
pub unsafe fn dequantize<W: Wide>(args: BlockArgs) {
    let (format, share) = (args.format, Share::of(&args, ptx::thread_index()));
    if share.count == 0 {
        return;
    }
    // SAFETY: the block is in range, and the first `count` values and their codes exist.
    unsafe {
        let scale = Scale::from_bits(codes::load_scale(&args, share.block, true) as u8);
        let packed = codes::load_bytes(share.codes, (share.count * format.bits).div_ceil(8));
        let values = unrolled(
            #[inline(always)]
            |index| format.decode((packed >> (format.bits * index as u32)) as u32, scale),
        );
        store_any::<W>(args.values + share.first * W::BYTES, values, share.count);
    }
}

/// # Safety
/// The launch must keep the contract of [`BlockArgs`], with one row of tf32 and no scales.
#[inline(always)]
pub unsafe fn decode_tf32<W: Wide>(args: BlockArgs) {
    let first = ptx::thread_index() * GROUP as u64;
    let (count, scale) = (count_from(first, args.cols), Scale::from_bits(args.scale as u8));
    // SAFETY: the first `count` values and their codes exist.
    unsafe {
        let stored = codes::load_words(args.codes + 4 * first, count);
        let values = unrolled(
            #[inline(always)]
            |index| Format::Tf32.spec().decode(stored[index] >> TF32_PADDING, scale),
        );
        store_any::<W>(args.values + first * W::BYTES, values, count);
    }
}

/// # Safety
/// The launch must keep the contract of [`EncodeArgs`].
#[inline(always)]
pub unsafe fn encode<W: Wide>(args: EncodeArgs) {
    let (thread, encoder) = (ptx::thread_index(), args.encoder);
    let (first, format) = (thread * GROUP as u64, encoder.spec);
    let count = count_from(first, args.len);
    // SAFETY: the first `count` values exist.
    let values = unsafe { load_any::<W>(args.values + first * W::BYTES, count) };
    let words = encoder.stream().map_or(
        [0; GROUP],
        #[inline(always)]
        |seed| stochastic::any_words(seed, first),
    );
    let encoded: [u32; GROUP] = unrolled(
        #[inline(always)]
        |index| encoder.encode(values[index].to_bits(), words[index]),
    );
    // SAFETY: there is room for the codes of the first `count` values.
    unsafe {
        if format.bits > 8 {
            codes::store_words(
                args.codes + 4 * first,
                unrolled(|index| encoded[index] << TF32_PADDING),
                count,
            );
        } else {
            let packed =
                pack(format, |index| if (index as u32) < count { encoded[index] } else { 0 });
            codes::store_bytes(
                args.codes + thread * u64::from(format.bits),
                packed,
                (count * format.bits).div_ceil(8),
            );
        }
    }
}
