//! Which kernels the conformance tests' requests reach, and how well each uses the memory that it
//! touches. Only the simulator can tell, so these run on it even where there is a GPU.

mod common;
#[path = "../build/modules.rs"]
mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use common::Sample;
use common::kernels::{CAST_LEN, Request, codecs, for_every_kernel, specialized};
use common::machine::simulated_gpus;
use mxcast::cuda::{AsDeviceView, DeviceMatrix, Gpu};
use mxcast::math::Function;
use mxcast::{Format, Scheme, bf16, f16};
use mxcast_sim::Record;

const LEAST_SECTOR_USE: f64 = 0.9;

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
            record
                .launches
                .iter_mut()
                .for_each(|launch| launch.sectors.retain(|&(address, _)| is_kept(address)));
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
        launch.sectors.retain(|&(address, _)| address >= first);
    }
    record
}

/// Each launch on a GPU of each tier up to `tiers`, by the name of its module.
fn launches(
    tiers: usize,
    requests: impl Fn(Scheme) -> Vec<Request> + Copy,
    cast_len: usize,
) -> Vec<(String, mxcast_sim::Launch)> {
    let mut all = Vec::new();
    for gpu in &simulated_gpus()[..tiers] {
        let by_type = [
            (f32::NAME, run::<f32>(gpu, requests, cast_len)),
            (f16::NAME, run::<f16>(gpu, requests, cast_len)),
            (bf16::NAME, run::<bf16>(gpu, requests, cast_len)),
            (modules::MATH, vec![run_math(gpu, cast_len)]),
        ];
        for (value, records) in by_type {
            let launches = records.into_iter().flat_map(|record| record.launches);
            all.extend(launches.map(|launch| {
                (format!("{}/{value}/{}.ptx", launch.target, launch.kernel), launch)
            }));
        }
    }
    all
}

#[test]
fn every_shipped_kernel_is_reached() {
    let reached: BTreeSet<_> =
        launches(3, for_every_kernel, CAST_LEN).into_iter().map(|(name, _)| name).collect();
    let shipped = modules::all(Path::new(env!("CARGO_MANIFEST_DIR"))).unwrap();
    assert_eq!(shipped.iter().filter(|name| !reached.contains(*name)).collect::<Vec<_>>(), [""; 0]);
}

/// Rows start on sectors here; others share their end sectors between warps.
/// `scripts/check_ptx.py` reads what this prints.
#[test]
fn warps_use_the_sectors_that_they_touch() {
    let mut totals = BTreeMap::<String, (u64, u64)>::new();
    for (name, launch) in launches(2, |scheme| specialized(scheme, [4, 256], [128, 128]), 1024) {
        let (used, touched) = totals.entry(name).or_default();
        *used += launch.sectors.iter().map(|&(_, bytes)| u64::from(bytes)).sum::<u64>();
        *touched += 32 * launch.sectors.len() as u64;
    }
    totals.retain(|_, (_, touched)| *touched > 0);
    assert!(totals.len() > 200, "{totals:?}");
    for (name, (used, touched)) in totals {
        let share = used as f64 / touched as f64;
        println!("{name} uses {share:.3} of its sectors");
        assert!(share >= LEAST_SECTOR_USE, "{name}");
    }
}
