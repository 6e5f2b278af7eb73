//! The dense NVFP4 kernels. They share out work as the MX ones do, but a pair of lanes holds a block.

use super::codes::Runs;
use super::general::global_scale;
use super::group::Group;
use super::rounds::{ROUNDS, Share};
use super::wide::{Wide, decode_one};
use super::{WARP, ptx, unrolled};
use crate::f32_bits::NAN;
use crate::internal::{DequantizeArgs, Method, QuantizeArgs, Scaler};
use crate::spec::Spec;
use crate::{Format, MX_BLOCK};

const FP4: Spec = Format::E2m1.spec();
const BLOCK: u64 = 16;

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn quantize<W: Wide>(args: QuantizeArgs, method: Method) {
    let (scaler, plane) = (Scaler { format: FP4, method, ..args.scaler }, args.by_rows);
    let share = Share::new(args.values.cols / MX_BLOCK as u64);
    // SAFETY: by the launch's contract.
    let (groups, global) = unsafe { (share.load::<W>(args.values.address), global_scale(&plane)) };

    // Of each two rounds, a pair's even lane chooses the first's scale and its odd lane the second's.
    let is_odd = share.lane % 2 == 1;
    let in_turn = |even: u32, odd: u32| if is_odd { (odd, even) } else { (even, odd) };
    let operands: [(u32, u32); ROUNDS / 2] = unrolled(
        #[inline(always)]
        |half| {
            let (kept, sent) = in_turn(groups[2 * half].peak(), groups[2 * half + 1].peak());
            let round = 2 * half as u32 + u32::from(is_odd);
            // SAFETY: no lane has left, and the store is enabled only for a block in range.
            unsafe {
                let amax = W::Group::amax_bits(W::Group::merge(kept, ptx::lane_xor::<1>(sent)));
                let scale = scaler.default_scale(amax, global);
                ptx::store8(
                    plane.scales + share.group_in(round as usize) / 2,
                    [scale],
                    share.block_in(round) < share.blocks,
                );
                let operand = scaler.operand(scale, global).to_bits();
                in_turn(operand, ptx::lane_xor::<1>(operand))
            }
        },
    );

    let encode = |round: usize| {
        let (first, second) = operands[round / 2];
        let operand = f32::from_bits(if round.is_multiple_of(2) { first } else { second });
        let codes = super::blocks::scaled(&scaler, groups[round].widen(), operand).encode(FP4, 1.0);
        core::hint::select_unpredictable(operand.is_nan(), 0, codes)
    };
    // SAFETY: all lanes are here, and the rest is the launch's contract.
    unsafe { share.store(plane.codes, FP4, encode) };
}

/// `VECTORS` is the number of 16-byte vectors that 32 values fill.
///
/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`] for a dense kernel.
#[inline(always)]
pub unsafe fn dequantize<W: Wide, const VECTORS: usize>(args: DequantizeArgs, method: Method) {
    let (scaler, plane, per_vector) =
        (Scaler { format: FP4, method, ..args.scaler }, args.plane, 16 / W::BYTES);
    let Share { lane, first_block, blocks } = Share::new(args.values.cols / MX_BLOCK as u64);
    let first_vector = first_block * VECTORS as u64 + u64::from(lane);
    let in_range = |round: usize| lane + round as u32 * (WARP as u32) < blocks * VECTORS as u32;
    let (runs, scales) = (
        Runs::new(plane.codes, first_vector, per_vector, FP4),
        plane.scales + first_vector * per_vector / BLOCK,
    );

    // SAFETY: by the launch's contract, and each access is enabled only for a vector in range.
    unsafe {
        let global = global_scale(&plane);
        let loaded: [(u64, u32); VECTORS] = unrolled(
            #[inline(always)]
            |round| {
                let (later, enabled) = (round as u64 * WARP, in_range(round));
                (
                    runs.load(later, enabled),
                    ptx::load8(scales + later * per_vector / BLOCK, enabled)[0],
                )
            },
        );
        unrolled::<(), VECTORS>(
            #[inline(always)]
            |round| {
                let (codes, step) = (loaded[round].0, scaler.step(loaded[round].1, global));
                let value = |index: usize| decode_one(FP4, codes, index, step);
                let vector = if step.is_finite() {
                    W::narrow_vector(value)
                } else {
                    core::hint::cold_path();
                    let narrowed = |index: usize| {
                        W::narrow_bits(if value(index).is_nan() {
                            NAN
                        } else {
                            value(index).to_bits()
                        })
                    };
                    unrolled(
                        #[inline(always)]
                        |word| {
                            if W::BYTES == 4 {
                                narrowed(word)
                            } else {
                                narrowed(2 * word) | narrowed(2 * word + 1) << 16
                            }
                        },
                    )
                };
                ptx::store128(
                    args.values.address + (first_vector + round as u64 * WARP) * 16,
                    vector,
                    in_range(round),
                );
            },
        );
    }
}
