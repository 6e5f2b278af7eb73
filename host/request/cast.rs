//! The size of a slice of packed codes.

use crate::{Error, Format, Result};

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

/// The bits of the last byte that hold codes, and not padding.
pub(crate) fn last_byte_mask(format: Format, len: usize) -> u8 {
    u8::MAX >> ((8 - len % 8 * format.storage_bits() as usize % 8) % 8)
}
