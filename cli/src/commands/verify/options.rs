//! The suites of the options of training and serving: `options/SCHEME`.

#[cfg(feature = "cuda")]
use mxcast::cuda::{DeviceMatrix, Gpu};
use mxcast::verify::{Inputs, Tolerance};
use mxcast::{
    Hadamard, Matrix, Orientation, Quantized, Recipe, Result, ScaleLayout, Scheme, bf16, cpu,
    reference,
};

use super::backend::Backend;
use super::blocks::sample;
use super::casts::SEED;
use super::suite::Suite;

const ROWS: usize = 160;
const COLS: usize = 32;
const GROUP_ENDS: [i32; 3] = [5, 5, 140];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// There and back, by way of the codes.
    Plain,
    Stacked,
    Grouped,
    /// There and back in one pass.
    Fake,
    /// Decoded once its scales have been put in this order.
    Reordered(ScaleLayout),
    /// Written over rows that indices pick, and read from those.
    Picked,
}

pub fn suites() -> impl Iterator<Item = Suite> {
    Scheme::ALL.iter().map(|&scheme| {
        let (mut suite, plain) =
            (Suite::new(format!("options/{scheme}"), Tolerance::EqualBits), Recipe::new(scheme));
        let (rotated, squares) =
            (plain.rotation(Hadamard::TRANSFORMER_ENGINE), plain.square_blocks());
        let mut cases = vec![
            ("rotated rows", rotated, Way::Plain),
            ("rotated columns", rotated.orientation(Orientation::Columns), Way::Plain),
            ("square blocks by columns", squares.orientation(Orientation::Columns), Way::Plain),
            ("a stack", plain, Way::Stacked),
            ("row groups", plain, Way::Grouped),
            ("swizzled row groups", plain.scale_layout(ScaleLayout::Swizzled), Way::Grouped),
            ("one pass", plain, Way::Fake),
            ("one pass, rotated and stochastic", rotated.stochastic(SEED), Way::Fake),
            ("one pass in square blocks", squares, Way::Fake),
            (
                "swizzled scales made linear",
                plain.scale_layout(ScaleLayout::Swizzled),
                Way::Reordered(ScaleLayout::Linear),
            ),
            (
                "scaled_mm's scales made DeepGEMM's",
                plain.scale_layout(ScaleLayout::ScaledMm),
                Way::Reordered(ScaleLayout::DeepGemm),
            ),
        ];
        cases.extend((scheme.block_shape().0 <= Some(1)).then_some((
            "picked rows",
            plain,
            Way::Picked,
        )));
        for (name, recipe, way) in
            cases.into_iter().filter(|(_, recipe, _)| recipe.layout(ROWS, COLS).is_ok())
        {
            suite.add(name.to_owned(), move |runner| {
                runner.compare(
                    Inputs::list(sample::<bf16>(ROWS * COLS)),
                    ROWS * COLS,
                    |values, results: &mut [bf16]| {
                        on_reference(&recipe, way, values).map(|all| results.copy_from_slice(&all))
                    },
                    |backend, values, results| {
                        let all = match backend {
                            Backend::Cpu(cpu) => on_cpu(cpu, &recipe, way, values),
                            #[cfg(feature = "cuda")]
                            Backend::Gpu(gpu) => on_gpu(gpu, &recipe, way, values),
                        };
                        all.map(|all| results.copy_from_slice(&all))
                    },
                )
            });
        }
        suite
    })
}

/// Some repeat, and one picks no row.
fn indices() -> Vec<i32> {
    (0..ROWS as i32).map(|row| row * row % 101 - 1).collect()
}

fn matrix(way: Way, values: &[bf16]) -> Result<Matrix<'_, bf16>> {
    let matrix = Matrix::new(values, ROWS, COLS)?;
    match way {
        Way::Stacked => matrix.stacked(2),
        Way::Grouped => matrix.group_ends(&GROUP_ENDS),
        _ => Ok(matrix),
    }
}

fn on_reference(recipe: &Recipe, way: Way, values: &[bf16]) -> Result<Vec<bf16>> {
    let mut q = reference::quantize(recipe, matrix(way, values)?)?;
    if way != Way::Picked {
        return reference::dequantize(&q);
    }
    reference::quantize_rows_into(recipe, matrix(way, values)?, &indices(), &mut q)?;
    reference::dequantize_rows(&q, &indices())
}

fn on_cpu(cpu: &cpu::Cpu, recipe: &Recipe, way: Way, values: &[bf16]) -> Result<Vec<bf16>> {
    let input = matrix(way, values)?;
    let mut q: Quantized = cpu.quantize(recipe, input)?;
    match way {
        Way::Fake => cpu.fake_quantize(recipe, input),
        Way::Reordered(order) => {
            let scales = cpu::reorder_scales(&q, order)?;
            cpu.dequantize(&q.with_scales(order, scales)?)
        }
        Way::Picked => {
            cpu.quantize_rows_into(recipe, input, &indices(), &mut q)?;
            cpu.dequantize_rows(&q, &indices())
        }
        _ => cpu.dequantize(&q),
    }
}

#[cfg(feature = "cuda")]
fn on_gpu(gpu: &Gpu, recipe: &Recipe, way: Way, values: &[bf16]) -> Result<Vec<bf16>> {
    let stream = &gpu.stream()?;
    let (values, ends, indices) = (
        gpu.upload(values, stream)?,
        gpu.upload(&GROUP_ENDS, stream)?,
        gpu.upload(&indices(), stream)?,
    );
    let input = DeviceMatrix::new(&values, ROWS, COLS)?;
    let input = match way {
        Way::Stacked => input.stacked(2)?,
        Way::Grouped => input.group_ends(&ends),
        _ => input,
    };
    let mut q = gpu.quantize(recipe, input, stream)?;
    let results = match way {
        Way::Fake => gpu.fake_quantize(recipe, input, stream),
        Way::Reordered(order) => {
            let scales = gpu.reorder_scales(&q, order, stream)?;
            gpu.dequantize(&q.with_scales(order, scales)?, stream)
        }
        Way::Picked => {
            gpu.quantize_rows_into(recipe, input, &indices, &mut q, stream)?;
            gpu.dequantize_rows(&q, &indices, stream)
        }
        _ => gpu.dequantize(&q, stream),
    };
    gpu.download(&results?, stream)
}
