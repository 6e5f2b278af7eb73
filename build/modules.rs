//! The PTX modules that ship.

/// Each module's name in `kernels/src/device`, and its target. Every module has an sm_75 build, and
/// an sm_90 one only if it gains from that.
pub const MODULES: &[(&str, &str)] = &[
    ("quantize_f32", "sm_75"),
    ("quantize_f16", "sm_75"),
    ("quantize_bf16", "sm_75"),
    ("dequantize_f32", "sm_75"),
    ("dequantize_f16", "sm_75"),
    ("dequantize_bf16", "sm_75"),
    ("general", "sm_75"),
    ("quantize_f32", "sm_90"),
    ("quantize_f16", "sm_90"),
    ("quantize_bf16", "sm_90"),
    ("dequantize_f16", "sm_90"),
    ("dequantize_bf16", "sm_90"),
];

/// A module's file, relative to the repository.
pub fn path(name: &str, target: &str) -> String {
    format!("host/ptx/{name}.{target}.ptx")
}
