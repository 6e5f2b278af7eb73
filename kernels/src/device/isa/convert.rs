//! Conversions. Each rounds to nearest even, and one to a narrow format saturates.

instruction! {
    fn f16_to_f32(bits: u16 = reg16) -> f32 = reg32, "cvt.f32.f16 {}, {};";

    fn f32_to_f16(value: f32 = reg32) -> u16 = reg16, "cvt.rn.f16.f32 {}, {};";

    fn to_f16x2(high: f32 = reg32, low: f32 = reg32) -> u32 = reg32,
    from!(80, "cvt.rn.f16x2.f32 {}, {}, {};");

    fn to_bf16x2(high: f32 = reg32, low: f32 = reg32) -> u32 = reg32,
    from!(80, "cvt.rn.bf16x2.f32 {}, {}, {};");

    /// Gives two f16.
    fn from_e4m3x2(codes: u16 = reg16) -> u32 = reg32, from!(89, "cvt.rn.f16x2.e4m3x2 {}, {};");

    /// Gives two f16.
    fn from_e5m2x2(codes: u16 = reg16) -> u32 = reg32, from!(89, "cvt.rn.f16x2.e5m2x2 {}, {};");

    fn to_e4m3x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    from!(89, "cvt.rn.satfinite.e4m3x2.f32 {}, {}, {};");

    fn to_e5m2x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    from!(89, "cvt.rn.satfinite.e5m2x2.f32 {}, {}, {};");

    /// To E2M1 and back, as two f16.
    fn through_e2m1x2(high: f32 = reg32, low: f32 = reg32) -> u32 = reg32,
    from!(100, "{{ .reg .b8 byte; cvt.rn.satfinite.e2m1x2.f32 byte, {1}, {2}; cvt.rn.f16x2.e2m1x2 {0}, byte; }}");

    /// Each code has a byte to itself.
    fn to_e2m3x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    from!(100, "cvt.rn.satfinite.e2m3x2.f32 {}, {}, {};");

    /// Each code has a byte to itself.
    fn to_e3m2x2(high: f32 = reg32, low: f32 = reg32) -> u16 = reg16,
    from!(100, "cvt.rn.satfinite.e3m2x2.f32 {}, {}, {};");
}

/// Eight packed codes. It is one statement, because each conversion's result is a byte, for which
/// Rust has no register.
#[inline(always)]
pub fn to_e2m1x8([a, b, c, d, e, f, g, h]: [f32; 8]) -> u32 {
    let packed;
    // SAFETY: the instructions touch only the registers named here.
    unsafe {
        core::arch::asm!(
            from!(100, "{{ .reg .b8 byte<4>;"),
            from!(100, "cvt.rn.satfinite.e2m1x2.f32 byte0, {b}, {a};"),
            from!(100, "cvt.rn.satfinite.e2m1x2.f32 byte1, {d}, {c};"),
            from!(100, "cvt.rn.satfinite.e2m1x2.f32 byte2, {f}, {e};"),
            from!(100, "cvt.rn.satfinite.e2m1x2.f32 byte3, {h}, {g};"),
            from!(100, "mov.b32 {packed}, {{byte0, byte1, byte2, byte3}}; }}"),
            packed = out(reg32) packed,
            a = in(reg32) a, b = in(reg32) b, c = in(reg32) c, d = in(reg32) d,
            e = in(reg32) e, f = in(reg32) f, g = in(reg32) g, h = in(reg32) h,
            options(pure, nomem, nostack),
        )
    };
    packed
}
