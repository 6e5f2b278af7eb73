//! What a kernel may cost, once `ptxas` has assembled it.

use mxcast_kernels::internal::product::GROUP;
use mxcast_kernels::internal::{
    Constants, Generation, KernelId, Key, Method, PASS_LAPS, UNIT, ValueKind,
};

/// The elements that a thread converts on the shortest path to its exit, where that is all of its work.
pub fn elements(key: &Key) -> Option<u64> {
    use KernelId::*;
    matches!(key.kernel, QuantizeDense | DequantizeDense | EncodeDense).then_some(UNIT)
}

/// The weights that a thread multiplies in one turn of its inner loop, which are then the elements.
pub fn loop_weights(key: &Key) -> Option<usize> {
    matches!(key.kernel, KernelId::MatmulDp4a | KernelId::MatmulMma).then_some(PASS_LAPS * GROUP)
}

/// The bytes of codes that a thread must have asked for before it waits for any: all of a pass.
/// `docs/matmul.md` works out why that is enough.
pub fn bytes_in_flight(key: &Key) -> Option<usize> {
    loop_weights(key).map(|weights| weights * key.constants.format.bits as usize / 8)
}

/// The most SASS instructions an element. Only bf16 on Hopper, which has been timed, has a limit.
pub fn instructions(key: &Key) -> Option<f64> {
    let Constants { generation, values, format, method, is_stochastic, batch, .. } = key.constants;
    if (generation, values) != (Generation::Hopper, ValueKind::Bf16) {
        return None;
    }
    let is_float = !format.is_integer();
    Some(match (key.kernel, method, format.bits) {
        (KernelId::MatmulDp4a, _, 4 | 8) if batch == 1 => 2.2,
        (KernelId::MatmulMma, _, 4 | 8) if batch == 16 => 4.5,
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
    let Constants { generation, values, is_stochastic, .. } = key.constants;
    match key.kernel {
        KernelId::QuantizeTilesStochastic => 128,
        KernelId::QuantizeTiles if generation == Generation::Hopper && values == ValueKind::F32 => {
            80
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

/// Whether it must have a 128-bit access.
pub fn needs_vectors(key: &Key) -> bool {
    !is_function(key) && !matches!(key.kernel, KernelId::Scales | KernelId::LookUpFp6)
}
