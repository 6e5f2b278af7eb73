//! Embeds the committed PTX. With the `rebuild-ptx` feature, compiles `kernels/` to it first.

#[cfg(feature = "rebuild-ptx")]
#[path = "build/compile.rs"]
mod compile;
#[cfg(feature = "rebuild-ptx")]
#[path = "build/fingerprint.rs"]
mod fingerprint;
#[path = "build/modules.rs"]
mod modules;

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    #[cfg(feature = "rebuild-ptx")]
    if let Err(error) = compile::all(env::var("CARGO_MANIFEST_DIR")?.as_ref()) {
        println!("cargo::error=cannot rebuild the PTX: {error}");
        return Err(error);
    }

    let mut table = String::from("&[\n");
    for module in modules::all() {
        let (modules::Module { family, value, target }, path) = (&module, module.path());
        let text = format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/{path}"))"#);
        writeln!(
            table,
            "Image {{ family: {family:?}, value: {value:?}, target: {target:?}, text: {text} }},"
        )?;
    }
    Ok(fs::write(out_dir.join("images.rs"), table + "]")?)
}
