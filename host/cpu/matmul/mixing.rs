//! Summing each token's routes by their weights.

use fearless_simd::{dispatch, f32x16, prelude::*};
use mxcast_kernels::MX_BLOCK;

use super::outputs::{canonical_bits, store_if_finite, value_at};
use crate::FloatType;
use crate::cpu::Cpu;
use crate::cpu::values::{SimdValue, with_value};
use crate::request::linear::Mixing;

/// `routed` has a row of so many `outputs` for each route, and `out` one of `dtype` for each token.
pub fn sum_routes(
    cpu: &Cpu,
    routed: &[f32],
    outputs: usize,
    mixing: Mixing<&[u8]>,
    dtype: FloatType,
    out: &mut [u8],
) {
    let (count, mut weights) = (mixing.routes_in_sum, Vec::new());
    let tokens = routed.chunks(count * outputs).zip(out.chunks_mut(outputs * dtype.size()));
    for (token, (routed, out)) in tokens.enumerate() {
        weights.clear();
        weights.extend(
            (token * count..)
                .take(count)
                .map(|route| value_at(mixing.weights, mixing.dtype, route)),
        );
        with_value!(dtype, W => {
            let out = bytemuck::cast_slice_mut::<u8, W>(out);
            dispatch!(cpu.simd.proof, simd => sum_token(simd, routed, &weights, out))
        });
    }
}

#[inline(always)]
fn sum_token<S: Simd, W: SimdValue>(simd: S, routed: &[f32], weights: &[f32], out: &mut [W]) {
    let outputs = out.len();
    for (first, out) in (0..).step_by(MX_BLOCK).zip(out.chunks_mut(MX_BLOCK)) {
        let (mut sums, mut padded) = ([f32x16::splat(simd, 0.0); 2], [0.0; MX_BLOCK]);
        for (route, &weight) in routed.chunks(outputs).zip(weights) {
            let values = route[first..].first_chunk().unwrap_or_else(|| {
                padded[..out.len()].copy_from_slice(&route[first..]);
                &padded
            });
            for (sum, values) in sums.iter_mut().zip(f32::load(simd, values)) {
                *sum = values.mul_add_precise(weight, *sum);
            }
        }
        if !store_if_finite(simd, sums, out) {
            for (index, out) in out.iter_mut().enumerate() {
                *out = W::narrow(canonical_bits(sums[index / 16][index % 16]));
            }
        }
    }
}
