//! The dense and patch kernels that quantize.

use super::operand::Operand;
use super::place::{Patch, Window};
use super::run::Run;
use super::scales::ScaleWindow;
use super::stochastic::{self, Halves};
use super::wide::Wide;
use super::{GROUP, ROUNDS, WARP, codes, group::Group, ptx, reduce, scales, unrolled};
use crate::internal::{Method, QuantizeArgs, Scaler};

/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a dense kernel.
pub unsafe fn dense<W: Wide, const STOCHASTIC: bool>(args: QuantizeArgs, scaler: Scaler) {
    let (run, plane, lanes) =
        (Run::of_thread(args.values.cols), args.by_rows, scales::lanes(&scaler));
    // SAFETY: by the launch's contract. No lane leaves, and all of a warp's blocks exist.
    unsafe {
        let (groups, global) = (run.load::<W>(args.values.address), scales::global(&args, &scaler));
        let operands = Operand::of_rounds(&scaler, &groups, global, |round, amax_bits| {
            if scaler.method == Method::Float && !plane.geometry.has_short_blocks() {
                return global.to_bits();
            }
            let scale = scaler.default_scale(amax_bits, global);
            let first = if lanes > 4 { run.start(1) / 4 } else { run.start(4 / lanes) };
            let index = first + u64::from((round * WARP + ptx::lane()) / lanes);
            let address = plane.scales + index * scales::bytes(&scaler);
            scales::store(&scaler, address, scale, ptx::lane() % lanes < ROUNDS as u32);
            scale
        });
        unrolled::<(), ROUNDS>(|round| {
            let halves = STOCHASTIC
                .then_some(stochastic::aligned_halves(args.seed, run.group_in(0, 1, round)));
            let packed = operands[round].encode(&scaler, groups[round], halves);
            let address = run.group_in(plane.codes, scaler.format.bits, round);
            codes::store_group(address, scaler.format, packed, true);
        });
    }
}

/// A thread block holds all the elements of one FP8 scale, so it reads them only once.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`] for a patch kernel.
pub unsafe fn patch<W: Wide, const STOCHASTIC: bool>(args: QuantizeArgs, scaler: Scaler) {
    let ((corner, patch), plane) = (Patch::of_thread(&args.values, GROUP as u32), args.by_rows);
    // SAFETY: by the launch's contract; no thread leaves, and the corner has a scale.
    unsafe {
        let groups = patch.load::<W>(Window::of_values::<W>(&args.values, corner)).map(W::group);
        let scale = scaler.float_scale(reduce::block_max(reduce::amax_bits(&groups)));
        let address = ScaleWindow::new(&scaler, &plane, corner).address;
        scales::store(&scaler, address, scale, ptx::thread_in_block() == 0);
        let mut operand = Operand::new(&scaler, scale, 0.0);
        operand.may_be_given = false;
        store_rounds(
            &scaler,
            Window::of_codes(&plane, corner, scaler.format.bits),
            patch,
            &groups,
            &[operand; ROUNDS],
            |round| STOCHASTIC.then_some(corner.halves(&args, patch.place(round as u32))),
        );
    }
}

/// Encodes a lane's groups, and stores those that are in the window.
///
/// # Safety
/// The whole warp must call this, with consecutive groups in each quad. The rows of codes
/// must be writable, and aligned to 8 bytes.
pub unsafe fn store_rounds<G: Group>(
    scaler: &Scaler,
    window: Window,
    patch: Patch,
    groups: &[G; ROUNDS],
    operands: &[Operand; ROUNDS],
    halves: impl Fn(usize) -> Option<Halves>,
) {
    unrolled::<(), ROUNDS>(|round| {
        let packed = operands[round].encode(scaler, groups[round], halves(round));
        let (address, room) = window.at(patch.place(round as u32));
        // SAFETY: by the caller's promise. Rows hold whole groups, and FP6's whole quads.
        unsafe { codes::store_group(address, scaler.format, packed, room > 0) };
    });
}
