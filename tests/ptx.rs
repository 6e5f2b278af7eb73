//! What can be checked in the committed PTX without NVIDIA's tools.

#[path = "../build/fingerprint.rs"]
mod fingerprint;
#[path = "../build/modules.rs"]
mod modules;

use std::fs;
use std::path::Path;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn shipped() -> impl Iterator<Item = (String, String)> {
    let (folder, names) = (root().join(modules::FOLDER), modules::all(root()).unwrap());
    assert!(names.len() > 250, "{names:?}");
    names.into_iter().map(move |name| (fs::read_to_string(folder.join(&name)).unwrap(), name))
}

#[test]
fn the_ptx_is_not_stale() {
    let expected = fingerprint::header_line(root()).unwrap();
    for (text, path) in shipped() {
        assert_eq!(
            text.lines().nth(1),
            Some(&*expected),
            "{path} is stale: run `cargo build --features rebuild-ptx`"
        );
    }
}

#[test]
fn modules_are_small_enough_to_compile_on_first_use() {
    for (text, path) in shipped() {
        assert!(text.len() < 200_000, "{path} has {} bytes", text.len());
    }
    assert!(shipped().map(|(text, _)| text.len()).sum::<usize>() < 8_000_000);
}

/// Whether a GPU could give other bits than the simulator: `ptxas` fuses arithmetic that has no
/// rounding modifier, and the other modifiers trade exactness for speed.
fn is_inexact(opcode: &str) -> bool {
    let parts: Vec<_> = opcode.split('.').collect();
    let has = |wanted: &[&str]| parts.iter().any(|part| wanted.contains(part));
    let is_arithmetic =
        ["add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt"].contains(&parts[0]);
    let is_float = has(&["f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"]);
    has(&["ftz", "approx", "full"]) || is_arithmetic && is_float && !has(&["rn", "rz", "rm", "rp"])
}

#[test]
fn float_arithmetic_is_exactly_specified() {
    assert!(
        ["mul.f32", "add.bf16x2", "min.ftz.f32", "div.full.f32", "ex2.approx.f32"]
            .into_iter()
            .all(is_inexact)
    );
    for (text, path) in shipped() {
        assert_eq!(text.split_whitespace().find(|word| is_inexact(word)), None, "{path}");
    }
}
