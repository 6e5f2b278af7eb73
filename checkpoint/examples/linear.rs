//! Multiplies by one layer of a quantized model, straight from its packed weights.
//!
//! usage: linear CHECKPOINT TENSOR     (such as model.layers.0.mlp.up_proj.weight)

use std::error::Error;

use mxcast::{Linear, Matrix, cpu};
use mxcast_checkpoint::Checkpoint;

fn main() -> Result<(), Box<dyn Error>> {
    let [path, name] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("name a checkpoint and one of its tensors".into());
    };
    let weights = Checkpoint::open(path)?.quantized(name)?;
    let cols = weights.layout().cols();

    let x: Vec<f32> = (0..cols).map(|index| (index as f32).sin()).collect();
    let y: Vec<f32> = cpu::matmul(Matrix::new(&x, 1, cols)?, Linear::new(&weights))?;

    // The slow way, which does not round x.
    let decoded: Vec<f32> = cpu::dequantize(&weights)?;
    let slow = decoded.chunks(cols).map(|row| row.iter().zip(&x).map(|(w, x)| w * x).sum::<f32>());
    let errors: f32 = slow.zip(&y).map(|(slow, y)| (slow - y).powi(2)).sum();
    let error = (errors / y.iter().map(|y| y * y).sum::<f32>()).sqrt();
    println!("{name}, {}: y starts {:?}", weights.layout(), &y[..y.len().min(3)]);
    println!("It differs from the product with decoded weights by {:.2}%.", 100.0 * error);
    Ok(())
}
