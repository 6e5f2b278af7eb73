//! Quantizes memory that cudarc owns, on cudarc's stream. It needs the `cudarc` feature, and a GPU.

use std::error::Error;

use cudarc::driver::CudaContext;
use mxcast::cuda::cudarc::{lend, lend_mut};
use mxcast::cuda::{DeviceMatrix, Gpu};
use mxcast::{Matrix, Quantized, Recipe, ScaleLayout, Scheme, cpu};

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = Gpu::new(0)?;
    let stream = CudaContext::new(0)?.new_stream()?;

    let (rows, cols) = (64, 256);
    let weights: Vec<f32> = (0..rows * cols).map(|index| (index as f32).sin()).collect();
    let recipe = Recipe::new(Scheme::Nvfp4).scale_layout(ScaleLayout::Swizzled);
    let layout = recipe.layout(rows, cols)?;

    let input = stream.clone_htod(&weights)?;
    let mut codes = stream.alloc_zeros::<u8>(layout.code_bytes())?;
    let mut scales = stream.alloc_zeros::<u8>(layout.scale_bytes())?;
    let mut global = stream.alloc_zeros::<u8>(layout.global_scale_bytes())?;
    {
        let [codes, scales, global] =
            [&mut codes, &mut scales, &mut global].map(|slice| lend_mut(slice, &stream));
        let (input, mut out) =
            (lend(&input, &stream), Quantized::from_nvfp4_parts(layout, codes, scales, global)?);
        gpu.quantize_into(&recipe, DeviceMatrix::new(&input, rows, cols)?, &mut out, &stream)?;
    }

    let expected = cpu::quantize(&recipe, Matrix::new(&weights, rows, cols)?)?;
    assert_eq!(&stream.clone_dtoh(&codes)?, expected.codes());
    assert_eq!(&stream.clone_dtoh(&scales)?, expected.scales());
    assert_eq!(Some(&stream.clone_dtoh(&global)?), expected.global_scale_buffer());
    println!("{layout} on {}: the same bytes as on the CPU", gpu.name());
    Ok(())
}
