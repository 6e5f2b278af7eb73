//! The PTX modules that ship, each of which holds one kernel.

use std::path::Path;
use std::{fs, io};

/// The folder that holds them, relative to the repository.
pub const FOLDER: &str = "host/ptx";
/// sm_120f would get the same text as sm_100f, so the loader relabels that.
const TARGETS: [&str; 3] = ["sm_75", "sm_90", "sm_100f"];
const VALUES: [&str; 3] = ["f32", "f16", "bf16"];
/// What stands for a value type in the folder of the elementary functions.
pub const MATH: &str = "math";

/// The target and value type of each folder, which is one run of the compiler.
pub fn folders() -> impl Iterator<Item = (&'static str, &'static str)> {
    let conversions = TARGETS.into_iter().flat_map(|target| VALUES.map(|value| (target, value)));
    conversions.chain([("sm_75", MATH)])
}

/// The name of each module under `root`, as `TARGET/VALUE/ENTRY.ptx`, in order.
pub fn all(root: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for (target, value) in folders() {
        for file in fs::read_dir(root.join(FOLDER).join(target).join(value))? {
            names.push(format!("{target}/{value}/{}", file?.file_name().display()));
        }
    }
    names.sort();
    Ok(names)
}
