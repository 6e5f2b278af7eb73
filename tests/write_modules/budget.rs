//! What a kernel may cost, once `ptxas` has assembled it.

use std::collections::BTreeMap;

use mxcast_kernels::Format;
use mxcast_kernels::internal::product::{GROUP, is_e4m3};
use mxcast_kernels::internal::{
    BLOCK_THREADS, Constants, Cut, FloatType, Generation, KernelId, Key, Method, OCTET, PASS_LAPS,
    SLOTS, TILE, UNIT, VECTOR_BYTES, WARP,
};

/// All that a thread does.
pub struct Work {
    /// The elements of the wide matrix or slice that it converts.
    pub elements: u64,
    /// Patterns of opcodes, and how many of each it runs. They make a path take every turn of a loop.
    pub accesses: BTreeMap<&'static str, u64>,
}

/// Whether a key has no option that few calls have, or one such and no other. Only these modules are held
/// to a count of instructions, and to spilling nothing.
fn is_common(key: &Key) -> bool {
    let Constants { cut, has_seed_in_memory, is_stochastic, is_irregular, candidates, .. } =
        key.constants;
    let is_plain = !is_irregular && candidates == 0;
    match (cut, has_seed_in_memory, key.constants.row_rotation, key.constants.column_rotation) {
        (Cut::Whole, false, 0, 0) => true,
        (_, false, 0, 0) => is_plain && !is_stochastic && key.kernel != KernelId::QuantizeSquares,
        (Cut::Whole, true, 0, 0) => is_plain && key.kernel != KernelId::QuantizeSquares,
        // Transformer Engine's rotation.
        (Cut::Whole, false, 0, 4) => is_plain,
        _ => false,
    }
}

/// A tile kernel's is to quantize both ways, in a thread block of the library's size.
pub fn work(key: &Key) -> Option<Work> {
    use KernelId::*;
    is_common(key).then_some(())?;
    const LOADS: &str = r"LDG.*\.128.*";
    let Constants { values, format, block, is_irregular, .. } = key.constants;
    const SHUFFLES: &str = r"SHFL\.BFLY.*";
    // A rotation exchanges each element once for each doubling of an octet.
    let shifts = [key.constants.row_rotation, key.constants.column_rotation];
    let butterflies =
        shifts.iter().map(|shift| u64::from(shift.saturating_sub(OCTET.ilog2()))).sum::<u64>();
    let vectors = |elements: u64| elements * values.size() as u64 / VECTOR_BYTES;
    // An octet that may be misaligned overlaps one more vector.
    let loads = |elements: u64| vectors(elements) + u64::from(is_irregular) * elements / OCTET;
    let stores = match format.bits {
        4 => r"STG\.E",
        6 | 8 => r"STG\.E\.64",
        _ => r"STG\.E\.128",
    };
    let (elements, accesses) = match key.kernel {
        QuantizeDense | DequantizeDense | EncodeDense => (UNIT, vec![]),
        EncodeDenseNonElements | QuantizePatches | QuantizeBands => {
            let each = u64::from(format.bits.div_ceil(16));
            (UNIT, vec![(LOADS, loads(UNIT)), (stores, each * UNIT / OCTET)])
        }
        QuantizeLongRows => (UNIT, vec![(LOADS, 2 * loads(UNIT)), (stores, UNIT / OCTET)]),
        DequantizePatches => {
            let slots = u64::from(SLOTS);
            (slots * VECTOR_BYTES / values.size() as u64, vec![(r"STG\.E\.128", slots)])
        }
        QuantizeBlocks => {
            let elements = u64::from(SLOTS) << block.col_shift;
            let mut accesses = vec![(LOADS, loads(elements))];
            if is_weighted(key) && !is_irregular {
                accesses[0].1 += elements * size_of::<f32>() as u64 / VECTOR_BYTES;
            }
            if is_weighted(key) && key.constants.method.is_nvfp4() {
                // Each turn of its loop looks a candidate up, as do the default and the winner.
                let look_ups = u64::from(SLOTS * (key.constants.candidates + 2));
                accesses.push(("LDS.*", look_ups));
            }
            (elements, accesses)
        }
        QuantizeTiles | QuantizeTilesStochastic => {
            let elements = TILE * TILE / u64::from(BLOCK_THREADS);
            let kept = if key.constants.keeps_random_words() { 2 } else { 1 };
            let of_scales = 2 * elements / UNIT * if block.lanes() == 2 { 2 } else { 3 };
            let mut accesses = vec![
                (LOADS, loads(elements)),
                ("STS.*", kept * vectors(elements)),
                ("LDS.*", kept * elements / u64::from(SLOTS)),
                (stores, 2 * elements / OCTET),
            ];
            accesses.extend(
                (butterflies > 0).then_some((SHUFFLES, of_scales + butterflies * elements)),
            );
            (elements, accesses)
        }
        AmaxTiles => {
            let elements = TILE * TILE / u64::from(BLOCK_THREADS);
            let of_reductions = 4 * u64::from(WARP.ilog2());
            (
                elements,
                vec![(LOADS, loads(elements)), (SHUFFLES, of_reductions + butterflies * elements)],
            )
        }
        QuantizeSquares => (UNIT, vec![(LOADS, loads(UNIT)), (stores, 2 * UNIT / OCTET)]),
        Fake | FakeRows if !is_irregular => {
            (UNIT, vec![(LOADS, loads(UNIT)), (r"STG\.E\.128", vectors(UNIT))])
        }
        _ => return None,
    };
    Some(Work { elements, accesses: accesses.into_iter().collect() })
}

fn is_weighted(key: &Key) -> bool {
    key.constants.scaler(0).is_weighted()
}

/// The weights that a thread multiplies in one turn of its inner loop, which are then the elements.
pub fn loop_weights(key: &Key) -> Option<usize> {
    matches!(key.kernel, KernelId::MatmulDp4a | KernelId::MatmulMma).then_some(PASS_LAPS * GROUP)
}

/// The bytes of codes that a thread must have asked for before it waits for any: all of a pass.
/// `kernels/src/device/README.md` works out why that is enough.
pub fn bytes_in_flight(key: &Key) -> Option<usize> {
    loop_weights(key).map(|weights| weights * key.constants.format.bits as usize / 8)
}

/// The most SASS instructions an element. Only bf16 on Hopper, which has been timed, has a limit.
pub fn instructions(key: &Key) -> Option<f64> {
    use KernelId::*;
    let Constants { generation, values, format, method, is_stochastic, is_irregular, .. } =
        key.constants;
    if (generation, values) != (Generation::Hopper, FloatType::Bf16) || !is_common(key) {
        return None;
    }
    let regular = match (key.kernel, method) {
        (QuantizeDense | EncodeDense | DequantizeDense, _) => of_dense(key)?,
        (Fake | FakeRows, _) if is_stochastic => 40.0,
        (Fake, Method::PowerOfTwo) if !format.is_integer() => 23.0,
        (Fake | FakeRows, _) => 35.0,
        (QuantizeSquares, _) if is_stochastic => 57.0,
        (QuantizeSquares, Method::Divisor) => 35.0,
        (QuantizeSquares, _) => 31.0,
        (AmaxTiles, _) => 8.0,
        (QuantizeTiles, Method::Reciprocal) => 34.0,
        (EncodeDenseNonElements, _) if format.bits > 8 => {
            if is_stochastic {
                35.0
            } else {
                24.0
            }
        }
        (EncodeDenseNonElements, _) => {
            if is_stochastic {
                20.0
            } else {
                11.0
            }
        }
        // Each is under 2.5 times what the plain search takes.
        (QuantizeBlocks, Method::PowerOfTwo) if is_weighted(key) => 56.0,
        (QuantizeBlocks, Method::Multiplier) if is_weighted(key) => 210.0,
        (QuantizeBlocks, _) if is_weighted(key) => 250.0,
        (QuantizeBlocks, Method::PowerOfTwo) => 34.0,
        (QuantizeBlocks, Method::Multiplier) => 100.0,
        (QuantizeBlocks, _) => 125.0,
        (QuantizeTiles, Method::Multiplier) => 34.0,
        (QuantizeTiles, Method::Divisor) => 40.0,
        (QuantizeTiles, Method::PowerOfTwo) if format.bits == 4 => 23.0,
        (QuantizeTiles, _) => 28.0,
        (QuantizeTilesStochastic, Method::PowerOfTwo) if format.bits == 4 => 40.0,
        (QuantizeTilesStochastic, Method::Divisor) => 50.0,
        (QuantizeTilesStochastic, _) => 45.0,
        (QuantizeBands | QuantizePatches, _) => {
            if is_stochastic {
                26.0
            } else {
                14.0
            }
        }
        (QuantizeLongRows, _) => {
            if is_stochastic {
                29.0
            } else {
                16.0
            }
        }
        (DequantizePatches, _) => 14.0,
        (MatmulDp4a, _) if format.bits == 6 && key.constants.batch == 1 => 4.0,
        (MatmulMma, _) if is_e4m3(format) && key.constants.batch == 8 => 4.5,
        _ if is_e4m3(format) && loop_weights(key).is_some() => return None,
        (MatmulDp4a, _) if key.constants.batch == 1 => 2.3,
        (MatmulMma, _) if format.bits != 6 && key.constants.batch == 16 => 4.6,
        _ => return None,
    };
    Some(
        regular + cost_of_options(key) + if is_irregular { cost_of_irregularity(key) } else { 0.0 },
    )
}

/// A round trip also rotates back. A thread finds its part once, so that costs most where it has few elements.
fn cost_of_options(key: &Key) -> f64 {
    let Constants { row_rotation, column_rotation, cut, has_seed_in_memory, .. } = key.constants;
    let of_rotation = |shift: u32| if shift == 0 { 0.0 } else { 2.5 * f64::from(shift) - 1.0 };
    let ways = if key.kernel == KernelId::Fake { 2.0 } else { 1.0 };
    let of_parts = match cut {
        Cut::Whole => 0.0,
        Cut::Stack => 3.0,
        Cut::Groups | Cut::PickedRows => 9.0,
    };
    let of_seed = if has_seed_in_memory { 3.0 } else { 0.0 };
    ways * (of_rotation(row_rotation) + of_rotation(column_rotation)) + of_parts + of_seed
}

/// Values are cut from aligned vectors, as is any output that may be misaligned, and random words from
/// two of the generator's results.
fn cost_of_irregularity(key: &Key) -> f64 {
    let of_words = if key.constants.is_stochastic { 8.0 } else { 0.0 };
    let of_accesses = match (key.kernel, key.constants.method) {
        (KernelId::DequantizePatches, _) => 10.0,
        (KernelId::QuantizeTiles | KernelId::QuantizeTilesStochastic, Method::Float) => 20.0,
        (KernelId::QuantizeLongRows, _) => 16.0,
        // It stores two ways, so it takes the random words twice.
        (KernelId::QuantizeSquares, _) => 22.0 + of_words,
        (_, Method::Float) => 13.0,
        _ => 5.0,
    };
    of_words + of_accesses
}

fn of_dense(key: &Key) -> Option<f64> {
    let Constants { format, method, is_stochastic, .. } = key.constants;
    let is_float = !format.is_integer();
    Some(match (key.kernel, method, format.bits) {
        (KernelId::QuantizeDense, Method::PowerOfTwo, 4) if is_stochastic => 18.0,
        (KernelId::QuantizeDense | KernelId::EncodeDense, ..) if is_stochastic => 25.0,
        (KernelId::QuantizeDense, Method::PowerOfTwo, 8) if is_float => 6.0,
        (KernelId::QuantizeDense, Method::PowerOfTwo, 4 | 6) => 9.0,
        (KernelId::QuantizeDense, Method::Multiplier | Method::Reciprocal, _) => 13.0,
        (KernelId::QuantizeDense, Method::Divisor, _) => 17.0,
        (KernelId::QuantizeDense, ..) => 11.0,
        (KernelId::EncodeDense, ..) if is_float && !format.has_negative_zero() => 18.0,
        (KernelId::EncodeDense, ..) => 10.0,
        (KernelId::DequantizeDense, ..) if format.is_element() && format.has_negative_zero() => 6.0,
        (KernelId::DequantizeDense, ..) => 13.0,
        _ => return None,
    })
}

pub fn registers(key: &Key) -> u32 {
    let Constants { generation, values, is_stochastic, is_irregular, .. } = key.constants;
    match key.kernel {
        kernel if !is_common(key) => 0x1_0000 / kernel.bounds().threads,
        KernelId::QuantizeTilesStochastic if is_irregular && values == FloatType::F32 => 144,
        KernelId::QuantizeTilesStochastic => 128,
        KernelId::QuantizeTiles if !key.constants.is_one_plain_matrix() => 128,
        KernelId::MatmulMma => 256 / key.resident_thread_blocks().unwrap_or(1),
        KernelId::QuantizeTiles if generation == Generation::Hopper && values == FloatType::F32 => {
            // Up to 80 leave room for three thread blocks, as their shared memory does.
            if is_irregular { 88 } else { 80 }
        }
        KernelId::QuantizeDense
        | KernelId::QuantizeTiles
        | KernelId::DequantizeDense
        | KernelId::EncodeDense
            if generation == Generation::Hopper && !is_stochastic =>
        {
            64
        }
        // What lets its largest thread block launch.
        kernel => (0x1_0000 / kernel.bounds().threads).min(128),
    }
}

pub fn spill_bytes(key: &Key) -> u32 {
    // Blackwell's `ptxas` gives up a few words to keep one more thread block resident.
    let is_blackwell = key.constants.generation == Generation::Blackwell;
    match (is_common(key), is_blackwell) {
        // A product parks what it needs after its loop, and with many rows a few words within it.
        (true, _) if key.kernel == KernelId::MatmulMma => 128,
        (true, _) if matches!(key.kernel, KernelId::MatmulDp4a | KernelId::MatmulGeneral) => 64,
        (true, false) if key.constants.is_stochastic && key.constants.is_irregular => 16,
        (true, false) => 0,
        (true, true) => 16,
        (false, false) => 256,
        (false, true) => 384,
    }
}

fn is_function(key: &Key) -> bool {
    key.kernel.name().starts_with("math_")
        && !matches!(key.kernel, KernelId::LookUpBytes | KernelId::LookUpFp6)
}

/// libm reduces a huge angle in local memory.
pub fn stack_bytes(key: &Key) -> u32 {
    if is_function(key) { 1024 } else { 0 }
}

/// Patterns of opcodes that it must have: a 128-bit access, a product's prefetch, and on Blackwell the conversions of FP4 and FP6.
pub fn opcodes(key: &Key) -> Vec<String> {
    use KernelId::*;
    let (Constants { generation, format, .. }, mut needed) = (key.constants, Vec::new());
    if !is_function(key)
        && !matches!(key.kernel, Scales | Reorder | LookUpFp6 | SumRoutes)
        && !(matches!(key.kernel, Fake | FakeRows) && key.constants.is_irregular)
    {
        needed.push(r"\.128".to_owned());
    }
    needed.extend(loop_weights(key).map(|_| r"CCTL\.E\.PF2".to_owned()));
    let converts = generation == Generation::Blackwell
        && matches!(key.kernel, QuantizeDense | QuantizeTiles | QuantizeBlocks | EncodeDense)
        && !key.constants.is_stochastic;
    let small = [Format::E2m1, Format::E2m3, Format::E3m2];
    if let Some(small) = small.into_iter().find(|small| converts && small.spec() == format) {
        needed.push(format!(r"F2FP\.SATFINITE\.{}", small.name().to_uppercase()));
        // A search also converts each candidate's codes back.
        if (key.kernel, small) == (QuantizeBlocks, Format::E2m1) {
            needed.push(r"F2FP\.F16\.E2M1".to_owned());
        }
    }
    needed
}
