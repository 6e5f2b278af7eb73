//! A hash of all that the PTX is made from, so that a test can tell when it is stale.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// The kernels' sources, the manifest that fixes libm's version, and the code that holds the compiler's
/// flags and edits its output.
pub const INPUTS: [&str; 4] =
    ["kernels/src", "kernels/Cargo.toml", "build/compile.rs", "build/text.rs"];

/// The one generated file that records what the templates were built from, in their folder.
pub const MANIFEST: &str = "manifest.txt";

/// The manifest's line for templates that were built from the sources now under `root`.
pub fn line(root: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for input in INPUTS {
        collect(root.join(input), &mut files)?;
    }
    files.sort();
    let mut bytes = Vec::new();
    for file in files {
        bytes.extend(fs::read(file)?);
    }
    let manifest = fs::read_to_string(root.join("Cargo.toml"))?;
    let profile = manifest.lines().skip_while(|line| *line != "[profile.ptx]");
    bytes.extend(profile.take_while(|line| !line.is_empty()).flat_map(str::bytes));
    Ok(format!("sources: {:016x}", fnv1a(&bytes)))
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            collect(entry?.path(), files)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs" || extension == "toml") {
        files.push(path);
    }
    Ok(())
}

fn fnv1a(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
