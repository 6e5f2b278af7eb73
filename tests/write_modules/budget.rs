//! What a kernel may cost, once `ptxas` has assembled it.

use std::collections::BTreeMap;

use mxcast_kernels::Format;
use mxcast_kernels::internal::{
    BLOCK_THREADS, Constants, Generation, KernelId, Key, Method, OCTET, SLOTS, TILE, UNIT,
    VECTOR_BYTES, ValueKind,
};

/// All that a thread does.
pub struct Work {
    /// The elements of the wide matrix or slice that it converts.
    pub elements: u64,
    /// Patterns of opcodes, and how many of each it runs. They make a path take every turn of a loop.
    pub accesses: BTreeMap<&'static str, u64>,
}

/// A tile kernel's is to quantize both ways, in a thread block of the library's size.
pub fn work(key: &Key) -> Option<Work> {
    use KernelId::*;
    const LOADS: &str = r"LDG.*\.128.*";
    let Constants { values, format, block, is_irregular, .. } = key.constants;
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
            (elements, vec![(LOADS, loads(elements))])
        }
        QuantizeTiles | QuantizeTilesStochastic => {
            let elements = TILE * TILE / u64::from(BLOCK_THREADS);
            let kept = if key.constants.keeps_random_words() { 2 } else { 1 };
            let accesses = vec![
                (LOADS, loads(elements)),
                ("STS.*", kept * vectors(elements)),
                ("LDS.*", kept * elements / u64::from(SLOTS)),
                (stores, 2 * elements / OCTET),
            ];
            (elements, accesses)
        }
        _ => return None,
    };
    Some(Work { elements, accesses: accesses.into_iter().collect() })
}

/// The most SASS instructions an element. Only bf16 on Hopper, which has been timed, has a limit.
pub fn instructions(key: &Key) -> Option<f64> {
    use KernelId::*;
    let Constants { generation, values, format, method, is_stochastic, is_irregular, .. } =
        key.constants;
    if (generation, values) != (Generation::Hopper, ValueKind::Bf16) {
        return None;
    }
    let regular = match (key.kernel, method) {
        (QuantizeDense | EncodeDense | DequantizeDense, _) => return of_dense(key),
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
        _ => return None,
    };
    Some(regular + if is_irregular { cost_of_irregularity(key) } else { 0.0 })
}

/// Values are cut from aligned vectors, as is any output that may be misaligned, and random words from
/// two of the generator's results.
fn cost_of_irregularity(key: &Key) -> f64 {
    let of_words = if key.constants.is_stochastic { 8.0 } else { 0.0 };
    let of_accesses = match (key.kernel, key.constants.method) {
        (KernelId::DequantizePatches, _) => 10.0,
        (KernelId::QuantizeTiles | KernelId::QuantizeTilesStochastic, Method::Float) => 20.0,
        (KernelId::QuantizeLongRows, _) => 16.0,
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
        (KernelId::QuantizeDense, Method::Multiplier, _) => 13.0,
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
        KernelId::QuantizeTilesStochastic if is_irregular && values == ValueKind::F32 => 144,
        KernelId::QuantizeTilesStochastic => 128,
        KernelId::QuantizeTiles if generation == Generation::Hopper && values == ValueKind::F32 => {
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

fn is_function(key: &Key) -> bool {
    key.kernel.name().starts_with("math_")
        && !matches!(key.kernel, KernelId::LookUpBytes | KernelId::LookUpFp6)
}

/// libm reduces a huge angle in local memory.
pub fn stack_bytes(key: &Key) -> u32 {
    if is_function(key) { 1024 } else { 0 }
}

/// Patterns of opcodes that it must have: a 128-bit access, and on Blackwell the conversions of FP4 and FP6.
pub fn opcodes(key: &Key) -> Vec<String> {
    use KernelId::*;
    let (Constants { generation, format, .. }, mut needed) = (key.constants, Vec::new());
    if !is_function(key) && !matches!(key.kernel, Scales | LookUpFp6) {
        needed.push(r"\.128".to_owned());
    }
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
