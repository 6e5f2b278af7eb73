//! Embeds the committed PTX. With the `rebuild-ptx` feature, compiles `kernels/` to it first.

#[cfg(feature = "rebuild-ptx")]
#[path = "build/compile.rs"]
mod compile;
#[cfg(feature = "rebuild-ptx")]
#[path = "build/fingerprint.rs"]
mod fingerprint;
#[path = "build/templates.rs"]
mod templates;
#[cfg(feature = "rebuild-ptx")]
#[path = "build/text.rs"]
mod text;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed={}", templates::FOLDER);
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    #[cfg(feature = "rebuild-ptx")]
    if let Err(error) = compile::all(&root) {
        println!("cargo::error=cannot rebuild the PTX: {error}");
        return Err(error);
    }

    let mut table = String::from("&[\n");
    let is_embedded = |name: &String| cfg!(feature = "math") || !name.starts_with("math_");
    for name in templates::all(&root)?.into_iter().filter(is_embedded) {
        let path = format!("/{}/{}/{name}.lzma", templates::FOLDER, templates::COMPRESSED);
        writeln!(
            table,
            r#"({name:?}, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), {path:?}))),"#
        )?;
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("templates.rs"), table + "]")?)
}
