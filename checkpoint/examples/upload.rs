//! Puts a checkpoint's quantized matrices on the GPU, as an inference engine does when it starts.
//!
//! usage: upload CHECKPOINT

use std::error::Error;

use mxcast::cuda::Gpu;
use mxcast_checkpoint::Checkpoint;

fn main() -> Result<(), Box<dyn Error>> {
    let checkpoint = Checkpoint::open(std::env::args_os().nth(1).ok_or("name a checkpoint")?)?;
    let gpu = Gpu::new(0)?;
    let stream = gpu.stream()?;
    for tensor in checkpoint.tensors().filter(|tensor| tensor.scheme().is_some()) {
        let stacked = tensor.stacked_matrices();
        for index in 0..stacked.unwrap_or(1) {
            let matrix = match stacked {
                Some(_) => tensor.stacked_matrix(index)?,
                None => checkpoint.quantized(tensor.name())?,
            };
            let on_gpu = gpu.upload_quantized(&matrix, &stream)?;

            // An engine would keep `on_gpu`. This checks that the GPU reads it as the CPU does.
            let values: Vec<f32> = gpu.download(&gpu.dequantize(&on_gpu, &stream)?, &stream)?;
            let on_cpu: Vec<f32> = mxcast::cpu::dequantize(&matrix)?;
            assert!(values.iter().zip(&on_cpu).all(|(a, b)| a.to_bits() == b.to_bits()));
            println!("{}: {} values in {}", tensor.name(), values.len(), matrix.layout().scheme());
        }
    }
    Ok(())
}
