//! Numbers to text and back.

use core::fmt;
use core::str::FromStr;

use super::{Narrow, Number};
use crate::CodecError;

macro_rules! format_as_f32 {
    ($($trait:ident),+) => {$(
        impl<F: Narrow> fmt::$trait for Number<F> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let value = self.to_f32();
                if Self::SPEC.is_integer() { fmt::$trait::fmt(&(value as i8), f) } else { fmt::$trait::fmt(&value, f) }
            }
        }
    )+};
}

format_as_f32!(Display, Debug, LowerExp, UpperExp);

/// A float rounds once, however long the text, and is refused where [`Codec::try_encode`] would
/// refuse it. An integer must be one of the format's.
///
/// [`Codec::try_encode`]: crate::Codec::try_encode
impl<F: Narrow> FromStr for Number<F> {
    type Err = CodecError;

    fn from_str(text: &str) -> Result<Self, CodecError> {
        let number = Self::from_code(Self::CODEC.try_encode_text(text)?);
        if Self::SPEC.is_integer() && text.parse::<i8>().map(f32::from) != Ok(number.to_f32()) {
            return Err(CodecError::Text(F::FORMAT));
        }
        Ok(number)
    }
}
