//! A small check that a tier's own instructions give the reference's bytes on this GPU.

use std::ops::Range;

use half::{bf16, f16};
use mxcast_kernels::internal::{FloatType, STAGED_BYTES, TryMmaArgs, WARP, kernels};

use super::plan::Launch;
use super::{AsDeviceView, DeviceMatrix, DeviceVec, Gpu, Stream};
use crate::number::f8e4m3fn;
use crate::{
    Error, Matrix, Quantized, Recipe, Result, Scheme, Value, reference, with_default_float_mode,
};

/// Between them, these use each narrowing instruction of every tier.
const SCHEMES: [Scheme; 5] =
    [Scheme::Mxfp4, Scheme::Mxfp6E2m3, Scheme::Mxfp6E3m2, Scheme::Mxfp8E4m3, Scheme::Mxfp8E5m2];
const ROWS: usize = 64;

pub fn conversions(gpu: &Gpu) -> Result<()> {
    // Each row has a largest value, and then ties and their neighbours over eight binades, with both
    // signs. The rows run from subnormal scales to Inf.
    let value = |index: usize| {
        let (row, col) = (index / 32, index % 32);
        let below_largest =
            if col == 0 { 0 } else { (index * 37 % 128 * 8 + index % 3).saturating_sub(1) };
        bf16::from_bits(
            ((row * 0x7f80 / (ROWS - 1)).saturating_sub(below_largest) | (index % 7 % 2) << 15)
                as u16,
        )
    };
    let (values, stream) = ((0..ROWS * 32).map(value).collect::<Vec<_>>(), gpu.stream()?);
    let input = gpu.upload(&values, &stream)?;
    let nvfp4 = Recipe::new(Scheme::Nvfp4).global_scale(1.0);
    for recipe in SCHEMES.map(Recipe::new).into_iter().chain([nvfp4]) {
        let expected: Quantized = reference::quantize(&recipe, Matrix::new(&values, ROWS, 32)?)?;
        let mut got = gpu.zeroed_quantized(expected.layout(), &stream)?;
        gpu.quantize_into(&recipe, DeviceMatrix::new(&input, ROWS, 32)?, &mut got, &stream)?;
        let mut agrees = gpu.download_quantized(&got, &stream)? == expected;
        agrees &= match recipe.scheme {
            Scheme::Mxfp4 => decodes_alike::<bf16>(gpu, &got, &expected, &stream)?,
            Scheme::Mxfp8E4m3 => decodes_alike::<f16>(gpu, &got, &expected, &stream)?,
            _ => true,
        };
        if !agrees {
            return Err(Error::ProbeDiffers {
                tier: gpu.tier().to_string(),
                scheme: recipe.scheme,
            });
        }
    }
    Ok(())
}

/// Checks that `ldmatrix` and `mma` give each lane what the product's kernel takes them to, and that sums of f16
/// lose no bit.
pub fn tensor_cores(gpu: &Gpu) -> Result<()> {
    // With no pattern in the bytes, a misplaced one changes the sums.
    let noise = |index: usize| ((index * index) as u32).wrapping_mul(0x9e37_79b9).to_le_bytes()[3];
    // As E4M3, some groups have the largest of the large or of the small weights, and one least step among them.
    // They meet x's largest, of one sign or both.
    let byte = |index: usize| match (index / 32, index % 32) {
        (group @ 0..4, at) if at == 9 * group => [0x41, 0x01][group % 2],
        (group @ 0..4, _) => [0x7e, 0x3f][group % 2],
        (16, _) | (17, ..16) => 127,
        (17, _) => -127_i8 as u8,
        _ => noise(index) - u8::from(noise(index) & 0x7f == 0x7f),
    };
    let (groups, stream): (Vec<u8>, _) = ((0..(16 + 8) * 32).map(byte).collect(), gpu.stream()?);
    let sums = |elements: Range<usize>, weight: fn(u8) -> f64| {
        (0..16 * 8).map(move |sum| {
            let (weights, x) = (sum / 8 * 32, (16 + sum % 8) * 32);
            elements
                .clone()
                .map(|at| weight(byte(weights + at)) * f64::from(byte(x + at) as i8))
                .sum::<f64>()
        })
    };
    let of_integers = [0..32, 0..16, 16..32]
        .into_iter()
        .flat_map(|elements| sums(elements, |code| (code as i8).into()));
    let of_e4m3 = sums(0..32, |code| f8e4m3fn::from_bits(code).to_f64());
    let expected: Vec<i32> = with_default_float_mode(|| {
        of_integers
            .map(|sum| sum as i32)
            .chain(of_e4m3.map(|sum| (sum as f32).to_bits() as i32))
            .collect()
    });

    let (groups, sums) =
        (gpu.upload(&groups, &stream)?, gpu.zeroed::<i32>(expected.len(), &stream)?);
    let (queue, args) = (
        gpu.queue(&stream, FloatType::F32)?,
        TryMmaArgs { groups: groups.view().address(), sums: sums.view().address() },
    );
    let launch =
        Launch::covering(kernels::TRY_MMA, queue.planner.constants(), WARP.into(), WARP, args);
    // SAFETY: both buffers are new, and of the sizes that the argument asks for.
    unsafe { queue.launch(&Launch { shared_bytes: STAGED_BYTES, ..launch }) }?;
    if gpu.download(&sums, &stream)? == expected { Ok(()) } else { Err(Error::TensorCoresDiffer) }
}

fn decodes_alike<T: Value>(
    gpu: &Gpu,
    on_gpu: &Quantized<DeviceVec<u8>>,
    on_host: &Quantized,
    stream: &Stream,
) -> Result<bool> {
    let (got, expected) = (
        gpu.download(&gpu.dequantize::<T>(on_gpu, stream)?, stream)?,
        reference::dequantize::<T>(on_host)?,
    );
    Ok(bytemuck::cast_slice::<T, u8>(&got) == bytemuck::cast_slice::<T, u8>(&expected))
}
