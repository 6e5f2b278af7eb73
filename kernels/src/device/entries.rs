//! The entry points. A build selects one wide type and one tier by `cfg`, and has the kernels that
//! gain from that tier. A Blackwell build has sm_90's `cfg` too.
//!
//! An entry's name is its family's, and then a *kind*: a class of formats whose remaining constants
//! are arguments, or one format where the hardware converts to that, or a way of scaling.

use super::{amax, blocks, dequantize, encode, entry, general, quantize, tiles};
use crate::Format;
use crate::internal::{
    AmaxArgs, DequantizeArgs, EncodeArgs, Method, QuantizeArgs, Scaler, ScalesArgs,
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

/// A format, with all that its kind has in common made constant.
#[rustfmt::skip]
macro_rules! format_of {
    (e4m3fn, $given:expr) => { Format::E4m3fn.spec() };
    (e5m2, $given:expr) => { Format::E5m2.spec() };
    (e2m3, $given:expr) => { Format::E2m3.spec() };
    (e3m2, $given:expr) => { Format::E3m2.spec() };
    (e8m0fnu, $given:expr) => { Format::E8m0fnu.spec() };
    (e5m3fnu, $given:expr) => { Format::E5m3fnu.spec() };
    (tf32, $given:expr) => { Format::Tf32.spec() };
    (fp4, $given:expr) => { Format::E2m1.spec() };
    (int8, $given:expr) => { Spec::MXINT8 };
    (fp6, $given:expr) => {
        Spec { mantissa_bits: $given.mantissa_bits, bias: $given.bias, ..Format::E2m3.spec() }
    };
    (fnuz, $given:expr) => {
        Spec { mantissa_bits: $given.mantissa_bits, bias: $given.bias, ..Format::E4m3fnuz.spec() }
    };
    (int4, $given:expr) => {
        Spec { sign_bits: $given.sign_bits, max_code: $given.max_code, ..Format::Int4.spec() }
    };
    (fp8, $given:expr) => {{
        let is_ieee = $given.encoding == Encoding::Ieee;
        let encoding = if is_ieee { Encoding::Ieee } else { Encoding::FiniteOrNan };
        Spec { bits: 8, sign_bits: 1, encoding, ..$given }
    }};
}

/// The same for a scheme. The first two kinds leave more to the arguments.
#[rustfmt::skip]
macro_rules! scaler_of {
    (mx, $given:expr) => { Scaler { method: Method::PowerOfTwo, ..$given } };
    (nvfp4, $given:expr) => {{
        let divides = $given.method == Method::Divisor;
        scaler_of!(if divides { Method::Divisor } else { Method::Multiplier }, fp4, $given)
    }};
    (multiplier, $given:expr) => { scaler_of!(Method::Multiplier, fp4, $given) };
    (divisor, $given:expr) => { scaler_of!(Method::Divisor, fp4, $given) };
    (scaled_fp8, $given:expr) => { scaler_of!(Method::Float, fp8, $given) };
    (scaled_e4m3fn, $given:expr) => { scaler_of!(Method::Float, e4m3fn, $given) };
    (scaled_e5m2, $given:expr) => { scaler_of!(Method::Float, e5m2, $given) };
    ($format:ident, $given:expr) => { scaler_of!(Method::PowerOfTwo, $format, $given) };
    ($method:expr, $format:ident, $given:expr) => {
        Scaler { method: $method, format: format_of!($format, $given.format), ..$given }
    };
}

/// Defines a family's entry for each kind.
#[rustfmt::skip]
macro_rules! family {
    (quantize: $($kinds:tt)+) => { family!(quantize, quantize::dense::<Value, false>, QuantizeArgs, $($kinds)+); };
    (quantize_stochastic: $($kinds:tt)+) => { family!(quantize_stochastic, quantize::dense::<Value, true>, QuantizeArgs, $($kinds)+); };
    (tiles: $($kinds:tt)+) => { family!(tiles, tiles::quantize::<Value, false>, QuantizeArgs, $($kinds)+); };
    (tiles_stochastic: $($kinds:tt)+) => { family!(tiles_stochastic, tiles::quantize::<Value, true>, QuantizeArgs, $($kinds)+); };
    (patches: $($kinds:tt)+) => { family!(patches, quantize::patch::<Value, false>, QuantizeArgs, $($kinds)+); };
    (patches_stochastic: $($kinds:tt)+) => { family!(patches_stochastic, quantize::patch::<Value, true>, QuantizeArgs, $($kinds)+); };
    (rows: $($kinds:tt)+) => { family!(rows, blocks::by_rows::<Value>, QuantizeArgs, $($kinds)+); };
    (columns: $($kinds:tt)+) => { family!(columns, blocks::by_columns::<Value>, QuantizeArgs, $($kinds)+); };
    (dequantize: $($kinds:tt)+) => { family!(dequantize, dequantize::dense::<Value, VECTORS>, DequantizeArgs, $($kinds)+); };
    (dequantize_patches: $($kinds:tt)+) => { family!(dequantize_patches, dequantize::patch::<Value>, DequantizeArgs, $($kinds)+); };
    (encode: $($kind:ident)+) => {$(
        entry!(encode $kind, |args: EncodeArgs| encode::dense::<Value, false>(args, format_of!($kind, args.encoder.spec)));
    )+};
    (encode_stochastic: $($kind:ident)+) => {$(
        entry!(encode_stochastic $kind, |args: EncodeArgs| encode::dense::<Value, true>(args, format_of!($kind, args.encoder.spec)));
    )+};
    (encode_exact: $($kind:ident)+) => {$(
        entry!(encode_exact $kind, |args: EncodeArgs| encode::dense_exact::<Value>(args, format_of!($kind, args.encoder.spec)));
    )+};
    ($family:ident, $kernel:expr, $type:ty, $($kind:ident)+) => {$(
        entry!($family $kind, |args: $type| $kernel(args, scaler_of!($kind, args.scaler)));
    )+};
}

#[cfg(mxcast_tier = "sm_75")]
mod portable {
    use super::*;

    family!(quantize: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8);
    family!(quantize_stochastic: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8);
    family!(tiles: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8);
    family!(tiles_stochastic: fp4 fp6 fp8 int8 nvfp4 scaled_fp8);
    family!(patches: scaled_fp8);
    family!(patches_stochastic: scaled_fp8);
    family!(rows: mx nvfp4 scaled_fp8);
    family!(columns: mx nvfp4 scaled_fp8);
    family!(dequantize: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8 fnuz int4 e8m0fnu e5m3fnu);
    family!(dequantize_patches: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8);
    family!(encode: fp4 fp6 fp8 fnuz int4);
    family!(encode_stochastic: fp4 fp6 fp8 fnuz int4);
    family!(encode_exact: e8m0fnu e5m3fnu tf32);

    entry!(general dequantize, |args: DequantizeArgs| general::dequantize::<Value>(args));
    entry!(general decode_tf32, |args: DequantizeArgs| general::decode_tf32::<Value>(args));
    entry!(general encode, |args: EncodeArgs| general::encode::<Value>(args));
    entry!(general amax, |args: AmaxArgs| amax::amax::<Value>(args));
    entry!(general scales, |args: ScalesArgs| amax::scales(args));
}

#[cfg(all(mxcast_tier = "sm_90", not(mxcast_tier = "blackwell")))]
mod hopper {
    use super::*;

    family!(quantize: fp4 e2m3 e3m2 e4m3fn e5m2 int8 multiplier divisor scaled_e4m3fn scaled_e5m2);
    family!(tiles: fp4 e2m3 e3m2 e4m3fn e5m2 multiplier divisor scaled_e4m3fn scaled_e5m2);
    family!(patches: scaled_e4m3fn scaled_e5m2);
    family!(encode: fp4 e2m3 e3m2 e4m3fn e5m2);

    #[cfg(mxcast_value = "bf16")]
    family!(quantize_stochastic: fp4 fp6 fp8 int8 multiplier divisor scaled_fp8);

    // Writing f32 leaves time for the portable arithmetic.
    #[cfg(not(mxcast_value = "f32"))]
    mod narrowing {
        use super::*;

        family!(dequantize: fp4 e2m3 e3m2 e4m3fn e5m2 int8 multiplier divisor scaled_e4m3fn scaled_e5m2);
        family!(dequantize: fnuz int4 e8m0fnu e5m3fnu);
        family!(dequantize_patches: fp4 fp6 e4m3fn e5m2 int8 multiplier divisor scaled_e4m3fn scaled_e5m2);
    }
}

#[cfg(mxcast_tier = "blackwell")]
mod blackwell {
    use super::*;

    family!(quantize: fp4 e2m3 e3m2 multiplier divisor);
    family!(tiles: fp4 multiplier);
    family!(encode: fp4 e2m3 e3m2);
}
