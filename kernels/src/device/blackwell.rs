//! What Blackwell adds: FP4 and FP6 conversion in hardware.

use core::arch::asm;

use super::GROUP;
use super::group::squeeze;
use super::ptx::instruction;
use super::sm90::join_halves;
use crate::Format;
use crate::spec::Spec;

instruction! {
    fn to_e2m3x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16, "cvt.rn.satfinite.e2m3x2.f32 {}, {}, {};"
}
instruction! {
    fn to_e3m2x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16, "cvt.rn.satfinite.e3m2x2.f32 {}, {}, {};"
}

/// One statement, because each conversion's result is a byte, for which Rust has no register.
fn to_e2m1x8([a, b, c, d, e, f, g, h]: [f32; GROUP]) -> u32 {
    let packed;
    // SAFETY: the instructions touch only the registers named here.
    unsafe {
        asm!(
            "{{ .reg .b8 byte<4>;",
            "cvt.rn.satfinite.e2m1x2.f32 byte0, {b}, {a};",
            "cvt.rn.satfinite.e2m1x2.f32 byte1, {d}, {c};",
            "cvt.rn.satfinite.e2m1x2.f32 byte2, {f}, {e};",
            "cvt.rn.satfinite.e2m1x2.f32 byte3, {h}, {g};",
            "mov.b32 {packed}, {{byte0, byte1, byte2, byte3}}; }}",
            packed = out(reg32) packed,
            a = in(reg32) a, b = in(reg32) b, c = in(reg32) c, d = in(reg32) d,
            e = in(reg32) e, f = in(reg32) f, g = in(reg32) g, h = in(reg32) h,
            options(pure, nomem, nostack),
        )
    };
    packed
}

pub fn converts(format: Spec) -> bool {
    format.bits < 8 && !format.is_integer()
}

/// The packed codes of scaled values, in a format that it [converts].
pub fn convert(scaled: [f32; GROUP], format: Spec) -> u64 {
    if format.bits == 4 {
        return to_e2m1x8(scaled).into();
    }
    let pair = |first: usize| {
        let (high, low) = (scaled[first + 1], scaled[first]);
        if format == Format::E2m3.spec() { to_e2m3x2(high, low) } else { to_e3m2x2(high, low) }
    };
    squeeze([join_halves(pair(0), pair(2)), join_halves(pair(4), pair(6))], format)
}
