//! Each operation beside a copy, on the CPU and on a GPU if there is one. Throughput counts bytes
//! read and written. Criterion keeps baselines, for judging a change; `mxcast bench` prints a table.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use mxcast::cpu::Cpu;
use mxcast::cuda::{DeviceMatrix, Gpu};
use mxcast::{Codec, Format, Layout, Matrix, Quantized, Recipe, Scheme, Seed, Value, bf16, f16};
use mxcast_driver as _;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const COLS: usize = 16384;

fn sample<T>(rows: usize, narrow: fn(f32) -> T) -> Vec<T> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    (0..rows * COLS).map(|_| narrow(rng.random_range(-1.0..1.0) * rng.random::<f32>())).collect()
}

fn codecs() -> impl Iterator<Item = Codec> {
    Format::ALL.iter().copied().filter(|format| format.is_narrow()).map(Codec::new)
}

fn moved<T>(values: &[T], layout: Layout) -> Throughput {
    Throughput::BytesDecimal(
        (size_of_val(values) + layout.code_bytes() + layout.scale_bytes()) as u64,
    )
}

fn on_cpu<T: Value>(criterion: &mut Criterion, name: &str, narrow: fn(f32) -> T) {
    const ROWS: usize = 4096;
    let (cpu, values) = (Cpu::new().threads(NonZeroUsize::MIN), sample(ROWS, narrow));
    let (matrix, mut out) = (Matrix::new(&values, ROWS, COLS).unwrap(), values.clone());
    let mut group = criterion.benchmark_group(format!("cpu/{name}"));
    group.throughput(Throughput::BytesDecimal(2 * size_of_val(&*values) as u64));
    group.bench_function("copy", |bencher| {
        bencher.iter(|| black_box(&mut out).copy_from_slice(&values))
    });
    for &scheme in Scheme::ALL {
        let recipe = Recipe::new(scheme);
        let mut q: Quantized = cpu.quantize(&recipe, matrix).unwrap();
        group.throughput(moved(&values, q.layout()));
        group.bench_function(format!("quantize/{scheme}"), |bencher| {
            bencher.iter(|| cpu.quantize_into(&recipe, matrix, black_box(&mut q)).unwrap());
        });
        group.bench_function(format!("dequantize/{scheme}"), |bencher| {
            bencher.iter(|| cpu.dequantize_into(&q, black_box(&mut out)).unwrap());
        });
        group.bench_function(format!("stochastic/{scheme}"), |bencher| {
            bencher.iter(|| {
                cpu.quantize_into(&recipe.stochastic(Seed::new(0)), matrix, black_box(&mut q))
                    .unwrap()
            });
        });
    }
    for codec in codecs() {
        let mut codes = cpu.encode(&codec, &values).unwrap();
        group.throughput(Throughput::BytesDecimal((size_of_val(&*values) + codes.len()) as u64));
        group.bench_function(format!("encode/{}", codec.format()), |bencher| {
            bencher.iter(|| cpu.encode_into(&codec, &values, black_box(&mut codes)).unwrap());
        });
        group.bench_function(format!("decode/{}", codec.format()), |bencher| {
            bencher.iter(|| cpu.decode_into(&codec, &codes, black_box(&mut out)).unwrap());
        });
    }
}

fn on_gpu<T: Value>(criterion: &mut Criterion, gpu: &Gpu, name: &str, narrow: fn(f32) -> T) {
    const ROWS: usize = 16384;
    let (stream, values) = (gpu.stream().unwrap(), sample(ROWS, narrow));
    let (input, mut out) =
        (gpu.upload(&values, &stream).unwrap(), gpu.zeroed::<T>(values.len(), &stream).unwrap());
    let matrix = DeviceMatrix::new(&input, ROWS, COLS).unwrap();
    let mut group = criterion.benchmark_group(format!("gpu/{name}"));
    let mut bench = |name: String, throughput, queue: &mut dyn FnMut() -> mxcast::Result<()>| {
        group.throughput(throughput).bench_function(name, |bencher| {
            bencher.iter_custom(|runs| {
                gpu.time(&stream, || (0..runs).try_for_each(|_| queue())).unwrap()
            });
        });
    };
    let copied = Throughput::BytesDecimal(2 * size_of_val(&*values) as u64);
    bench("copy".to_owned(), copied, &mut || gpu.copy_into(&input, &mut out, &stream));
    for &scheme in Scheme::ALL {
        let recipe = Recipe::new(scheme);
        let mut q = gpu.quantize(&recipe, matrix, &stream).unwrap();
        let bytes = moved(&values, q.layout());
        bench(format!("quantize/{scheme}"), bytes.clone(), &mut || {
            gpu.quantize_into(&recipe, matrix, &mut q, &stream)
        });
        bench(format!("dequantize/{scheme}"), bytes.clone(), &mut || {
            gpu.dequantize_into(&q, &mut out, &stream)
        });
        let recipe = recipe.stochastic(Seed::new(0));
        bench(format!("stochastic/{scheme}"), bytes, &mut || {
            gpu.quantize_into(&recipe, matrix, &mut q, &stream)
        });
    }
    for codec in codecs() {
        let (format, mut codes) = (codec.format(), gpu.encode(&codec, &input, &stream).unwrap());
        let bytes = Throughput::BytesDecimal((size_of_val(&*values) + codes.len()) as u64);
        bench(format!("encode/{format}"), bytes.clone(), &mut || {
            gpu.encode_into(&codec, &input, &mut codes, &stream)
        });
        bench(format!("decode/{format}"), bytes, &mut || {
            gpu.decode_into(&codec, &codes, &mut out, &stream)
        });
    }
}

fn main() {
    let second = Duration::from_secs(1);
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(second / 2)
        .measurement_time(2 * second)
        .configure_from_args();
    on_cpu(&mut criterion, "f32", std::convert::identity);
    on_cpu(&mut criterion, "f16", f16::from_f32);
    on_cpu(&mut criterion, "bf16", bf16::from_f32);
    match Gpu::new(0) {
        Ok(gpu) => {
            on_gpu(&mut criterion, &gpu, "f32", std::convert::identity);
            on_gpu(&mut criterion, &gpu, "f16", f16::from_f32);
            on_gpu(&mut criterion, &gpu, "bf16", bf16::from_f32);
        }
        Err(error) => eprintln!("no GPU is timed: {error}"),
    }
    criterion.final_summary();
}
