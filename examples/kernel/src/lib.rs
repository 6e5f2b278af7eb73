//! Kernels of your own can call `mxcast-kernels`. With `rust-src` installed, in this folder:
//!
//! ```sh
//! RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Ctarget-cpu=sm_90a cargo rustc --release -Zbuild-std=core \
//!     --target nvptx64-nvidia-cuda -- --emit=asm=kernels.ptx
//! ```
//!
//! `tests/user_kernels` launches them with `cust`. [`rms_norm`] and [`silu`] each fuse an operation with
//! quantization. In each kernel of this file, a thread handles one item, and every pointer must be valid
//! for `count` items.

#![no_std]
#![feature(abi_ptx, asm_experimental_arch, core_float_math, stdarch_nvptx)]
#![allow(clippy::missing_safety_doc)]

pub mod rms_norm;
pub mod silu;

use core::arch::nvptx;

use half::bf16;
use mxcast_kernels::number::{E2m1, E2m3, E5m2, f8e4m3fn};
use mxcast_kernels::{Fp4x8, Fp6x32, Fp8x4, Overflow, Scale, ScaleRule, math};

/// Lets the compiler use 128-bit accesses.
#[repr(C, align(16))]
pub struct Aligned<T>(T);

impl Aligned<[bf16; 16]> {
    /// This leaves out `bf16::to_f32`'s test for NaN.
    fn widen(self) -> [f32; 16] {
        self.0.map(|value| f32::from_bits(u32::from(value.to_bits()) << 16))
    }
}

/// The item that this thread handles, if there is one.
fn item(count: usize) -> Option<usize> {
    // SAFETY: these only read special registers.
    let (block, threads, thread) =
        unsafe { (nvptx::_block_idx_x(), nvptx::_block_dim_x(), nvptx::_thread_idx_x()) };
    Some(block as usize * threads as usize + thread as usize).filter(|&index| index < count)
}

/// Applies ReLU and quantizes to MXFP6, in one pass.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn relu_to_mxfp6(
    values: *const [f32; 32],
    codes: *mut Fp6x32<E2m3>,
    scales: *mut Scale,
    count: usize,
) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range.
    let block =
        unsafe { values.add(index).read() }.map(|value| if value > 0.0 { value } else { 0.0 });
    let amax = block.into_iter().fold(0.0, f32::max);
    let Some(scale) = ScaleRule::Even.scale::<E2m3>(amax) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe {
        codes.add(index).write(Fp6x32::encode(block, scale, Overflow::Saturate));
        scales.add(index).write(scale);
    }
}

/// Rounds to FP4 stochastically, with random words of the caller's.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn dither_to_fp4(
    values: *const [f32; 8],
    random: *const [u32; 8],
    scales: *const Scale,
    codes: *mut Fp4x8<E2m1>,
    count: usize,
) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe {
        let (values, scale) = (values.add(index).read(), scales.add(index).read());
        codes.add(index).write(Fp4x8::encode_stochastic(
            values,
            scale,
            Overflow::Saturate,
            random.add(index).read(),
        ));
    }
}

/// Decodes FP8.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn decode_e5m2(
    codes: *const Fp8x4<E5m2>,
    values: *mut [f32; 4],
    count: usize,
) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe { values.add(index).write(codes.add(index).read().decode(Scale::ONE)) };
}

/// Computes with a number type.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn multiply_e4m3(
    numbers: *mut f8e4m3fn,
    factors: *const f8e4m3fn,
    count: usize,
) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe { *numbers.add(index) *= *factors.add(index) };
}

/// Turns points by their angles, and shrinks them by e to the power of their decays.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn spiral(
    points: *mut [f32; 2],
    angles: *const f32,
    decays: *const f32,
    count: usize,
) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe {
        let ([x, y], (sin, cos)) = (points.add(index).read(), math::sincos(*angles.add(index)));
        let size = math::exp(-*decays.add(index));
        points.add(index).write([size * (x * cos - y * sin), size * (x * sin + y * cos)]);
    }
}

/// Applies a number type's function.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn tanh_e4m3(numbers: *mut f8e4m3fn, count: usize) {
    let Some(index) = item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe { *numbers.add(index) = numbers.add(index).read().tanh() };
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { nvptx::trap() }
}
