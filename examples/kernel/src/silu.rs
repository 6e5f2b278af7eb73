//! SiLU, multiplication and quantization to NVFP4 with swizzled scales, in one pass.

use core::arch::{asm, nvptx};
use core::f32::consts::LOG2_E;

use half::bf16;
use mxcast_kernels::Fp4x8;
use mxcast_kernels::block::{self, Nvfp4Scale};
use mxcast_kernels::number::E2m1;

use crate::Aligned;

/// `x / (1 + e^-x)`, by the hardware's approximations.
fn silu(x: f32) -> f32 {
    let (power, sigmoid): (f32, f32);
    // SAFETY: the instructions touch only the registers named here.
    unsafe {
        asm!("ex2.approx.ftz.f32 {}, {};", out(reg32) power, in(reg32) x * -LOG2_E);
        asm!("rcp.approx.ftz.f32 {}, {};", out(reg32) sigmoid, in(reg32) 1.0 + power);
    }
    x * sigmoid
}

/// Quantizes `silu(gate) * up`, in `f32`. A row of the input holds its gates and then its ups.
///
/// Launch a thread for each block of 16 outputs, with `x` along a row and `y` for the row. The scales'
/// padding must be zeroed beforehand, once.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn silu_mul_to_nvfp4(
    input: *const Aligned<[bf16; 16]>,
    codes: *mut [Fp4x8<E2m1>; 2],
    scales: *mut u8,
    global_scale: f32,
    blocks_per_row: usize,
) {
    let Some(block) = crate::item(blocks_per_row) else { return };
    // SAFETY: by the launch's shape, each index is in range, and the outputs are this thread's alone.
    unsafe {
        let row = nvptx::_block_idx_y() as usize;
        let gate = input.add(2 * row * blocks_per_row + block);
        let (gate, up) = (gate.read().widen(), gate.add(blocks_per_row).read().widen());
        let low: [f32; 8] = core::array::from_fn(|i| silu(gate[i]) * up[i]);
        let high: [f32; 8] = core::array::from_fn(|i| silu(gate[i + 8]) * up[i + 8]);

        let amax = block::amax([block::amax(low), block::amax(high)]);
        let scale = Nvfp4Scale::torchao(amax, global_scale);
        codes.add(row * blocks_per_row + block).write([scale.encode(low), scale.encode(high)]);
        scales.add(block::swizzled_index(row, block, blocks_per_row)).write(scale.to_bits());
    }
}

/// The plain operation, which the tests quantize to check the fused one. A thread takes one output.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn silu_mul(
    gates: *const f32,
    ups: *const f32,
    out: *mut f32,
    count: usize,
) {
    let Some(index) = crate::item(count) else { return };
    // SAFETY: the index is in range, and is this thread's alone.
    unsafe { out.add(index).write(silu(*gates.add(index)) * *ups.add(index)) };
}
