//! RMSNorm and quantization to `fp8_1x128`, in one pass.

use core::arch::{asm, global_asm, nvptx};
use core::f32::math::sqrt;

use half::bf16;
use mxcast_kernels::Packed;
use mxcast_kernels::block::{self, Fp8Scale};
use mxcast_kernels::number::E4m3fn;

use crate::Aligned;

/// Quantizes `x * (1 / sqrt(mean(x^2) + epsilon)) * weight`, in `f32`, with the mean over each row.
///
/// Launch a thread block for each row, with 128 bytes of shared memory and a thread for each 16 values.
/// So a row's length must be a multiple of 512, up to 16384.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn rms_norm_to_fp8(
    values: *const Aligned<[bf16; 16]>,
    weights: *const Aligned<[bf16; 16]>,
    codes: *mut Aligned<Packed<E4m3fn, 16, 4>>,
    scales: *mut f32,
    epsilon: f32,
) {
    // SAFETY: by the launch's shape, each index is in range and is this thread's alone, and all threads
    // reach the exchanges.
    unsafe {
        let (thread, threads) = (nvptx::_thread_idx_x() as usize, nvptx::_block_dim_x() as usize);
        let index = nvptx::_block_idx_x() as usize * threads + thread;
        let (x, weights) = (values.add(index).read().widen(), weights.add(thread).read().widen());

        let squares = thread_block_sum(x.into_iter().map(|x| x * x).sum(), thread, threads);
        let factor = 1.0 / sqrt(squares / (16 * threads) as f32 + epsilon);
        let y: [f32; 16] = core::array::from_fn(|i| x[i] * factor * weights[i]);

        // Eight lanes hold the 128 values of a scale.
        let scale = Fp8Scale::for_amax(block::amax_across::<8>(block::amax(y)));
        codes.add(index).write(Aligned(scale.encode(y)));
        if thread.is_multiple_of(8) {
            scales.add(index / 8).write(scale.to_f32());
        }
    }
}

// Rust cannot declare shared memory. This holds a sum for each warp.
global_asm!(".extern .shared .align 16 .b8 sums[];");

/// Every thread of the thread block must call this, once.
unsafe fn thread_block_sum(value: f32, thread: usize, threads: usize) -> f32 {
    let (lane, warp, mut of_warp) = (thread % 32, thread / 32, 0.0);
    // SAFETY: by the caller's promise. Each warp's word is written before the barrier, and read after.
    unsafe {
        let sums: usize;
        asm!("mov.u64 {}, sums;", out(reg64) sums);
        let sum = warp_sum(value);
        if lane == 0 {
            asm!("st.shared.b32 [{}], {};", in(reg64) sums + 4 * warp, in(reg32) sum);
        }
        asm!("barrier.sync 0;");
        if lane < threads / 32 {
            asm!("ld.shared.b32 {}, [{}];", out(reg32) of_warp, in(reg64) sums + 4 * lane);
        }
        warp_sum(of_warp)
    }
}

/// Every lane of the warp must call this.
unsafe fn warp_sum(value: f32) -> f32 {
    [1, 2, 4, 8, 16].into_iter().fold(value, |sum, lanes: u32| {
        let other: f32;
        // SAFETY: by the caller's promise.
        unsafe {
            asm!("shfl.sync.bfly.b32 {}, {}, {}, 31, 0xffffffff;", out(reg32) other, in(reg32) sum, in(reg32) lanes)
        };
        sum + other
    })
}
