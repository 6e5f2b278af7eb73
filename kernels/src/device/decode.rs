//! A lane's arithmetic on the codes of one vector of values.

use super::wide::Wide;
use crate::Scale;
use crate::f32_bits::NAN;
use crate::internal::Scaler;
use crate::spec::Spec;

/// A value's bits, with any NaN made the canonical one.
pub fn canonical_bits(value: f32) -> u32 {
    if value.is_nan() { NAN } else { value.to_bits() }
}

/// The value of packed code number `index`.
pub fn value(format: Spec, codes: u64, index: usize) -> f32 {
    f32::from_bits(format.decode((codes >> (format.bits * index as u32)) as u32, Scale::ONE))
}

/// As many of the lowest packed codes as fill a vector, each times `step`.
pub fn vector<W: Wide>(scaler: &Scaler, codes: u64, step: f32) -> [u32; 4] {
    let format = scaler.format;
    #[cfg(mxcast_tier = "sm_90")]
    {
        use super::group::{Group, Pairs};
        use super::{sm90, unrolled};
        use crate::internal::Method;

        let values = if format.bits < 8 && !format.is_integer() {
            let pairs: [u32; 4] = unrolled(|pair| sm90::decode_bf16x2(format, codes, pair));
            if W::IS_BF16 && scaler.method == Method::PowerOfTwo {
                let steps = sm90::splat_bf16x2(step);
                return unrolled(|pair| {
                    sm90::canonical_pair::<W>(sm90::mul_bf16x2(pairs[pair], steps))
                });
            }
            Some(Pairs::<true>(pairs).widen())
        } else if sm90::carrier(format) == Some(format) {
            Some(
                Pairs::<false>(unrolled(|pair| {
                    sm90::decode_fp8(format, (codes >> (16 * pair)) as u16)
                }))
                .widen(),
            )
        } else {
            None
        };
        if let Some(values) = values {
            return W::narrow_vector(|index| values[index] * step);
        }
    }
    W::narrow_vector(|index| value(format, codes, index) * step)
}
