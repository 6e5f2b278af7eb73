//! Quantizes a built-in sample to several schemes and back, and prints size, error and speed.
//! If there is a GPU, it does the same there and checks that the bytes are the CPU's.

use std::time::Instant;

use mxcast::cuda::{DeviceMatrix, Gpu};
use mxcast::{Matrix, Recipe, Scheme, bf16, cpu};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const SIDE: usize = 4096;

fn main() -> mxcast::Result<()> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut bell_curve = || (0..4).map(|_| rng.random_range(-0.02..0.02)).sum();
    let weights: Vec<bf16> = (0..SIDE * SIDE).map(|_| bf16::from_f32(bell_curve())).collect();
    let matrix = Matrix::new(&weights, SIDE, SIDE)?;
    println!("Sample: {SIDE}x{SIDE} bf16 weights, {:.1} MB", 2e-6 * weights.len() as f64);
    println!("CPU: {}", cpu::Cpu::new().simd_level());
    let gpu = Gpu::new(0);
    println!(
        "GPU: {}\n",
        gpu.as_ref().map_or_else(ToString::to_string, |gpu| gpu.name().to_owned())
    );

    println!("{:12}{:>7}{:>10}{:>10}{:>10}", "scheme", "MB", "SQNR dB", "CPU GB/s", "GPU GB/s");
    for scheme in [
        Scheme::Fp8Row,
        Scheme::Mxfp8E4m3,
        Scheme::Mxint8,
        Scheme::Mxfp6E2m3,
        Scheme::Nvfp4,
        Scheme::Mxfp4,
    ] {
        let recipe = Recipe::new(scheme);
        let mut q = cpu::quantize(&recipe, matrix)?;
        let bytes = q.codes().len() + q.scales().len();
        let gb_per_s = |seconds: f64| (size_of_val(&*weights) + bytes) as f64 / seconds / 1e9;

        // The second run is timed, since the first also pays for new memory.
        let start = Instant::now();
        cpu::quantize_into(&recipe, matrix, &mut q)?;
        let cpu_speed = gb_per_s(start.elapsed().as_secs_f64());

        let mut gpu_speed = "-".to_owned();
        if let Ok(gpu) = &gpu {
            let stream = gpu.stream()?;
            let uploaded = gpu.upload(&weights, &stream)?;
            let matrix = DeviceMatrix::new(&uploaded, SIDE, SIDE)?;
            let mut on_gpu = gpu.quantize(&recipe, matrix, &stream)?;
            let time =
                gpu.time(&stream, || gpu.quantize_into(&recipe, matrix, &mut on_gpu, &stream))?;
            assert!(
                gpu.download_quantized(&on_gpu, &stream)? == q,
                "the GPU's bytes differ from the CPU's"
            );
            gpu_speed = format!("{:.0}", gb_per_s(time.as_secs_f64()));
        }

        let sqnr = sqnr_db(&weights, &cpu::dequantize(&q)?);
        println!("{scheme:12}{:7.1}{sqnr:10.2}{cpu_speed:10.1}{gpu_speed:>10}", bytes as f64 / 1e6);
    }
    Ok(())
}

fn sqnr_db(original: &[bf16], decoded: &[f32]) -> f64 {
    let (mut signal, mut noise) = (0.0, 0.0);
    for (original, &decoded) in original.iter().map(|value| value.to_f64()).zip(decoded) {
        signal += original.powi(2);
        noise += (original - f64::from(decoded)).powi(2);
    }
    10.0 * (signal / noise).log10()
}
