//! The kernels that dequantize. With no scales, the dense and general ones decode a slice.

use crate::abi::{Constants, DequantizeArgs, FloatType, Generation, UNIT, VECTOR_BYTES, WARP};
use crate::device::isa::{memory, thread};
use crate::device::lane::fp4_table::Fp4Table;
use crate::device::lane::{decode, narrow};
use crate::device::partition::patch;
use crate::device::partition::run::Run;
use crate::device::partition::window::{Corner, Place, Window};
use crate::device::stage::load::{self, Codes};
use crate::device::stage::rotate::Rotation;
use crate::device::stage::scale_memory::{self, ScaleWindow};
use crate::device::stage::{select, store};
use crate::device::unroll::{SLOTS, unrolled};
use crate::scaler::Method;

/// What decoding multiplies a block's elements by.
fn step(constants: &Constants, scale: u32, global: f32) -> f32 {
    constants.scaler(0).step_on(constants, scale, global)
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`] for a dense kernel.
pub unsafe fn dense(constants: &Constants, args: DequantizeArgs) {
    // SAFETY: by the launch's contract.
    unsafe {
        let Some(args) = select::to_dequantize(constants, args) else { return };
        match constants.values {
            FloatType::F32 => dense_in::<8>(constants, args),
            _ => dense_in::<4>(constants, args),
        }
    }
}

/// A unit fills `VECTORS`, so a lane has that many slots.
///
/// A *piece* is a unit, or half of one if blocks have 16 elements; so it has one scale. The lanes whose
/// slots make up a piece share out their slots, and each works out the step of one, or of two. With
/// four slots and whole units:
///
/// ```text
/// lane                       0 1 2 3    4 5 6 7    ...   28 29 30 31
/// its slot s is in piece     8s         8s + 1           8s + 7
/// it makes the step of slot  0 1 2 3    0 1 2 3          0  1  2  3
/// ```
///
/// # Safety
/// As for [`dense`].
unsafe fn dense_in<const VECTORS: usize>(constants: &Constants, args: DequantizeArgs) {
    let Constants { generation, values: kind, format, method, block, .. } = *constants;
    let (run, lane, vectors) = (Run::of_thread(args.values.cols), thread::lane(), VECTORS as u32);
    let bytes = UNIT as u32 / vectors * format.bits / 8;
    let codes = Codes::new(run.offset(args.plane.codes, vectors * bytes, bytes, 0), bytes);
    let has_halves = block.col_shift < UNIT.ilog2();
    let (per_unit, owners) = if has_halves { (2, vectors / 2) } else { (1, vectors) };
    let own_piece =
        run.start(per_unit) + u64::from(lane % owners * (WARP / owners) + lane / owners);
    let has_table =
        method.is_nvfp4() & (kind != FloatType::F32) & (generation >= Generation::Ampere);

    // SAFETY: by the launch's contract. No lane leaves, and all of a run's units exist.
    unsafe {
        let codes: [u64; VECTORS] =
            unrolled(|slot| codes.load(slot as u64 * u64::from(WARP), true));
        let global = scale_memory::stored_global(method, &args.plane);
        let load = |piece| {
            scale_memory::load_or_given(method, &args, scale_of_piece(constants, &args, piece))
        };
        let first = load(own_piece);
        let last = if has_halves { load(own_piece + u64::from(WARP)) } else { first };
        let steps = [first, last].map(|scale| step(constants, scale, global));
        unrolled::<(), VECTORS>(|slot| {
            let step = steps[usize::from(slot >= VECTORS / 2)];
            let from_owner = |word: u32| thread::from_lane(word, slot as u32 % owners, owners);
            let vector = if has_table {
                Fp4Table(Fp4Table::new(kind, step).0.map(from_owner))
                    .look_up(kind, codes[slot] as u32)
            } else {
                decode::vector(constants, codes[slot], f32::from_bits(from_owner(step.to_bits())))
            };
            let size = VECTOR_BYTES as u32;
            memory::store128(
                run.offset(args.values.address, vectors * size, size, slot),
                vector,
                true,
            );
        });
    }
}

/// The number of a piece's scale.
fn scale_of_piece(constants: &Constants, args: &DequantizeArgs, piece: u64) -> u64 {
    let (geometry, block) = (args.plane.geometry, constants.block);
    // A block of at most a unit is a piece.
    let col_shift = block.col_shift.saturating_sub(UNIT.ilog2());
    if constants.method != Method::Float || block.col_shift < UNIT.ilog2() {
        return piece >> col_shift;
    }
    // Scaled FP8 keeps its rows apart. There are no more scales than units, so 32 bits hold all of this.
    let (unit, per_row) = (piece as u32, ((geometry.cols / UNIT) as u32).max(1));
    let (down, shifted) =
        (unit / per_row, |index: u32, shift: u32| (u64::from(index) >> shift) as u32);
    let (row, col) = (shifted(down, block.row_shift), shifted(unit - down * per_row, col_shift));
    (row * geometry.scale_cols as u32 + col).into()
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`] for a patch kernel.
pub unsafe fn patches(constants: &Constants, args: DequantizeArgs) {
    let Constants { values: kind, format, method, is_irregular, .. } = *constants;
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_dequantize(constants, args) }) else { return };
    let per_vector = VECTOR_BYTES as u32 / kind.size() as u32;
    let (rest, places) = patch::of_thread(constants.patch, &args.values, per_vector);
    let values = Window::of_values(&args.values, kind, rest);
    let codes = Window::of_codes(&args.plane, format.bits, rest);
    let scales = ScaleWindow::new(constants, &args.plane, rest);
    // SAFETY: by the launch's contract; no lane leaves. Each access is enabled only for what exists,
    // and rows of codes are padded to whole blocks unless they are scaled FP8.
    unsafe {
        let loaded: [(u64, u32); SLOTS] = unrolled(|slot| {
            let (place, address) = (places.of_slot(slot as u32), codes.at_slot(places, slot));
            let codes = match is_irregular & (method == Method::Float) {
                true => load::bytes(address, rest.left(place).min(per_vector)),
                false => Codes::new(address, per_vector * format.bits / 8).load(0, rest.has(place)),
            };
            (codes, scale_memory::load(method, scales.at(place), rest.has(place)))
        });
        let global = scale_memory::stored_global(method, &args.plane);
        unrolled::<(), SLOTS>(|slot| {
            let ((codes, scale), place) = (loaded[slot], places.of_slot(slot as u32));
            let vector = decode::vector(constants, codes, step(constants, scale, global));
            let (address, room) = (
                values.at_slot(places, slot),
                rest.left(place).min(2 * per_vector) * kind.size() as u32,
            );
            match (is_irregular, kind) {
                (false, _) => memory::store128(address, vector, rest.has(place)),
                (true, FloatType::F32) => {
                    store::straddling::<4, 4>(address, vector, room, places.neighbours)
                }
                (true, _) => store::straddling::<4, 2>(address, vector, room, places.neighbours),
            }
        });
    }
}

/// # Safety
/// The launch must keep the contract of [`DequantizeArgs`], with a format of at most eight bits.
pub unsafe fn general(constants: &Constants, args: DequantizeArgs) {
    let Constants { values: kind, format, method, .. } = *constants;
    // SAFETY: by the launch's contract.
    let Some(args) = (unsafe { select::to_dequantize(constants, args) }) else { return };
    let (corner, plane) = (Corner::of_thread(&args.values), args.plane);
    let span = corner.span(&args.values, kind);
    let (address, count) = (span.address, span.count());
    let rotation = Rotation::new(constants, [args.signs; 2], false);
    // A rotation needs the whole warp.
    if count == 0 && !rotation.is_some() {
        return;
    }
    // SAFETY: the first `count` values and their codes exist. So does their scale, or else the first.
    unsafe {
        let index =
            scale_memory::geometry(constants, &plane).scale_index_of(corner.row, corner.col);
        let index = if count == 0 { 0 } else { index };
        let scale = scale_memory::load_or_given(method, &args, index);
        let step = step(constants, scale, scale_memory::stored_global(method, &plane));
        let rest = corner.within(args.values.rows, args.values.cols);
        let from = Window::of_codes(&plane, format.bits, rest).at(Place::default());
        let codes = load::bytes(from, (count * format.bits).div_ceil(8));
        let decoded = decode::in_software(format, codes).map(|value| value * step);
        let decoded = if rotation.is_some() { rotation.undo(decoded) } else { decoded };
        store::values(kind, address, decoded.map(narrow::canonical_bits), count);
    }
}
