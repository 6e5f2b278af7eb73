//! From the sums of a panel's chains to values of y.

use fearless_simd::{f32x16, prelude::*};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::product::{CHAINS, Finish, GROUP, weight_integer};

use super::panel::{Chains, PANEL};
use super::rounding::{Arrangement, Lap};
use crate::Quantized;
use crate::cpu::values::SimdValue;

/// A run of at most a panel's outputs, in one row of y.
pub struct Outputs<'a> {
    pub weights: &'a Quantized<&'a [u8]>,
    pub first_row: usize,
    pub finish: Finish,
    /// Each is zero if there is no bias, and none is -0.
    pub biases: &'a [f32; PANEL],
    pub arrangement: Arrangement,
}

impl Outputs<'_> {
    /// `x` gives the row's laps.
    #[inline(always)]
    pub fn write<'x, S: Simd, W: SimdValue>(
        &self,
        simd: S,
        chains: &Chains,
        x: impl Iterator<Item = &'x Lap> + Clone,
        out: &mut [W],
    ) {
        let sums = chains.fold();
        for (part, out) in out.chunks_mut(MX_BLOCK).enumerate() {
            let mut block = [f32x16::splat(simd, self.finish.factor()); 2];
            for (half, values) in block.iter_mut().enumerate() {
                let own = part * MX_BLOCK + half * 16..part * MX_BLOCK + half * 16 + 16;
                let biases = f32x16::from_slice(simd, &self.biases[own.clone()]);
                *values = f32x16::from_slice(simd, &sums[own]).mul_add_precise(*values, biases);
            }
            if (block[0].is_finite() & block[1].is_finite()).all_true() {
                let mut narrowed = [W::default(); MX_BLOCK];
                W::store(simd, block, &mut narrowed);
                out.copy_from_slice(&narrowed[..out.len()]);
                continue;
            }
            for (index, out) in (part * MX_BLOCK..).zip(out) {
                *out = W::narrow(self.any_output(index, sums[index], x.clone()));
            }
        }
    }

    /// The bits of an output that may not be finite.
    #[cold]
    fn any_output<'x>(
        &self,
        index: usize,
        sum: f32,
        x: impl Iterator<Item = &'x Lap> + Clone,
    ) -> u32 {
        let value = match self.finish.takes(sum) {
            true => sum.mul_add(self.finish.factor(), self.biases[index]),
            false => {
                self.finish.in_f64(self.total_in_f64(self.first_row + index, x), self.biases[index])
            }
        };
        if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }
    }

    fn total_in_f64<'x>(&self, row: usize, x: impl Iterator<Item = &'x Lap> + Clone) -> f64 {
        // One NaN in x spoils a whole row of y, which should not then take a thousand times as long.
        if x.clone().any(|lap| lap.amaxes.iter().any(|&bits| f32::from_bits(bits).is_nan())) {
            return f64::NAN;
        }
        let (layout, Arrangement { bits, blocks_in_group, .. }) =
            (self.weights.layout, self.arrangement);
        let (row_bytes, per_row) = (layout.code_bytes_per_row(), layout.scale_shape().1);
        let (block_len, width) = (GROUP / blocks_in_group, bits as usize);
        let codes =
            self.weights.codes[row * row_bytes..][..row_bytes].chunks(block_len * width / 8);
        let mut blocks = codes.zip(&self.weights.scales[row * per_row..][..per_row]);
        let mut total = 0.0;
        for (lap, group) in x.flat_map(|lap| (0..CHAINS).map(move |group| (lap, group))) {
            let (integers, amax) =
                (lap.group(self.arrangement, group), f32::from_bits(lap.amaxes[group]));
            for (integers, (codes, &scale)) in integers.chunks(block_len).zip(&mut blocks) {
                let products = integers.iter().enumerate().map(|(index, &x)| {
                    let (first, last) = (index * width, (index + 1) * width - 1);
                    let code =
                        u16::from_le_bytes([codes[first / 8], codes[last / 8]]) >> (first % 8);
                    weight_integer(bits, code.into()) * i32::from(x)
                });
                total += self.finish.term_in_f64(products.sum(), scale.into(), amax);
            }
        }
        total
    }
}
