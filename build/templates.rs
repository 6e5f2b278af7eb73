//! The PTX templates that ship, each of which holds one entry point.

use std::path::Path;
use std::{fs, io};

/// The folder that holds their text, relative to the repository.
pub const FOLDER: &str = "ptx";
/// The folder within that which holds them as they are embedded. LZMA leaves a third less than deflate, but
/// is too slow to run in a user's unoptimized build script, so its output is committed.
pub const COMPRESSED: &str = "compressed";

/// The name of each template under `root`, in order.
pub fn all(root: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for file in fs::read_dir(root.join(FOLDER).join(COMPRESSED))? {
        names.extend(file?.file_name().to_string_lossy().strip_suffix(".lzma").map(str::to_owned));
    }
    names.sort();
    Ok(names)
}
