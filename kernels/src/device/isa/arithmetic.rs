//! Arithmetic on one value in a register.

instruction! {
    /// Picks four of the bytes of `low` (0-3) and `high` (4-7), by one nibble of `selector` each.
    /// Adding 8 to a nibble fills the byte with the picked byte's sign.
    fn permute(low: u32 = reg32, high: u32 = reg32, selector: u32 = reg32) -> u32 = reg32,
    "prmt.b32 {}, {}, {}, {};";

    /// Takes the bits of `ones` where `mask` is set, and those of `zeros` elsewhere.
    fn select_bits(mask: u32 = reg32, ones: u32 = reg32, zeros: u32 = reg32) -> u32 = reg32,
    "lop3.b32 {}, {}, {}, {}, 0xca;";

    /// Written out, because `ptxas` folds this form into the conversions that feed it.
    fn join_halves(low: u16 = reg16, high: u16 = reg16) -> u32 = reg32, "mov.b32 {}, {{{}, {}}};";

    /// `a * b + c`. Given a bound `b`, LLVM would multiply in 64 bits. `ptxas` makes one instruction of
    /// these two, but three of a `mad.wide` by a power of two.
    fn mul_wide_add(a: u32 = reg32, b: u32 = reg32, c: u64 = reg64) -> u64 = reg64,
    "{{ .reg .b64 wide; mul.wide.u32 wide, {1}, {2}; add.s64 {0}, wide, {3}; }}";

    /// Hides a value from LLVM.
    fn opaque(value: u32 = reg32) -> u32 = reg32, "mov.b32 {}, {};";

    fn fma(a: f32 = reg32, b: f32 = reg32, c: f32 = reg32) -> f32 = reg32, "fma.rn.f32 {}, {}, {}, {};";

    fn mul_toward_zero(a: f32 = reg32, b: f32 = reg32) -> f32 = reg32, "mul.rz.f32 {}, {}, {};";

    fn mul_up(a: f32 = reg32, b: f32 = reg32) -> f32 = reg32, "mul.rp.f32 {}, {}, {};";

    /// LLVM would flip the sign with `xor`, which CUDA 13.0 does not fold into the next instruction.
    fn negate(value: f32 = reg32) -> f32 = reg32, "neg.f32 {}, {};";

    /// Given its own square root, LLVM drops a later choice of the NaN for a negative input.
    fn sqrt_f32(value: f32 = reg32) -> f32 = reg32, "sqrt.rn.f32 {}, {};";

    fn sqrt_f64(value: f64 = reg64) -> f64 = reg64, "sqrt.rn.f64 {}, {};";

    /// The larger magnitude, or NaN if either is. The sign is junk.
    fn larger_magnitude_f32(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(89, "max.NaN.xorsign.abs.f32 {}, {}, {};");

    /// Holds a magnitude to a positive limit, and keeps the sign.
    fn clamp_f32(value: f32 = reg32, limit: f32 = reg32) -> f32 = reg32,
    from!(89, "min.xorsign.abs.f32 {}, {}, {};");
}
