//! Kernels that call each packed and block routine, as a user's would. `tests/user_kernels` runs them, and
//! `scripts/check_user_kernels.py` counts their instructions.
//!
//! A thread takes one item of each array, so a launch must have exactly as many threads as items.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]

use core::arch::nvptx;

use half::{bf16, f16};
use mxcast_kernels::block::{self, Fp8Scale, Nvfp4Scale};
use mxcast_kernels::number::*;
use mxcast_kernels::{Fp4x8, Fp6x32, Fp8x4, Overflow, Packed, Scale, ScaleRule, Wide};

/// Lets the compiler use 128-bit accesses.
#[repr(C, align(16))]
struct Aligned<T>(T);

/// The same for FP6's 24 bytes, with 64-bit ones.
#[repr(C, align(8))]
struct HalfAligned<T>(T);

type Fp8x32<F> = Packed<F, 32, 8>;

/// Defines a kernel for each wide type, named as `NAME_f32`. Its body makes a thread's two outputs from
/// its two inputs.
macro_rules! kernels {
    ($($name:ident: |$a:pat_param = $A:ty, $b:pat_param = $B:ty| -> ($C:ty, $D:ty) $body:block)+) => {$(
        kernels!(@ $name f32, $a, $A, $b, $B, $C, $D, $body);
        kernels!(@ $name f16, $a, $A, $b, $B, $C, $D, $body);
        kernels!(@ $name bf16, $a, $A, $b, $B, $C, $D, $body);
    )+};
    (@ $name:ident $wide:ident, $a:pat_param, $A:ty, $b:pat_param, $B:ty, $C:ty, $D:ty, $body:block) => {
        const _: () = {
            type T = $wide;
            #[unsafe(export_name = concat!(stringify!($name), "_", stringify!($wide)))]
            unsafe extern "ptx-kernel" fn kernel(a: *const $A, b: *const $B, c: *mut $C, d: *mut $D) {
                // SAFETY: each array has an item for each thread, which is that thread's alone.
                unsafe {
                    let index = (nvptx::_block_idx_x() * nvptx::_block_dim_x() + nvptx::_thread_idx_x()) as usize;
                    let ($a, $b) = (a.add(index).read(), b.add(index).read());
                    let outputs = $body;
                    c.add(index).write(outputs.0);
                    d.add(index).write(outputs.1);
                }
            }
        };
    };
}

macro_rules! casts {
    ($($encode:ident $decode:ident: $group:ty, $n:literal;)+) => {$(kernels! {
        $encode: |values = [T; $n], scale = Scale| -> ($group, $group) {
            (<$group>::encode(values, scale, Overflow::Saturate), <$group>::encode(values, scale, Overflow::NonFinite))
        }
        $decode: |codes = $group, scale = Scale| -> ([T; $n], ()) { (codes.decode(scale), ()) }
    })+};
}

casts! {
    encode_e2m1 decode_e2m1: Fp4x8<E2m1>, 8;
    encode_int4 decode_int4: Fp4x8<Int4>, 8;
    encode_uint4 decode_uint4: Fp4x8<Uint4>, 8;
    encode_e2m3 decode_e2m3: Fp6x32<E2m3>, 32;
    encode_e3m2 decode_e3m2: Packed<E3m2, 16, 3>, 16;
    encode_e4m3fn decode_e4m3fn: Fp8x4<E4m3fn>, 4;
    encode_e5m2 decode_e5m2: Packed<E5m2, 16, 4>, 16;
    encode_e4m3fnuz decode_e4m3fnuz: Fp8x4<E4m3fnuz>, 4;
    encode_e5m2fnuz decode_e5m2fnuz: Fp8x4<E5m2fnuz>, 4;
    encode_e8m0fnu decode_e8m0fnu: Fp8x4<E8m0fnu>, 4;
    encode_e5m3fnu decode_e5m3fnu: Fp8x4<E5m3fnu>, 4;
}

#[inline(always)]
fn floor_scale<F: Signed + Float>(amax: f32) -> Scale {
    ScaleRule::Floor.scale::<F>(amax).unwrap_or(Scale::NAN)
}

/// `mxcast` stores zeros under a NaN scale, where `Packed::encode` gives the code for NaN.
#[inline(always)]
fn mx<F: Narrow, T: Wide, const N: usize, const WORDS: usize>(
    values: [T; N],
    scale: Scale,
) -> Packed<F, N, WORDS> {
    let words = Packed::<F, N, WORDS>::encode(values, scale, Overflow::Saturate).to_words();
    Packed::from_words(words.map(|word| if scale.is_nan() { 0 } else { word }))
}

#[inline(always)]
fn nvfp4<T: Wide>(
    [low, high]: [[T; 8]; 2],
    scale: impl Fn(f32) -> Nvfp4Scale,
) -> ([Fp4x8<E2m1>; 2], u8) {
    let scale = scale(block::amax([block::amax(low), block::amax(high)]));
    ([scale.encode(low), scale.encode(high)], scale.to_bits())
}

kernels! {
    dither_e2m1: |values = [T; 8], random = [u32; 8]| -> (Fp4x8<E2m1>, ()) {
        (Fp4x8::encode_stochastic(values, Scale::ONE, Overflow::Saturate, random), ())
    }

    mxfp4: |Aligned(octets) = Aligned<[[T; 8]; 4]>, () = ()| -> (Aligned<[Fp4x8<E2m1>; 4]>, Scale) {
        let ([a, b, c, d], all) = (octets, core::mem::transmute::<[[T; 8]; 4], [T; 32]>(octets));
        let scale = floor_scale::<E2m1>(block::amax(all));
        (Aligned([mx(a, scale), mx(b, scale), mx(c, scale), mx(d, scale)]), scale)
    }
    mxfp6_e2m3: |Aligned(values) = Aligned<[T; 32]>, () = ()| -> (HalfAligned<Fp6x32<E2m3>>, Scale) {
        let scale = floor_scale::<E2m3>(block::amax(values));
        (HalfAligned(mx(values, scale)), scale)
    }
    mxfp8_e4m3: |Aligned(values) = Aligned<[T; 32]>, () = ()| -> (Aligned<Fp8x32<E4m3fn>>, Scale) {
        let scale = floor_scale::<E4m3fn>(block::amax(values));
        (Aligned(mx(values, scale)), scale)
    }

    from_mxfp4: |Aligned([a, b, c, d]) = Aligned<[Fp4x8<E2m1>; 4]>, scale = Scale| -> (Aligned<[[T; 8]; 4]>, ()) {
        (Aligned([a.decode(scale), b.decode(scale), c.decode(scale), d.decode(scale)]), ())
    }
    from_mxfp6_e2m3: |HalfAligned(codes) = HalfAligned<Fp6x32<E2m3>>, scale = Scale| -> (Aligned<[T; 32]>, ()) {
        (Aligned(codes.decode(scale)), ())
    }
    from_mxfp8_e4m3: |Aligned(codes) = Aligned<Fp8x32<E4m3fn>>, scale = Scale| -> (Aligned<[T; 32]>, ()) {
        (Aligned(codes.decode(scale)), ())
    }

    nvfp4_torchao: |Aligned([a, b]) = Aligned<[[[T; 8]; 2]; 2]>, global = f32| -> (Aligned<[[Fp4x8<E2m1>; 2]; 2]>, [u8; 2]) {
        let scale = |amax| Nvfp4Scale::torchao(amax, global);
        let (a, b) = (nvfp4(a, scale), nvfp4(b, scale));
        (Aligned([a.0, b.0]), [a.1, b.1])
    }
    nvfp4_compressed_tensors: |Aligned([a, b]) = Aligned<[[[T; 8]; 2]; 2]>, global = f32| -> (Aligned<[[Fp4x8<E2m1>; 2]; 2]>, [u8; 2]) {
        let scale = |amax| Nvfp4Scale::compressed_tensors(amax, global);
        let (a, b) = (nvfp4(a, scale), nvfp4(b, scale));
        (Aligned([a.0, b.0]), [a.1, b.1])
    }

    fp8_row: |Aligned(values) = Aligned<[T; 32]>, () = ()| -> (Aligned<Fp8x32<E4m3fn>>, f32) {
        let scale = Fp8Scale::for_amax(block::amax(values));
        (Aligned(scale.encode(values)), scale.to_f32())
    }
    fp8_tensor: |Aligned(values) = Aligned<[T; 32]>, given = f32| -> (Aligned<Fp8x32<E4m3fn>>, ()) {
        (Aligned(Fp8Scale::given(given).encode(values)), ())
    }
    fp8_e5m2_tensor: |Aligned(values) = Aligned<[T; 32]>, given = f32| -> (Aligned<Fp8x32<E5m2>>, ()) {
        (Aligned(Fp8Scale::given(given).encode(values)), ())
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the kernel with an error, and has no precondition.
    unsafe { nvptx::trap() }
}
