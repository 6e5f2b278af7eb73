//! Quantizes memory that cudarc owns, on cudarc's stream. Any library that gives out a device
//! address and a `CUstream` of the primary context works the same way. It needs a GPU.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut};
use mxcast::cuda::{DeviceMatrix, DeviceView, DeviceViewMut, ForeignStream, Gpu};
use mxcast::{Matrix, Quantized, Recipe, ScaleLayout, Scheme, cpu};
use mxcast_driver as _;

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
    let mut global_scale = stream.alloc_zeros::<f32>(1)?;
    {
        // When these guards drop, cudarc notes that the stream has work on their buffers.
        let (input, _reading) = input.device_ptr(&stream);
        let (codes, _writing_codes) = codes.device_ptr_mut(&stream);
        let (scales, _writing_scales) = scales.device_ptr_mut(&stream);
        let (global_scale, _writing_global) = global_scale.device_ptr_mut(&stream);
        // SAFETY: each address is that of a buffer of this length, which cudarc keeps until the
        // stream's work on it is done. The stream outlives this block.
        let (input, mut out, stream) = unsafe {
            let out = Quantized::from_nvfp4_parts(
                layout,
                DeviceViewMut::<u8>::from_raw_parts(codes, layout.code_bytes()),
                DeviceViewMut::from_raw_parts(scales, layout.scale_bytes()),
                DeviceViewMut::from_raw_parts(global_scale, 4),
            )?;
            (
                DeviceView::<f32>::from_raw_parts(input, rows * cols),
                out,
                ForeignStream::new(stream.cu_stream().cast()),
            )
        };
        gpu.quantize_into(&recipe, DeviceMatrix::new(&input, rows, cols)?, &mut out, &stream)?;
    }

    let expected = cpu::quantize(&recipe, Matrix::new(&weights, rows, cols)?)?;
    assert_eq!(&stream.clone_dtoh(&codes)?, expected.codes());
    assert_eq!(&stream.clone_dtoh(&scales)?, expected.scales());
    assert_eq!(Some(stream.clone_dtoh(&global_scale)?[0]), expected.global_scale());
    println!("{layout} on {}: the same bytes as on the CPU", gpu.name());
    Ok(())
}
