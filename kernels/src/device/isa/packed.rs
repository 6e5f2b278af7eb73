//! Arithmetic on two 16-bit values in a register, each half alone. All of it keeps subnormals.

instruction! {
    /// The larger magnitude, or NaN if either is. The sign is junk.
    fn larger_magnitude_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(89, "max.NaN.xorsign.abs.bf16x2 {0}, {1}, {2};"),
    from!(80, below!(89, "{{ .reg .b32 t<2>; abs.bf16x2 t0, {1}; abs.bf16x2 t1, {2}; max.NaN.bf16x2 {0}, t0, t1; }}"));

    /// [`larger_magnitude_bf16x2`] for f16.
    fn larger_magnitude_f16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(89, "max.NaN.xorsign.abs.f16x2 {0}, {1}, {2};"),
    from!(80, below!(89, "{{ .reg .b32 t<2>; abs.f16x2 t0, {1}; abs.f16x2 t1, {2}; max.NaN.f16x2 {0}, t0, t1; }}"));

    /// Holds a magnitude to a positive limit, and keeps the sign.
    fn clamp_bf16x2(value: u32 = reg32, limit: u32 = reg32) -> u32 = reg32,
    from!(89, "min.xorsign.abs.bf16x2 {}, {}, {};");

    fn min_u16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, from!(90, "min.u16x2 {}, {}, {};");

    /// The smaller of two values that are positive or NaN, and NaN only if both are. Such values order
    /// as their bits do, and Hopper fuses integer minima three at a time.
    fn min_positive_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(90, "min.u16x2 {0}, {1}, {2};"),
    from!(80, below!(90, "min.bf16x2 {0}, {1}, {2};"));

    /// The larger, or the canonical NaN if either is a NaN.
    fn max_or_nan_f16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(80, "max.NaN.f16x2 {}, {}, {};");

    /// [`max_or_nan_f16x2`] for bf16.
    fn max_or_nan_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(80, "max.NaN.bf16x2 {}, {}, {};");

    fn mul_f16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32, "mul.rn.f16x2 {}, {}, {};";

    fn fma_f16x2(a: u32 = reg32, b: u32 = reg32, c: u32 = reg32) -> u32 = reg32, "fma.rn.f16x2 {}, {}, {}, {};";

    /// Before Hopper it adds -0, which changes no product, not even the sign of a zero.
    fn mul_bf16x2(a: u32 = reg32, b: u32 = reg32) -> u32 = reg32,
    from!(90, "mul.rn.bf16x2 {0}, {1}, {2};"),
    from!(80, below!(90, "{{ .reg .b32 t; mov.b32 t, 0x80008000; fma.rn.bf16x2 {0}, {1}, {2}, t; }}"));

    fn fma_bf16x2(a: u32 = reg32, b: u32 = reg32, c: u32 = reg32) -> u32 = reg32,
    from!(80, "fma.rn.bf16x2 {}, {}, {}, {};");
}
