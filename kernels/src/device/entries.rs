//! The entry points. A build selects one family, one wide type and one tier by `cfg`. A Blackwell build has sm_90's
//! `cfg` too.
//!
//! A dense kernel is named for a *class* of formats, whose remaining constants are arguments, or for
//! one format where the hardware converts to that.

use super::{amax, blocks, dequantize, encode, general, nvfp4, quantize};
use crate::Format;
use crate::internal::{
    AmaxArgs, DenseArgs, DequantizeArgs, EncodeArgs, Method, QuantizeArgs, Scaler, ScalesArgs,
};
use crate::spec::{Encoding, Spec};

#[cfg(mxcast_value = "f32")]
type Value = super::wide::F32;
#[cfg(mxcast_value = "f16")]
type Value = super::wide::F16;
#[cfg(mxcast_value = "bf16")]
type Value = super::wide::Bf16;

/// The 16-byte vectors that 32 values fill.
const VECTORS: usize = 2 * <Value as super::wide::Wide>::BYTES as usize;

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

macro_rules! dense_entries {
    ($kernel:expr, $($name:ident)+) => {
        $(entry!($name, |args: DenseArgs| $kernel(args, specialized!($name, args.format)));)+
    };
}

macro_rules! encode_entries {
    ($kernel:expr, $($name:ident)+) => {
        $(entry!($name, |args: EncodeArgs| $kernel(args, specialized!($name, args.encoder.spec)));)+
    };
}

#[cfg(all(mxcast_ptx = "quantize", mxcast_tier = "sm_75"))]
dense_entries!(quantize::dense::<Value, false>, fp4 fp6 fp8 int8);
#[cfg(all(mxcast_ptx = "quantize", mxcast_tier = "blackwell"))]
dense_entries!(quantize::dense::<Value, false>, fp4 e2m3 e3m2);
#[cfg(all(mxcast_ptx = "quantize", mxcast_tier = "sm_90", not(mxcast_tier = "blackwell")))]
dense_entries!(quantize::dense::<Value, false>, fp4 e2m3 e3m2 e4m3fn e5m2 int8);
#[cfg(mxcast_ptx = "quantize_stochastic")]
dense_entries!(quantize::dense::<Value, true>, fp4 fp6 fp8 int8);
#[cfg(mxcast_ptx = "dequantize")]
dense_entries!(dequantize::dense::<Value, VECTORS>, fp4 fp6 fp8 fnuz int4 int8);

#[cfg(all(mxcast_ptx = "encode", mxcast_tier = "sm_75"))]
encode_entries!(encode::dense::<Value, false>, fp4 fp6 fp8 fnuz int4);
#[cfg(all(mxcast_ptx = "encode", mxcast_tier = "blackwell"))]
encode_entries!(encode::dense::<Value, false>, fp4 e2m3 e3m2);
#[cfg(all(mxcast_ptx = "encode", mxcast_tier = "sm_90", not(mxcast_tier = "blackwell")))]
encode_entries!(encode::dense::<Value, false>, fp4 e2m3 e3m2 e4m3fn e5m2);
#[cfg(mxcast_ptx = "encode_stochastic")]
encode_entries!(encode::dense::<Value, true>, fp4 fp6 fp8 fnuz int4);

#[cfg(mxcast_ptx = "quantize_nvfp4")]
entry!(multiplier, |args: QuantizeArgs| nvfp4::quantize::<Value>(args, Method::Multiplier));
#[cfg(mxcast_ptx = "quantize_nvfp4")]
entry!(divisor, |args: QuantizeArgs| nvfp4::quantize::<Value>(args, Method::Divisor));
#[cfg(mxcast_ptx = "dequantize_nvfp4")]
entry!(multiplier, |args: DequantizeArgs| nvfp4::dequantize::<Value, VECTORS>(
    args,
    Method::Multiplier
));
#[cfg(mxcast_ptx = "dequantize_nvfp4")]
entry!(divisor, |args: DequantizeArgs| nvfp4::dequantize::<Value, VECTORS>(args, Method::Divisor));

#[cfg(mxcast_ptx = "general")]
mod general_entries {
    use super::*;

    entry!(dequantize, |args: DequantizeArgs| general::dequantize::<Value>(args));
    entry!(decode_tf32, |args: DequantizeArgs| general::decode_tf32::<Value>(args));
    entry!(encode, |args: EncodeArgs| general::encode::<Value>(args));
    entry!(amax, |args: AmaxArgs| amax::amax::<Value>(args));
    entry!(scales, |args: ScalesArgs| amax::scales(args));
}

/// One entry for each kind of scale, with the lanes that hold one of its blocks.
macro_rules! scheme_entries {
    ($kernel:ident) => {
        entry!(nvfp4, |args: QuantizeArgs| {
            let method = if args.scaler.method == Method::Divisor {
                Method::Divisor
            } else {
                Method::Multiplier
            };
            blocks::$kernel::<Value, 2>(
                args,
                Scaler { format: Format::E2m1.spec(), method, ..args.scaler },
            )
        });
        #[cfg(not(mxcast_tier = "blackwell"))]
        entry!(mx, |args: QuantizeArgs| {
            blocks::$kernel::<Value, 4>(args, Scaler { method: Method::PowerOfTwo, ..args.scaler })
        });
        #[cfg(not(mxcast_tier = "blackwell"))]
        entry!(fp8, |args: QuantizeArgs| {
            let format = specialized!(fp8, args.scaler.format);
            blocks::$kernel::<Value, 16>(
                args,
                Scaler { format, method: Method::Float, ..args.scaler },
            )
        });
    };
}

#[cfg(mxcast_ptx = "rows")]
scheme_entries!(by_rows);
#[cfg(mxcast_ptx = "columns")]
scheme_entries!(by_columns);
