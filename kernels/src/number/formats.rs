//! The formats as types, and what each can do.

use core::fmt::Debug;
use core::hash::Hash;

use super::Number;
use crate::Format;

/// A narrow [`Format`] as a type.
pub trait Narrow: Copy + Debug + Eq + Hash + Send + Sync + Sealed + 'static {
    /// The format.
    const FORMAT: Format;
    /// What one number is stored in: `u8`, or `u32` for tf32.
    type Bits: Copy + Send + Sync + Into<u32> + 'static;
}

pub trait Sealed {}

/// A floating-point format.
pub trait Float: Narrow {}
/// An integer format.
pub trait Integer: Narrow {}
/// A format with negative values.
pub trait Signed: Subtract {}
/// A format in which subtraction makes sense: all but the two scale types.
pub trait Subtract: HasZero {}
/// A format with a zero: all but e8m0fnu.
pub trait HasZero: Narrow {}
/// A format with a NaN.
pub trait HasNan: Float {}
/// A format with Inf.
pub trait HasInfinity: HasNan + Signed {}

macro_rules! formats {
    ($($format:ident as $number:ident in $bits:ty: $($trait:ident)+,)+) => {$(
        #[doc = concat!("[`Format::", stringify!($format), "`] as a type.")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $format {}

        #[doc = concat!("A number in [`Format::", stringify!($format), "`].")]
        #[allow(non_camel_case_types)]
        pub type $number = Number<$format>;

        impl Sealed for $format {}
        impl Narrow for $format {
            const FORMAT: Format = Format::$format;
            type Bits = $bits;
        }
        $(impl $trait for $format {})+
    )+};
}

formats! {
    E4m3fn as f8e4m3fn in u8: Float Signed Subtract HasZero HasNan,
    E5m2 as f8e5m2 in u8: Float Signed Subtract HasZero HasNan HasInfinity,
    E4m3fnuz as f8e4m3fnuz in u8: Float Signed Subtract HasZero HasNan,
    E5m2fnuz as f8e5m2fnuz in u8: Float Signed Subtract HasZero HasNan,
    E2m3 as f6e2m3 in u8: Float Signed Subtract HasZero,
    E3m2 as f6e3m2 in u8: Float Signed Subtract HasZero,
    E2m1 as f4e2m1 in u8: Float Signed Subtract HasZero,
    E8m0fnu as f8e8m0fnu in u8: Float HasNan,
    E5m3fnu as f8e5m3fnu in u8: Float HasZero HasNan,
    Int4 as i4 in u8: Integer Signed Subtract HasZero,
    Uint4 as u4 in u8: Integer Subtract HasZero,
    Tf32 as tf32 in u32: Float Signed Subtract HasZero HasNan HasInfinity,
}
