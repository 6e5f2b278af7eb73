//! The PTX modules that ship.

/// One build of `kernels/src/device`.
pub struct Module {
    pub family: &'static str,
    pub value: &'static str,
    pub target: &'static str,
}

const VALUES: &[&str] = &["f32", "f16", "bf16"];

/// Each family of kernels, the value types for which it gains from an sm_90 build, and those for
/// which it gains from Blackwell's. All have an sm_75 build for every type.
const FAMILIES: &[(&str, &[&str], &[&str])] = &[
    ("quantize", VALUES, VALUES),
    ("quantize_stochastic", &["bf16"], &[]),
    ("dequantize", &["f16", "bf16"], &[]),
    ("quantize_nvfp4", VALUES, VALUES),
    ("dequantize_nvfp4", &["f16", "bf16"], &[]),
    ("encode", VALUES, VALUES),
    ("encode_stochastic", &[], &[]),
    ("rows", &[], VALUES),
    ("columns", &[], &[]),
    ("general", &[], &[]),
];

pub fn all() -> impl Iterator<Item = Module> {
    FAMILIES.iter().flat_map(|&(family, hopper, blackwell)| {
        let targets =
            [("sm_75", VALUES), ("sm_90", hopper), ("sm_100f", blackwell), ("sm_120f", blackwell)];
        targets.into_iter().flat_map(move |(target, values)| {
            values.iter().map(move |value| Module { family, value, target })
        })
    })
}

impl Module {
    /// The module's file, relative to the repository.
    pub fn path(&self) -> String {
        format!("host/ptx/{}.{}.{}.ptx", self.family, self.value, self.target)
    }
}
