//! Classes of formats, for the arithmetic that the hardware does not help with.

use crate::Format;
use crate::spec::{Encoding, Spec};

#[inline(always)]
pub fn is_fp4(format: Spec) -> bool {
    format == Format::E2m1.spec()
}

/// Calls `work` with the format's encoding, and what follows from it, as constants to LLVM, so that a template has one branch
/// for all of that work, and not one for each element. The rest of the format stays as it is bound.
#[inline(always)]
pub fn with_encoding<T>(format: Spec, work: impl Fn(Spec) -> T) -> T {
    let widths = [format.sign_bits, format.exponent_bits(), format.mantissa_bits];
    let with = |encoding| work(Spec::new(widths, format.bias, encoding));
    match format.encoding {
        Encoding::Finite => with(Encoding::Finite),
        Encoding::FiniteOrNan => with(Encoding::FiniteOrNan),
        Encoding::Ieee => with(Encoding::Ieee),
        Encoding::NanForNegativeZero => with(Encoding::NanForNegativeZero),
        Encoding::PowerOfTwo => with(Encoding::PowerOfTwo),
        Encoding::Integer => with(Encoding::Integer),
    }
}
