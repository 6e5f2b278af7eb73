//! Indexing beyond 2^32 elements. The matrices are zero but for their last rows.

pub mod common;

use common::backend::assemble;
use common::machine::{announce, describe, real_gpu, simulated_gpus, tiers_of};
use common::{assert_same, assert_same_quantized, mx_schemes};
use mxcast::cuda::cust::device::Device;
use mxcast::cuda::{AsDeviceView, AsDeviceViewMut, DeviceMatrix, Gpu};
use mxcast::{
    Codec, Format, Matrix, Quantized, Recipe, Rounding, Scheme, Seed, bf16, cpu, reference,
};

const TAIL_ROWS: usize = 3;
/// Enough thread blocks for the last rows, in any kernel.
const LAST_BLOCKS: u32 = 16;

struct Case {
    recipe: Recipe,
    rows: usize,
    cols: usize,
    tail: Vec<bf16>,
    expected: Quantized,
}

impl Case {
    fn new(scheme: Scheme, cols: usize) -> Self {
        let tail: Vec<_> = (0..TAIL_ROWS * cols)
            .map(|index| bf16::from_f32((index as f32).sin() * index as f32))
            .collect();
        // With most thread blocks left out, a global scale cannot be computed.
        let recipe = if scheme.has_global_scale() {
            Recipe::new(scheme).global_scale(2.0)
        } else {
            Recipe::new(scheme)
        };
        let expected =
            reference::quantize(&recipe, Matrix::new(&tail, TAIL_ROWS, cols).unwrap()).unwrap();
        Self { recipe, rows: (1_usize << 32).div_ceil(cols) + TAIL_ROWS + 1, cols, tail, expected }
    }

    fn check_on(&self, gpu: &Gpu) -> mxcast::Result<()> {
        let (stream, len) = (gpu.stream()?, self.rows * self.cols);
        let (tail, context) = (len - self.tail.len().., (describe(gpu), self.recipe, self.cols));
        let mut values = gpu.zeroed::<bf16>(len, &stream)?;
        gpu.copy_into(
            &gpu.upload(&self.tail, &stream)?,
            &mut values.view_mut().slice(tail.clone())?,
            &stream,
        )?;

        // The first thread block, which the simulator leaves out, is the one to write a global scale.
        let (layout, global) = (self.recipe.layout(self.rows, self.cols)?, 2_f32.to_le_bytes());
        let [codes, scales] =
            [layout.code_bytes(), layout.scale_bytes()].map(|len| gpu.zeroed(len, &stream));
        let mut q = assemble(layout, [codes?, scales?, gpu.upload(&global, &stream)?]);
        mxcast_sim::run_only_last_blocks(LAST_BLOCKS);
        let matrix = DeviceMatrix::new(&values, self.rows, self.cols)?;
        gpu.quantize_into(&self.recipe, matrix, &mut q, &stream)?;
        let codes = q.codes().view().slice(q.codes().len() - self.expected.codes().len()..)?;
        let scales = q.scales().view().slice(q.scales().len() - self.expected.scales().len()..)?;
        let got = gpu.download_quantized(
            &assemble(
                self.expected.layout(),
                [codes, scales, q.global_scale_buffer().unwrap_or(q.codes()).view()],
            ),
            &stream,
        )?;
        assert_same_quantized(&got, &self.expected, &context);

        gpu.dequantize_into(&q, &mut values, &stream)?;
        let got = gpu.download(&values.view().slice(tail)?, &stream)?;
        assert_same(&got, &reference::dequantize(&self.expected)?, &context);
        Ok(())
    }
}

fn check_cast_on(gpu: &Gpu, format: Format, len: usize) -> mxcast::Result<()> {
    let (stream, start) = (gpu.stream()?, 1 << 32);
    let codec = Codec::new(format).rounding(Rounding::Stochastic(Seed::new(1)))?;
    let tail: Vec<_> =
        (start..len).map(|index| bf16::from_f32((index % 997) as f32 / 37.0)).collect();
    let expected = reference::encode(&codec.skip(start as u64), &tail)?;
    let mut values = gpu.zeroed::<bf16>(len, &stream)?;
    gpu.copy_into(&gpu.upload(&tail, &stream)?, &mut values.view_mut().slice(start..)?, &stream)?;

    mxcast_sim::run_only_last_blocks(LAST_BLOCKS);
    let codes = gpu.encode(&codec, &values, &stream)?;
    assert_same(
        &gpu.download(&codes.view().slice(codes.len() - expected.len()..)?, &stream)?,
        &expected,
        &codec,
    );
    gpu.decode_into(&codec, &codes, &mut values, &stream)?;
    let decoded = reference::decode(&codec, &expected, tail.len())?;
    assert_same(&gpu.download(&values.view().slice(start..)?, &stream)?, &decoded, &codec);
    Ok(())
}

#[test]
fn on_the_gpu() {
    let has_room = |_: &Gpu| Device::get_device(0).unwrap().total_memory().unwrap() >= 15 << 30;
    let gpus = real_gpu().ok().filter(has_room).map_or_else(simulated_gpus, tiers_of);
    for gpu in gpus {
        announce(&format!(
            "indexing beyond 2^32 elements, which takes 15 GiB, runs on {}",
            describe(&gpu)
        ));
        for (scheme, cols) in mx_schemes()
            .chain([
                Scheme::Nvfp4,
                Scheme::Nvfp4CompressedTensors,
                Scheme::Fp8Tile1x128,
                Scheme::Fp8Row,
            ])
            .flat_map(|scheme| [(scheme, 1024), (scheme, 1001)])
        {
            Case::new(scheme, cols).check_on(&gpu).unwrap();
        }
        // The dense kernels and then the general ones, with a tail; and the general ones alone.
        for (format, len) in [(Format::E3m2, (1 << 32) + 4099), (Format::E5m3fnu, (1 << 32) + 4096)]
        {
            check_cast_on(&gpu, format, len).unwrap();
        }
    }
}

#[test]
#[ignore = "takes 11 GiB of memory; scripts/check-bundle.sh runs it"]
fn on_the_cpu() {
    for cols in [1024, 1001] {
        let case = Case::new(Scheme::Mxfp4, cols);
        let mut values: Vec<bf16> = bytemuck::zeroed_vec(case.rows * cols);
        let start = values.len() - case.tail.len();
        values[start..].copy_from_slice(&case.tail);
        let q =
            cpu::quantize(&case.recipe, Matrix::new(&values, case.rows, cols).unwrap()).unwrap();
        assert!(
            q.codes().ends_with(case.expected.codes())
                && q.scales().ends_with(case.expected.scales())
        );
        cpu::dequantize_into(&q, &mut values).unwrap();
        assert_same(&values[start..], &reference::dequantize(&case.expected).unwrap(), &cols);
    }
}
