//! The checks that every back end makes of a slice cast.

use crate::error::check_length;
use crate::{Codec, Error, Format, Result};

/// The bytes that `len` elements of a narrow format take when packed. The last is padded with zeros.
///
/// ```
/// assert_eq!(mxcast::packed_len(mxcast::Format::E2m3, 5)?, 4);
/// # Ok::<(), mxcast::Error>(())
/// ```
pub fn packed_len(format: Format, len: usize) -> Result<usize> {
    if !format.is_narrow() {
        return Err(Error::NotNarrow { format });
    }
    let bytes = (len as u128 * u128::from(format.storage_bits())).div_ceil(8);
    isize::try_from(bytes)
        .map(|bytes| bytes as usize)
        .map_err(|_| Error::ShapeOverflow { rows: 1, cols: len })
}

pub(crate) fn check_codes(codec: &Codec, len: usize, code_bytes: usize) -> Result<()> {
    check_length("the codes", packed_len(codec.format(), len)?, code_bytes)
}

/// The bits of the last byte that hold codes, and not padding.
pub(crate) fn last_byte_mask(format: Format, len: usize) -> u8 {
    u8::MAX >> ((8 - len % 8 * format.storage_bits() as usize % 8) % 8)
}
