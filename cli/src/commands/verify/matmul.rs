//! The suites of the matrix product: `matmul/SCHEME`.

#[cfg(feature = "cuda")]
use mxcast::cuda::{DeviceLinear, DeviceMatrix, Gpu};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{Layout, Linear, Matrix, Quantized, Result, Scheme, bf16, f16, reference};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};

#[cfg(feature = "cuda")]
use super::backend::on_gpu;
use super::backend::{Backend, assemble};
use super::blocks::sample;
use super::suite::Suite;
use super::wide::Wide;

/// Matrices are square, so that y has a value for each of x's. A GPU reads 1024 weights of a row at a
/// time, and takes NVFP4's rows to another kernel if they have an odd number of blocks.
const SIDES: [usize; 2] = [1056, 130];
const EXPERTS: usize = 3;

pub fn suites() -> impl Iterator<Item = Suite> {
    Scheme::ALL.iter().filter(|scheme| scheme.has_matmul()).map(|&scheme| {
        let mut suite = Suite::new(format!("matmul/{scheme}"), Tolerance::EqualBits);
        let [long, ragged] = SIDES;
        // Each size of batch has a kernel of its own.
        for rows in [1, 2, 3, 8, 16, 33] {
            add::<bf16>(&mut suite, scheme, [rows, long], 1);
        }
        for experts in [1, EXPERTS] {
            add::<f16>(&mut suite, scheme, [9, ragged], experts);
            add::<f32>(&mut suite, scheme, [9, ragged], experts);
        }
        suite
    })
}

fn add<T: Wide>(suite: &mut Suite, scheme: Scheme, [rows, side]: [usize; 2], experts: usize) {
    suite.add(format!("{rows}x{side} {}, a stack of {experts}", T::NAME), move |runner| {
        let mut x = sample::<T>(rows * side);
        if let [.., _, last] = &mut x.chunks_mut(side).collect::<Vec<_>>()[..] {
            last[side / 2] = T::near(f32::INFINITY);
        }
        let layer = Layer {
            weights: weights(Layout::new(scheme, experts * side, side)?)?,
            bias: sample(experts * side),
            indices: (experts > 1)
                .then(|| (0..rows).map(|row| (row * row % experts) as i32).collect()),
            rows,
        };
        runner.compare(
            Inputs::list(x),
            rows * side,
            |x, y| {
                reference::matmul(layer.x(x)?, layer.linear()).map(|all| y.copy_from_slice(&all))
            },
            |backend, x, y| layer.multiply(backend, x, y),
        )
    });
}

/// Any codes. The first rows have any scale, NaN and huge ones too, and the rest have small ones.
fn weights(layout: Layout) -> Result<Quantized> {
    let (mut rng, mut codes) = (Xoshiro256PlusPlus::seed_from_u64(3), vec![0; layout.code_bytes()]);
    rng.fill_bytes(&mut codes);
    let small = if layout.scheme().has_global_scale() { 0..48 } else { 116..124 };
    let scale = |index| match index / layout.scale_shape().1 {
        ..8 => rng.random(),
        _ => rng.random_range(small.clone()),
    };
    let scales = (0..layout.scale_bytes()).map(scale).collect();
    assemble(layout, codes, scales, 0.37_f32.to_le_bytes())
}

struct Layer<T> {
    weights: Quantized,
    bias: Vec<T>,
    indices: Option<Vec<i32>>,
    rows: usize,
}

impl<T: Wide> Layer<T> {
    fn x<'a>(&self, values: &'a [T]) -> Result<Matrix<'a, T>> {
        Matrix::new(values, self.rows, self.weights.layout().cols())
    }

    fn linear(&self) -> Linear<'_, T> {
        let linear = Linear::new(&self.weights).bias(&self.bias);
        self.indices.iter().fold(linear, |linear, indices| linear.experts(EXPERTS, indices))
    }

    fn multiply(&self, backend: &Backend, x: &[T], y: &mut [T]) -> Result<()> {
        match backend {
            Backend::Cpu(cpu) => cpu.matmul_into(self.x(x)?, self.linear(), y),
            #[cfg(feature = "cuda")]
            Backend::Gpu(gpu) => on_gpu(gpu, y, |y, stream| {
                let (x, cols) = (gpu.upload(x, stream)?, self.weights.layout().cols());
                let (weights, bias) =
                    (gpu.upload_quantized(&self.weights, stream)?, gpu.upload(&self.bias, stream)?);
                let indices =
                    self.indices.as_ref().map(|all| gpu.upload(all, stream)).transpose()?;
                let linear = DeviceLinear::new(&weights).bias(&bias);
                let linear =
                    indices.iter().fold(linear, |linear, indices| linear.experts(EXPERTS, indices));
                let mut scratch = gpu.zeroed(Gpu::matmul_scratch_len(self.rows, cols)?, stream)?;
                gpu.matmul_into(
                    DeviceMatrix::new(&x, self.rows, cols)?,
                    linear,
                    y,
                    &mut scratch,
                    stream,
                )
            }),
        }
    }
}
