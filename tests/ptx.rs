//! What can be checked in the committed PTX without NVIDIA's tools.

#[path = "../build/fingerprint.rs"]
mod fingerprint;
#[path = "../build/templates.rs"]
mod templates;

use std::fs;
use std::io::read_to_string;
use std::path::Path;

use lzma_rust2::LzmaReader;
use mxcast_kernels::internal::KernelId;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(file: &str) -> String {
    fs::read_to_string(root().join(templates::FOLDER).join(file)).unwrap()
}

/// Each template's text and name.
fn shipped() -> impl Iterator<Item = (String, String)> {
    templates::all(root()).unwrap().into_iter().map(|name| (read(&format!("{name}.ptx")), name))
}

#[test]
fn the_ptx_is_not_stale() {
    assert_eq!(
        read(fingerprint::MANIFEST).lines().last(),
        Some(&*fingerprint::line(root()).unwrap()),
        "run `cargo build --features rebuild-ptx`"
    );
}

#[test]
fn the_templates_are_those_of_the_table() {
    let templates = KernelId::ALL.iter().flat_map(|kernel| kernel.templates());
    let mut declared: Vec<_> = templates.map(|template| template.name).collect();
    declared.sort();
    assert_eq!(templates::all(root()).unwrap(), declared);
}

#[test]
fn the_embedded_templates_are_the_text_and_are_small() {
    let mut total = 0;
    for (text, name) in shipped() {
        let folder = root().join(templates::FOLDER).join(templates::COMPRESSED);
        let compressed = fs::read(folder.join(format!("{name}.lzma"))).unwrap();
        let reader = LzmaReader::new_mem_limit(&compressed[..], u32::MAX, None).unwrap();
        assert!(read_to_string(reader).unwrap() == text, "{name} differs from its text");
        // The driver takes longer to compile a longer one, on its first use.
        assert!(text.len() < 250_000, "{name} has {} bytes", text.len());
        total += compressed.len();
    }
    assert!(total <= 2_000_000, "compressed, they have {total} bytes");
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

fn first_inexact(text: &str) -> Option<&str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.')
        .find(|word| is_inexact(word))
}

#[test]
fn float_arithmetic_is_exactly_specified() {
    for opcode in ["mul.f32", "add.bf16x2", "min.ftz.f32", "div.full.f32", "ex2.approx.f32"] {
        for before in ["", "{", "{.reg .pred p;", "$L1:", "@p ", "#from:80 "] {
            assert_eq!(first_inexact(&format!("{before}{opcode} r1,r2,r3;")), Some(opcode));
        }
    }
    for (text, name) in shipped() {
        assert_eq!(first_inexact(&text), None, "{name}");
    }
}
