//! The PTX templates that ship, each of which holds one entry point.

use std::path::Path;
use std::{fs, io};

/// The folder that holds them, relative to the repository.
pub const FOLDER: &str = "ptx";

/// The name of each template under `root`, in order.
pub fn all(root: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for file in fs::read_dir(root.join(FOLDER))? {
        names.extend(file?.file_name().to_string_lossy().strip_suffix(".ptx").map(str::to_owned));
    }
    names.sort();
    Ok(names)
}
