//! Who may read an output: nobody who may not read what it was made from.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// The permission bits that a file of this group may keep, if it was made from `input`, or from a
/// file inside that folder.
pub fn allowed_bits(input: &Path, group: u32) -> u32 {
    fs::metadata(input).map_or(!0, |input| allowed_by(&input, group))
}

fn allowed_by(input: &Metadata, group: u32) -> u32 {
    // A file is reached by its read bits, and what a folder holds by its search bits.
    let reaching = input.mode() & if input.is_dir() { 0o111 } else { 0o444 };
    match (reaching & GROUP != 0, reaching & OTHERS != 0) {
        (true, true) => !0,
        (true, false) if input.gid() == group => !OTHERS,
        _ => !(GROUP | OTHERS),
    }
}
