//! The dense and patch kernels that dequantize. In each round, lanes store consecutive vectors.

use super::codes::Runs;
use super::place::{Patch, Window};
use super::run::Run;
use super::scales::ScaleWindow;
use super::wide::Wide;
use super::{ROUNDS, WARP, decode, ptx, scales, unrolled};
use crate::internal::{DequantizeArgs, Method, Scaler, UNIT};

/// `VECTORS` is the number that 32 values fill. With no scales, this decodes a slice.
///
/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`] for a dense kernel.
pub unsafe fn dense<W: Wide, const VECTORS: usize>(args: DequantizeArgs, scaler: Scaler) {
    const { assert!(VECTORS as u32 * W::PER_VECTOR == 32) };
    let (run, lane) = (Run::of_thread(args.values.cols), ptx::lane());
    let bytes = W::PER_VECTOR * scaler.format.bits / 8;
    let runs = Runs::new(run.offset(args.plane.codes, VECTORS as u32 * bytes, bytes, 0), bytes);
    // The lanes of a block share out its rounds, and each works out one step, or two of NVFP4.
    let per_unit = if scales::lanes(&scaler) == 2 { 2 } else { 1 };
    let sharers = (VECTORS / per_unit) as u32;
    let own = lane % sharers * (WARP / sharers) + lane / sharers;

    // SAFETY: by the launch's contract. No lane leaves, and all of a warp's units exist.
    unsafe {
        let codes: [u64; VECTORS] =
            unrolled(|round| runs.load(round as u64 * u64::from(WARP), true));
        let global = scales::stored_global(&args.plane, &scaler);
        let stored: [u32; 2] = unrolled(|turn| {
            let index = run.start(per_unit as u32) + u64::from(own) + turn as u64 * u64::from(WARP);
            let index =
                if scaler.method == Method::Float { fp8_scale(&args, index as u32) } else { index };
            let address = args.plane.scales + index * scales::bytes(&scaler);
            if turn < per_unit { scales::load_or_given(&args, &scaler, address) } else { 0 }
        });
        let steps = stored.map(|scale| scaler.step(scale, global));
        let decode = |round: usize| {
            let (step, owner) = (steps[round / sharers as usize], round as u32 % sharers);
            #[cfg(mxcast_tier = "sm_90")]
            if per_unit == 2 && W::BYTES == 2 {
                let table = super::table::Table::new::<W>(step).of_lane(owner, sharers);
                return table.look_up::<W>(codes[round] as u32);
            }
            let step = f32::from_bits(ptx::from_lane(step.to_bits(), owner, sharers));
            decode::vector::<W>(&scaler, codes[round], step)
        };
        unrolled::<(), VECTORS>(|round| {
            let address = run.offset(args.values.address, VECTORS as u32 * 16, 16, round);
            ptx::store128(address, decode(round), true);
        });
    }
}

/// The number of a unit's scale. There are no more scales than units, so 32 bits hold all of it.
fn fp8_scale(args: &DequantizeArgs, unit: u32) -> u64 {
    let geometry = args.plane.geometry;
    let per_row = ((geometry.cols / UNIT) as u32).max(1);
    let (down, shifted) =
        (unit / per_row, |index: u32, shift: u32| (u64::from(index) >> shift) as u32);
    let row = shifted(down, geometry.row_shift);
    let col = shifted(unit - down * per_row, geometry.col_shift - UNIT.ilog2());
    (row * geometry.scale_cols as u32 + col).into()
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`] for a patch kernel.
pub unsafe fn patch<W: Wide>(args: DequantizeArgs, scaler: Scaler) {
    let ((corner, patch), bits) =
        (Patch::of_thread(&args.values, W::PER_VECTOR), scaler.format.bits);
    let (values, codes) =
        (Window::of_values::<W>(&args.values, corner), Window::of_codes(&args.plane, corner, bits));
    let stored = ScaleWindow::new(&scaler, &args.plane, corner);
    // SAFETY: by the launch's contract, and each access is enabled only for a vector that exists.
    unsafe {
        let loaded: [(u64, u32); ROUNDS] = unrolled(|round| {
            let place = patch.place(round as u32);
            let (exists, run) =
                (values.at(place).1 > 0, Runs::new(codes.at(place).0, W::PER_VECTOR * bits / 8));
            (run.load(0, exists), scales::load(&scaler, stored.at(&scaler, place), exists))
        });
        let global = scales::stored_global(&args.plane, &scaler);
        unrolled::<(), ROUNDS>(|round| {
            let (codes, scale) = loaded[round];
            let vector = decode::vector::<W>(&scaler, codes, scaler.step(scale, global));
            let (address, room) = values.at(patch.place(round as u32));
            ptx::store128(address, vector, room > 0);
        });
    }
}
