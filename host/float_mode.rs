//! Running work in the default floating-point mode, whatever mode the thread is in.
//!
//! Each thread has a control register that can flush subnormal results to zero, read subnormal operands
//! as zero, change the direction of rounding, and make exceptions trap. A program may set it on purpose,
//! as `torch.set_flush_denormal` does, or by loading a library built with `-ffast-math`, and a new thread
//! inherits it. The conversions round by adding floats, and decode small codes by way of subnormals, so
//! they are right only in the default mode.
//!
//! So every public call that computes with floats goes through [`with_default_float_mode`], and so does
//! each job that it gives to a pool, whose threads have registers of their own.

/// Runs `work` with rounding to nearest even, subnormals kept and no traps. If the thread had another
/// mode, that is back in place when `work` returns or panics. Other threads are not affected.
///
/// All of the arithmetic must be inside `work`, conversions and comparisons of floats too. On processors
/// other than x86 and AArch64, this only calls `work`.
#[inline]
pub fn with_default_float_mode<R>(work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    run(&mut || result = work.take().map(|work| work()));
    result.expect("`run` calls its argument once")
}

/// The compiler takes float arithmetic to be free of side effects, so it may move any that it can see to
/// the wrong side of a write to the register. It cannot see `work`'s, which is behind a pointer that
/// comes out of assembly. A call to an unknown function may have any effect, and so stays between the two
/// writes; and since `work` returns nothing, its results are in memory before it ends.
#[inline]
fn run(work: &mut dyn FnMut()) {
    let callers = register::read();
    // Writing the register can stall the pipeline, so a thread in the default mode only reads it.
    let _restore = (callers & register::MODE_BITS != register::DEFAULT_MODE).then(|| {
        // SAFETY: this changes only the mode, to the one that compiled code assumes.
        unsafe { register::write(callers & !register::MODE_BITS | register::DEFAULT_MODE) };
        Restore(callers)
    });
    opaque(work)();
}

/// Hides a reference from the optimizer. `black_box` does not promise that.
#[inline(always)]
fn opaque(mut work: &mut dyn FnMut()) -> &mut dyn FnMut() {
    // SAFETY: the assembly is empty. As far as the compiler knows, it writes through the pointer.
    #[cfg(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64"))]
    unsafe {
        std::arch::asm!("/* {} */", in(reg) &raw mut work, options(nostack, preserves_flags));
    }
    work
}

/// Writes back a value that was read from this thread's register.
struct Restore(register::Bits);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the value is the caller's own, and `run` computes nothing after this.
        unsafe { register::write(self.0) };
    }
}

/// MXCSR. The x87 unit has a mode of its own, but with SSE2 no arithmetic is compiled for it.
#[cfg(all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse2"))]
mod register {
    use std::arch::asm;

    pub type Bits = u32;

    /// Denormals-are-zero (bit 6), the exception masks (7 to 12), rounding (13 and 14) and flush-to-zero
    /// (15). The bits below only record which exceptions have occurred.
    pub const MODE_BITS: Bits = 0xffc0;
    /// Every exception is masked, and the rest is clear.
    pub const DEFAULT_MODE: Bits = 0x1f80;

    #[inline(always)]
    pub fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: the target has SSE, and the instruction writes the four bytes of a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// No reserved bit may be set, and the mode must be one that the code that follows expects.
    #[inline(always)]
    pub unsafe fn write(bits: Bits) {
        // SAFETY: by the caller's promise; the instruction reads the four bytes of a local.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub type Bits = u64;

    /// All of it: besides rounding, flushing and traps, it can select another f16 format and another NaN.
    /// Which exceptions have occurred is in a second register.
    pub const MODE_BITS: Bits = Bits::MAX;
    pub const DEFAULT_MODE: Bits = 0;

    #[inline(always)]
    pub fn read() -> Bits {
        let bits;
        // SAFETY: any program may read this register, which has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    /// No reserved bit may be set, and the mode must be one that the code that follows expects.
    #[inline(always)]
    pub unsafe fn write(bits: Bits) {
        // SAFETY: by the caller's promise.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) };
    }
}

/// A stand-in that always reads as the default mode.
#[cfg(not(any(
    all(any(target_arch = "x86", target_arch = "x86_64"), target_feature = "sse2"),
    target_arch = "aarch64"
)))]
mod register {
    pub type Bits = u32;

    pub const MODE_BITS: Bits = Bits::MAX;
    pub const DEFAULT_MODE: Bits = 0;

    pub fn read() -> Bits {
        DEFAULT_MODE
    }

    /// # Safety
    /// It does nothing, and is `unsafe` only to match the others.
    pub unsafe fn write(_: Bits) {}
}
