//! The entry points. A build selects one family, one wide type and one tier by `cfg`.
//!
//! A dense kernel is named for a *class* of formats, whose remaining constants are arguments, or for
//! one format where the hardware converts to that.

use super::{dequantize, encode, general, quantize};
use crate::Format;
use crate::internal::{BlockArgs, EncodeArgs};
use crate::spec::{Encoding, Spec};

#[cfg(mxcast_value = "f32")]
type Value = super::wide::F32;
#[cfg(mxcast_value = "f16")]
type Value = super::wide::F16;
#[cfg(mxcast_value = "bf16")]
type Value = super::wide::Bf16;

/// A format, with all that its class has in common made constant.
macro_rules! specialized {
    (e4m3fn, $given:expr) => {
        Format::E4m3fn.spec()
    };
    (e5m2, $given:expr) => {
        Format::E5m2.spec()
    };
    (e2m3, $given:expr) => {
        Format::E2m3.spec()
    };
    (e3m2, $given:expr) => {
        Format::E3m2.spec()
    };
    (fp4, $given:expr) => {
        Format::E2m1.spec()
    };
    (int8, $given:expr) => {
        Spec::MXINT8
    };
    (fp6, $given:expr) => {
        Spec { mantissa_bits: $given.mantissa_bits, bias: $given.bias, ..Format::E2m3.spec() }
    };
    (fnuz, $given:expr) => {
        Spec { mantissa_bits: $given.mantissa_bits, bias: $given.bias, ..Format::E4m3fnuz.spec() }
    };
    (int4, $given:expr) => {
        Spec { sign_bits: $given.sign_bits, max_code: $given.max_code, ..Format::Int4.spec() }
    };
    (fp8, $given:expr) => {
        Spec {
            bits: 8,
            sign_bits: 1,
            encoding: if $given.encoding == Encoding::Ieee {
                Encoding::Ieee
            } else {
                Encoding::FiniteOrNan
            },
            ..$given
        }
    };
}

macro_rules! entry {
    ($name:ident, |$args:ident: $type:ty| $body:expr) => {
        /// # Safety
        /// The launch must keep the contract of its argument's type.
        #[unsafe(no_mangle)]
        pub unsafe extern "ptx-kernel" fn $name($args: $type) {
            // SAFETY: the body asks for the same contract.
            unsafe { $body }
        }
    };
}

macro_rules! block_entries {
    ($kernel:expr, $($name:ident)+) => {
        $(entry!($name, |args: BlockArgs| $kernel(args, specialized!($name, args.format)));)+
    };
}

macro_rules! encode_entries {
    ($kernel:expr, $($name:ident)+) => {
        $(entry!($name, |args: EncodeArgs| $kernel(args, specialized!($name, args.encoder.spec)));)+
    };
}

#[cfg(all(mxcast_ptx = "quantize", mxcast_tier = "sm_75"))]
block_entries!(quantize::dense::<Value, false>, fp4 fp6 fp8 int8);
#[cfg(all(mxcast_ptx = "quantize", mxcast_tier = "sm_90"))]
block_entries!(quantize::dense::<Value, false>, fp4 e2m3 e3m2 e4m3fn e5m2 int8);
#[cfg(mxcast_ptx = "quantize_stochastic")]
block_entries!(quantize::dense::<Value, true>, fp4 fp6 fp8 int8);
#[cfg(mxcast_ptx = "dequantize")]
block_entries!(dequantize::dense::<Value, { 2 * <Value as super::wide::Wide>::BYTES as usize }>, fp4 fp6 fp8 fnuz int4 int8);

#[cfg(all(mxcast_ptx = "encode", mxcast_tier = "sm_75"))]
encode_entries!(encode::dense::<Value, false>, fp4 fp6 fp8 fnuz int4);
#[cfg(all(mxcast_ptx = "encode", mxcast_tier = "sm_90"))]
encode_entries!(encode::dense::<Value, false>, fp4 e2m3 e3m2 e4m3fn e5m2);
#[cfg(mxcast_ptx = "encode_stochastic")]
encode_entries!(encode::dense::<Value, true>, fp4 fp6 fp8 fnuz int4);

#[cfg(mxcast_ptx = "general")]
mod general_entries {
    use super::*;

    entry!(quantize, |args: BlockArgs| general::quantize::<Value, false>(args));
    entry!(quantize_stochastic, |args: BlockArgs| general::quantize::<Value, true>(args));
    entry!(dequantize, |args: BlockArgs| general::dequantize::<Value>(args));
    entry!(decode_tf32, |args: BlockArgs| general::decode_tf32::<Value>(args));
    entry!(encode, |args: EncodeArgs| general::encode::<Value>(args));
}
