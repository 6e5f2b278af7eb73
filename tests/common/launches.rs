//! What the simulator sees when requests are made of a GPU.

use mxcast::cuda::{AsDeviceView, DeviceLinear, DeviceMatrix, Gpu};
use mxcast::math::Function;
use mxcast::{Format, Hadamard, Layout, Recipe, ScaleLayout, ScaleRule, Scheme, Seed, bf16, f16};
use mxcast_sim::{Launch, Record};

use super::backend::assemble;
use super::kernels::{CAST_LEN, Request, codecs, for_every_kernel};
use super::product::SCHEMES;
use super::{Sample, searching_schemes};

/// At least one launch of every template.
pub fn all_launches(gpu: &Gpu) -> Vec<Launch> {
    let of_options = [of_options::<f32>(gpu), of_options::<bf16>(gpu)].into_iter().flatten();
    let weighted = [weighted::<f32>(gpu), weighted::<f16>(gpu), weighted::<bf16>(gpu)];
    launches(gpu, for_every_kernel, CAST_LEN)
        .into_iter()
        .chain(matmul_launches(gpu))
        .chain(of_options)
        .chain(weighted.into_iter().flatten())
        .collect()
}

/// Launches with rotations, square blocks, parts and seeds in memory, and round trips, for a scheme of each kind.
fn of_options<T: Sample>(gpu: &Gpu) -> Vec<Launch> {
    use Scheme::*;
    let (stream, [rows, cols]) = (gpu.stream().unwrap(), [256, 128]);
    let (values, ends) =
        (gpu.zeroed::<T>(rows * cols, &stream).unwrap(), gpu.zeroed::<i32>(2, &stream).unwrap());
    let (seed, indices) =
        (gpu.zeroed::<u64>(1, &stream).unwrap(), gpu.zeroed::<i32>(rows, &stream).unwrap());
    let matrix = DeviceMatrix::new(&values, rows, cols).unwrap();
    let ragged = DeviceMatrix::strided(&values, rows, cols - 1, cols).unwrap();
    let (stack, groups) = (matrix.stacked(2).unwrap(), matrix.group_ends(&ends));
    let calls = |scheme| {
        let plain = Recipe::new(scheme);
        let (swizzled, stochastic) =
            (plain.scale_layout(ScaleLayout::Swizzled), plain.stochastic(Seed::new(1)));
        let (of_columns, squares) =
            (plain.column_rotation(Hadamard::TRANSFORMER_ENGINE), plain.square_blocks());
        let rotated = plain.rotation(Hadamard::new(32, 0).unwrap());
        // Options that a scheme does not have launch nothing.
        for recipe in [plain, squares, of_columns, of_columns.stochastic(Seed::new(1))] {
            _ = gpu.quantize_both(&recipe, matrix, &stream);
        }
        for (recipe, input) in [
            (plain, matrix),
            (plain, ragged),
            (stochastic, matrix),
            (squares, matrix),
            (rotated, matrix),
        ] {
            _ = gpu.fake_quantize(&recipe, input, &stream);
        }
        for (recipe, input) in [
            (plain, stack),
            (plain, groups),
            (swizzled, groups),
            (rotated, matrix),
            (plain, matrix.seed(&seed).unwrap()),
        ] {
            let Ok(mut q) = gpu.quantize(&recipe, input, &stream) else { continue };
            gpu.dequantize::<T>(&q, &stream).unwrap();
            _ = gpu.reorder_scales(&q, ScaleLayout::Swizzled, &stream);
            _ = gpu.quantize_rows_into(&recipe, matrix, &indices, &mut q, &stream);
            _ = gpu.dequantize_rows::<T, _>(&q, &indices, &stream);
        }
    };
    let schemes = [
        Mxfp4,
        Mxfp8E4m3,
        Nvfp4,
        Nvfp4CompressedTensors,
        Nvfp4TransformerEngine,
        Fp8Tensor,
        Fp8Row,
        Fp8Tile128x128,
    ];
    mxcast_sim::record(|| schemes.into_iter().for_each(calls)).launches
}

/// Launches of each kernel that has a weighted search.
fn weighted<T: Sample>(gpu: &Gpu) -> Vec<Launch> {
    let stream = gpu.stream().unwrap();
    let calls = |scheme| {
        let search = Recipe::new(scheme).scale_rule(ScaleRule::Search);
        for (recipe, [rows, cols]) in
            [(search, [32, 256]), (search, [17, 83]), (search.stochastic(Seed::new(1)), [3, 41])]
        {
            let (values, importance) = (
                gpu.zeroed::<T>(rows * cols, &stream).unwrap(),
                gpu.zeroed(cols, &stream).unwrap(),
            );
            let matrix = DeviceMatrix::new(&values, rows, cols).unwrap();
            gpu.quantize(&recipe, matrix.importance(&importance).unwrap(), &stream).unwrap();
        }
    };
    mxcast_sim::record(|| searching_schemes().for_each(calls)).launches
}

/// The launches for each scheme's requests, for each cast of `cast_len` values, and for each function.
pub fn launches(
    gpu: &Gpu,
    requests: impl Fn(Scheme) -> Vec<Request> + Copy,
    cast_len: usize,
) -> Vec<Launch> {
    let records = [
        run::<f32>(gpu, requests, cast_len),
        run::<f16>(gpu, requests, cast_len),
        run::<bf16>(gpu, requests, cast_len),
        vec![run_math(gpu, cast_len)],
    ];
    records.into_iter().flatten().flat_map(|record| record.launches).collect()
}

/// The tier and the key, which the loader puts in a module's first line.
pub fn module_name(launch: &Launch) -> &str {
    launch.module.lines().next().unwrap().strip_prefix("// ").unwrap()
}

fn keep_sectors(launch: &mut Launch, is_kept: impl Fn(u64) -> bool) {
    launch.sectors.iter_mut().for_each(|warp| warp.retain(|&(address, _)| is_kept(address)));
}

/// A record for each call, less its accesses to scales.
fn run<T: Sample>(
    gpu: &Gpu,
    requests: impl Fn(Scheme) -> Vec<Request>,
    cast_len: usize,
) -> Vec<Record> {
    let (stream, mut records) = (gpu.stream().unwrap(), Vec::new());
    for (recipe, [rows, cols], gap) in Scheme::ALL.iter().flat_map(|&scheme| requests(scheme)) {
        let mut values = gpu.zeroed::<T>(rows * (cols + gap), &stream).unwrap();
        let mut q = gpu.zeroed_quantized(recipe.layout(rows, cols).unwrap(), &stream).unwrap();
        let kept = [
            (values.view().address(), size_of::<T>() * values.len()),
            (q.codes().view().address(), q.codes().len()),
        ];
        let matrix = DeviceMatrix::strided(&values, rows, cols, cols + gap).unwrap();
        let quantized =
            mxcast_sim::record(|| gpu.quantize_into(&recipe, matrix, &mut q, &stream).unwrap());
        let mut out =
            mxcast::cuda::AsDeviceViewMut::view_mut(&mut values).slice(..rows * cols).unwrap();
        let dequantized =
            mxcast_sim::record(|| gpu.dequantize_into(&q, &mut out, &stream).unwrap());
        for mut record in [quantized, dequantized] {
            let is_kept = |address| {
                kept.iter().any(|&(start, len)| (start..start + len as u64).contains(&address))
            };
            record.launches.iter_mut().for_each(|launch| keep_sectors(launch, is_kept));
            records.push(record);
        }
    }
    let values = gpu.zeroed::<T>(cast_len, &stream).unwrap();
    records.extend(codecs().map(|codec| {
        mxcast_sim::record(|| {
            let codes = gpu.encode(&codec, &values, &stream).unwrap();
            gpu.decode::<T>(&codec, &codes, cast_len, &stream).unwrap();
        })
    }));
    records
}

/// A call of each kernel that multiplies, with each size of batch.
fn matmul_launches(gpu: &Gpu) -> Vec<Launch> {
    fn run<T: Sample>(gpu: &Gpu) -> Vec<Launch> {
        let (stream, mut launches) = (gpu.stream().unwrap(), Vec::new());
        for (scheme, rows) in
            SCHEMES.into_iter().flat_map(|scheme| [1, 2, 4, 8, 16, 32].map(|rows| (scheme, rows)))
        {
            let (layout, x) =
                (Layout::new(scheme, 1, 32).unwrap(), gpu.zeroed::<T>(rows * 32, &stream).unwrap());
            let bytes = gpu.zeroed::<u8>(64, &stream).unwrap();
            for offset in [0, 8] {
                let parts = [offset..offset + layout.code_bytes(), 0..layout.scale_bytes(), 0..4];
                let q = assemble(layout, parts.map(|part| bytes.view().slice(part).unwrap()));
                let (x, linear) =
                    (DeviceMatrix::new(&x, rows, 32).unwrap(), DeviceLinear::<T>::new(&q));
                launches.extend(
                    mxcast_sim::record(|| _ = gpu.matmul(x, linear, &stream).unwrap()).launches,
                );
            }
        }
        launches
    }
    let opening = mxcast_sim::record(|| _ = gpu.try_tensor_cores().unwrap()).launches;
    [run::<f32>(gpu), run::<f16>(gpu), run::<bf16>(gpu), opening].into_iter().flatten().collect()
}

/// A call of each elementary function on so many elements, less its accesses to libm's tables.
fn run_math(gpu: &Gpu, len: usize) -> Record {
    let stream = gpu.stream().unwrap();
    let (singles, halves) = (gpu.zeroed(len, &stream).unwrap(), gpu.zeroed(len, &stream).unwrap());
    let mut record = mxcast_sim::record(|| {
        for &function in Function::ALL {
            gpu.apply(function, &singles, &stream).unwrap();
        }
        gpu.sincos(&singles, &stream).unwrap();
        gpu.hypot_f16(&halves, &halves, &stream).unwrap();
        for format in [Format::E2m3, Format::E4m3fn] {
            let codes = gpu.zeroed(mxcast::packed_len(format, len).unwrap(), &stream).unwrap();
            gpu.apply_codes(Function::Exp, format, &codes, len, &stream).unwrap();
        }
    });
    // The simulator puts tables below all allocations, and later allocations above earlier ones.
    let first = AsDeviceView::<f32>::view(&singles).address();
    for launch in &mut record.launches {
        keep_sectors(launch, |address| address >= first);
    }
    record
}
