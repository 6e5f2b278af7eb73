//! Puts a thread in another floating-point mode, as a host program might. It shares no code with mxcast.

use std::arch::asm;
use std::hint::black_box;

/// A value of the control register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u64);

#[cfg(target_arch = "x86_64")]
impl Mode {
    pub const DEFAULT: Self = Self(0x1f80);
    /// What `torch.set_flush_denormal(True)` sets: flush-to-zero and denormals-are-zero.
    pub const FLUSH: Self = Self(0x9fc0);
    pub const DOWN: Self = Self(0x3f80);
    pub const UP: Self = Self(0x5f80);
    pub const TOWARD_ZERO: Self = Self(0x7f80);
    /// Flush-to-zero alone, and denormals-are-zero alone.
    const OTHERS: [Self; 2] = [Self(0x9f80), Self(0x1fc0)];
    /// Flushing, rounding up, and a trap on every exception.
    pub const WORST: Self = Self(0xc040);

    pub fn current() -> Self {
        let mut bits = 0_u32;
        // SAFETY: the instruction writes the four bytes of a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits) };
        // The low bits record exceptions, and are no part of the mode.
        Self((bits & !0x3f).into())
    }

    pub fn set(self) {
        // SAFETY: no constant above has a reserved bit. These tests keep their own arithmetic out of
        // the mode, except where they show what it does.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &(self.0 as u32)) };
    }
}

#[cfg(target_arch = "aarch64")]
impl Mode {
    pub const DEFAULT: Self = Self(0);
    pub const FLUSH: Self = Self(1 << 24);
    pub const UP: Self = Self(1 << 22);
    pub const DOWN: Self = Self(2 << 22);
    pub const TOWARD_ZERO: Self = Self(3 << 22);
    /// One NaN for every result, and the f16 format that has neither Inf nor NaN.
    const OTHERS: [Self; 2] = [Self(1 << 25), Self(1 << 26)];
    /// Those two, flushing, and rounding up. Few Arm processors can trap.
    pub const WORST: Self = Self(0x740_0000);

    pub fn current() -> Self {
        let bits;
        // SAFETY: any program may read this register.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits) };
        Self(bits)
    }

    pub fn set(self) {
        // SAFETY: no constant above has a reserved bit. These tests keep their own arithmetic out of
        // the mode, except where they show what it does.
        unsafe { asm!("msr fpcr, {}", in(reg) self.0) };
    }
}

impl Mode {
    /// Each departure from the default, but for traps.
    pub fn each() -> impl Iterator<Item = Self> {
        [Self::FLUSH, Self::DOWN, Self::UP, Self::TOWARD_ZERO].into_iter().chain(Self::OTHERS)
    }

    /// [`each`](Self::each), and [`WORST`](Self::WORST).
    pub fn all() -> impl Iterator<Item = Self> {
        Self::each().chain([Self::WORST])
    }

    /// Calls `work` in this mode, and checks that it leaves the mode as it was.
    #[track_caller]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        self.set();
        let result = black_box(black_box(work)());
        let after = Self::current();
        Self::DEFAULT.set();
        assert_eq!(after, self, "the mode after the call");
        result
    }
}
