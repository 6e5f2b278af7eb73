//! A function of narrow floats as a table, which is how every back end applies it to packed codes.

use crate::math::Function;
use crate::request::cast::last_byte_mask;
use crate::{Codec, Error, Format, Overflow, Result, with_default_float_mode};

/// A function's results, and the size of the slice that they are for.
pub struct CodeTable {
    /// For FP6, the result for each code. Otherwise the results for each byte, which in FP4 holds two.
    pub entries: [u8; 256],
    /// The width of an index: 6 or 8.
    pub index_bits: u32,
    /// The bits of the slice's last byte that are not padding.
    pub last_mask: u8,
}

impl CodeTable {
    /// Checks that a format's codes have functions.
    pub fn check(format: Format) -> Result<()> {
        let has_functions = format.bits() <= 8 && format.is_signed() && format.is_float();
        if has_functions { Ok(()) } else { Err(Error::NoFunctions { format }) }
    }

    /// The table for `len` codes of a format that has been checked.
    pub fn new(function: Function, format: Format, len: usize) -> Self {
        let (bits, mut entries) = (format.bits(), [0; 256]);
        with_default_float_mode(|| {
            for (code, entry) in (0..1 << bits).zip(&mut entries) {
                *entry = result(function, format, code);
            }
        });
        if bits == 4 {
            entries = std::array::from_fn(|byte| entries[byte >> 4] << 4 | entries[byte & 0xf]);
        }
        Self {
            entries,
            index_bits: if bits == 6 { 6 } else { 8 },
            last_mask: last_byte_mask(format, len),
        }
    }
}

/// The code that the function's method on a number gives.
fn result(function: Function, format: Format, code: u64) -> u8 {
    let codec = Codec::new(format).overflow(Overflow::NonFinite);
    let rounded = codec.encode(function.apply(codec.decode(code) as f32).into());
    // Negative overflow gives e4m3fn's other NaN.
    (if codec.decode(rounded).is_nan() { format.spec().nan_code() } else { rounded }) as u8
}
