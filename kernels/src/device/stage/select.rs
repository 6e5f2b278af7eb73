//! What comes before a kernel's own work: it narrows the argument to its thread block's part, and deals
//! with a part that has no codes.

use crate::Seed;
use crate::abi::{
    Constants, Cut, DequantizeArgs, FakeArgs, FloatType, QuantizeArgs, VECTOR_BYTES, Values,
};
use crate::device::isa::{memory, thread};
use crate::device::lane::pack::join_words;
use crate::device::partition::part::{Part, Standing};
use crate::f32_bits::NAN;

/// The argument for this part, unless nothing is left to do.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`], and the whole warp must call this.
pub unsafe fn to_quantize(constants: &Constants, all: QuantizeArgs) -> Option<QuantizeArgs> {
    // SAFETY: by the caller's promise. Rows after the last group have codes, which no other part has.
    unsafe {
        let part = Part::of_thread_block(constants, &all.table, all.values.rows);
        let args = of_part(constants, &part, all);
        let is_present = part.standing == Standing::Present;
        if constants.cut == Cut::Groups && !is_present {
            let bytes = args.values.rows * args.by_rows.geometry.code_row_bytes;
            fill(args.by_rows.codes, bytes, 0, 1);
        }
        let is_picked = constants.cut == Cut::PickedRows;
        (is_present && !(is_picked && part.is_overwritten(&all.table))).then_some(args)
    }
}

/// Selects this part's share of [`FakeArgs`].
///
/// # Safety
/// As for [`to_quantize`].
pub unsafe fn to_fake(constants: &Constants, all: FakeArgs) -> Option<(QuantizeArgs, Values)> {
    let input = all.input.values;
    // SAFETY: by the caller's promise.
    unsafe {
        let part = Part::of_thread_block(constants, &all.input.table, input.rows);
        let out = part.values(constants, Values { address: all.out, stride: input.cols, ..input });
        has_codes(constants, &part, &out).then(|| (of_part(constants, &part, all.input), out))
    }
}

/// Selects this part's share of [`DequantizeArgs`].
///
/// # Safety
/// As for [`to_quantize`].
pub unsafe fn to_dequantize(constants: &Constants, all: DequantizeArgs) -> Option<DequantizeArgs> {
    // SAFETY: by the caller's promise.
    unsafe {
        let part = Part::of_thread_block(constants, &all.table, all.values.rows);
        let (values, plane) =
            (part.values(constants, all.values), part.plane(constants, all.plane));
        has_codes(constants, &part, &values).then_some(DequantizeArgs { values, plane, ..all })
    }
}

/// # Safety
/// Any seed or offset in memory must be readable.
unsafe fn of_part(constants: &Constants, part: &Part, all: QuantizeArgs) -> QuantizeArgs {
    let mut seed = all.seed;
    if constants.has_seed_in_memory {
        // SAFETY: by the caller's promise.
        let [key, offset] = [all.seed_from, all.offset_from]
            .map(|address| join_words(unsafe { memory::load64(address, address != 0) }));
        let key = if all.seed_from == 0 { seed.key() } else { key };
        seed = Seed::new(key).skip(seed.offset()).skip(offset);
    }
    QuantizeArgs {
        values: part.values(constants, all.values),
        by_rows: part.plane(constants, all.by_rows),
        by_columns: part.plane(constants, all.by_columns),
        seed: seed.skip(part.elements_before(all.values.cols)),
        global_from: part.global_scale(all.global_from),
        importance: part.importance(all.importance, all.importance_pitch),
        ..all
    }
}

/// Whether a part is present. If not, its output gets zeros or NaN.
///
/// # Safety
/// The output must be writable, and have no gaps.
unsafe fn has_codes(constants: &Constants, part: &Part, out: &Values) -> bool {
    let word = match (part.standing, constants.values) {
        (Standing::Present, _) => return true,
        (Standing::Absent, _) => 0,
        (Standing::Astray, FloatType::F32) => NAN,
        (Standing::Astray, _) => 0x7fff_7fff,
    };
    let size = constants.values.size() as u64;
    // SAFETY: by the caller's promise.
    unsafe { fill(out.address, out.rows * out.cols * size, word, size) };
    false
}

/// Has a part's threads fill some items of 1, 2 or 4 bytes. The word must hold copies of one item.
///
/// # Safety
/// The items must be writable and aligned.
unsafe fn fill(address: u64, bytes: u64, word: u32, item: u64) {
    let size = if (address | bytes).is_multiple_of(VECTOR_BYTES) { VECTOR_BYTES } else { item };
    let threads = u64::from(thread::grid_blocks()) * u64::from(thread::block_threads());
    let mut offset = thread::thread_index() * size;
    while offset < bytes {
        // SAFETY: by the caller's promise; each has one thread.
        unsafe {
            match size {
                1 => memory::store8(address + offset, [word], true),
                2 => memory::store16(address + offset, [word], true),
                4 => memory::store32(address + offset, [word], true),
                _ => memory::store128(address + offset, [word; 4], true),
            }
        }
        offset += threads * size;
    }
}
