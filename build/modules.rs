//! The PTX modules that ship.

/// One build of `kernels/src/device`.
pub struct Module {
    pub family: &'static str,
    pub value: &'static str,
    pub target: &'static str,
}

const VALUES: &[&str] = &["f32", "f16", "bf16"];

/// Each family of kernels, and the value types for which it gains from an sm_90 build. All have an
/// sm_75 build for every type.
const FAMILIES: &[(&str, &[&str])] = &[
    ("quantize", VALUES),
    ("quantize_stochastic", &["bf16"]),
    ("dequantize", &["f16", "bf16"]),
    ("encode", VALUES),
    ("encode_stochastic", &[]),
    ("general", &[]),
];

pub fn all() -> impl Iterator<Item = Module> {
    FAMILIES.iter().flat_map(|&(family, on_sm_90)| {
        let builds = move |values: &'static [&str], target| {
            values.iter().map(move |value| Module { family, value, target })
        };
        builds(VALUES, "sm_75").chain(builds(on_sm_90, "sm_90"))
    })
}

impl Module {
    /// The module's file, relative to the repository.
    pub fn path(&self) -> String {
        format!("host/ptx/{}.{}.{}.ptx", self.family, self.value, self.target)
    }
}
