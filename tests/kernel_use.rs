//! Which modules a tier loads, and how well each kernel uses the memory that it touches. Only the simulator
//! can tell, so these run on it even where there is a GPU.

pub mod common;

use std::collections::BTreeMap;

use common::Sample;
use common::backend::Backend;
use common::kernels::{Request, codecs, specialized};
use common::machine::simulated_gpu;
use common::product::SCHEMES;
use common::requests::for_each_template;
use mxcast::cuda::{AsDeviceView, DeviceLinear, DeviceMatrix, Gpu, Tier};
use mxcast::math::Function;
use mxcast::{Format, Recipe, ScaleRule, Scheme, bf16, f16};
use mxcast_kernels::internal::Generation;
use mxcast_sim::{Launch, Record};

const LEAST_SECTOR_USE: f64 = 0.9;

/// The launches for each scheme's requests, for each cast of `cast_len` values, and for each function.
fn launches(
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

/// The target and the key, which the loader puts in a module's first line.
fn module_name(launch: &Launch) -> &str {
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

#[test]
fn blackwells_modules_differ_only_in_their_headers() {
    let first: &Gpu = Box::leak(Box::new(simulated_gpu(Tier::Sm100)));
    let all = (0..mxcast_sim::DEVICES.len()).filter_map(|ordinal| Gpu::new(ordinal).ok());
    let family =
        Vec::from_iter(all.filter(|gpu| gpu.target_and_generation().1 == Generation::Blackwell));
    mxcast_sim::skip_kernels();
    for request in for_each_template() {
        (request.run)(Backend::Gpu(first));
    }
    let keys = first.loaded_kernels();
    assert!(keys.len() > 300 && family.len() == 5);
    for key in keys {
        let body = |gpu: &Gpu| {
            gpu.module_text(&key).unwrap().split_once(".address_size").unwrap().1.to_owned()
        };
        let expected = body(first);
        assert!(family.iter().all(|gpu| body(gpu) == expected), "{key}");
    }
}

/// Rows start on sectors here; others share their end sectors between warps.
#[test]
fn each_warp_uses_the_sectors_that_it_touches() {
    let mut least = BTreeMap::<String, f64>::new();
    let gpu = simulated_gpu(Tier::Sm90);
    let requests = |scheme| {
        let search = Recipe::new(scheme).scale_rule(ScaleRule::Search);
        let searches = [[4, 256], [128, 128]].map(|shape| (search, shape, 0));
        let mut requests = specialized(scheme, [4, 256], [128, 128]);
        requests.extend(searches.into_iter().filter(|_| search.layout(1, 1).is_ok()));
        requests
    };
    for launch in launches(&gpu, requests, 1024) {
        for warp in launch.sectors.iter().filter(|warp| !warp.is_empty()) {
            let used: u32 = warp.iter().map(|&(_, bytes)| bytes).sum();
            let share = least.entry(module_name(&launch).to_owned()).or_insert(1.0);
            *share = share.min(f64::from(used) / (32 * warp.len()) as f64);
        }
    }
    assert!(least.len() > 200, "{least:?}");
    least.retain(|_, share| *share < LEAST_SECTOR_USE);
    assert_eq!(least, BTreeMap::new());
}

/// For one batch. A row of scales fills whole sectors here; others share their end sectors between warps.
#[test]
fn a_product_reads_each_weight_once_in_whole_sectors_and_has_no_bank_conflict() {
    let (gpu, [outputs, cols]) = (simulated_gpu(Tier::Sm90), [40, 2048]);
    let stream = gpu.stream().unwrap();
    let zeros = gpu.zeroed::<f32>(outputs * cols, &stream).unwrap();
    for (scheme, rows) in
        SCHEMES.into_iter().flat_map(|scheme| [1, 4, 8, 16, 32].map(|rows| (scheme, rows)))
    {
        // Zeroed buffers would not do: a global scale of zero takes the slow way, in f64.
        let zeros = DeviceMatrix::new(&zeros, outputs, cols).unwrap();
        let (q, x) = (
            gpu.quantize(&Recipe::new(scheme), zeros, &stream).unwrap(),
            gpu.zeroed::<f32>(rows * cols, &stream).unwrap(),
        );
        let linear = DeviceLinear::<f32>::new(&q);
        let x = DeviceMatrix::new(&x, rows, cols).unwrap();
        let launches = mxcast_sim::record(|| _ = gpu.matmul(x, linear, &stream).unwrap()).launches;
        let launch = launches.last().unwrap();
        // Several lanes share an FP8 scale.
        let has_own_scales = scheme.scale_format() != Format::F32;
        for buffer in [q.codes(), q.scales()].into_iter().take(1 + usize::from(has_own_scales)) {
            let own = buffer.view().address()..buffer.view().address() + buffer.len() as u64;
            let mut sectors: Vec<_> = launch
                .sectors
                .iter()
                .flatten()
                .filter(|(address, _)| own.contains(address))
                .copied()
                .collect();
            sectors.sort();
            let each_whole: Vec<_> = own.clone().step_by(32).map(|address| (address, 32)).collect();
            assert_eq!(sectors, each_whole, "{}", module_name(launch));
            assert!(launch.loaded_again.range(own).next().is_none(), "{}", module_name(launch));
        }
        assert_eq!(launch.bank_conflicts, 0, "{}", module_name(launch));
    }
}

/// Each lane loads a pass in at least eight loads, so a lead of that many is a turn of the loop.
#[test]
fn a_product_prefetches_each_line_a_turn_before_it_loads_it() {
    let (gpu, [outputs, passes]) = (simulated_gpu(Tier::Sm90), [8, 4]);
    let stream = gpu.stream().unwrap();
    let zeros = gpu.zeroed::<f32>(outputs * passes * 1024, &stream).unwrap();
    let of_rows = |rows| DeviceMatrix::strided(&zeros, rows, passes * 1024, passes * 1024).unwrap();
    let by_rows = SCHEMES
        .into_iter()
        .filter(|scheme| scheme.block_shape().0 == Some(1) && scheme.block_shape().1.is_some());
    for (scheme, rows) in by_rows.flat_map(|scheme| [(scheme, 1), (scheme, 8)]) {
        let q = gpu.quantize(&Recipe::new(scheme), of_rows(outputs), &stream).unwrap();
        let linear = DeviceLinear::<f32>::new(&q);
        let launches =
            mxcast_sim::record(|| _ = gpu.matmul(of_rows(rows), linear, &stream).unwrap()).launches;
        for buffer in [q.codes(), q.scales()] {
            let (start, pitch) = (buffer.view().address(), (buffer.len() / outputs) as u64);
            let leads = launches[1]
                .leads
                .iter()
                .filter(|(line, _)| (start..start + buffer.len() as u64).contains(line));
            assert_eq!(leads.clone().count(), buffer.len() / 128);
            for (line, lead) in leads {
                let is_of_first_pass = (line - start) % pitch < pitch / passes as u64;
                assert!(
                    is_of_first_pass || lead.is_some_and(|loads| loads >= 8),
                    "{}: {lead:?}",
                    module_name(&launches[1])
                );
            }
        }
    }
}

#[test]
fn a_mixture_reads_an_expert_once_for_each_batch_of_its_rows_in_three_launches_and_no_wait() {
    let (gpu, [count, outputs, cols, tokens]) = (simulated_gpu(Tier::Sm90), [8, 32, 512, 32]);
    let stream = gpu.stream().unwrap();
    let zeros = gpu.zeroed::<f32>(count * outputs * cols, &stream).unwrap();
    let stack = DeviceMatrix::new(&zeros, count * outputs, cols).unwrap().stacked(count).unwrap();
    let q = gpu.quantize(&Recipe::new(Scheme::Nvfp4), stack, &stream).unwrap();
    // There are 8 routes to an expert on average, so a batch has 16.
    let (routes, batches) = ([1, 0, 16, 17, 0, 27, 2, 1], [1, 0, 1, 2, 0, 2, 1, 1]);
    let sorted = Vec::from_iter((0..count).flat_map(|expert| vec![expert as i32; routes[expert]]));
    let indices = Vec::from_iter((0..sorted.len()).map(|at| sorted[at * 27 % sorted.len()]));
    let (indices, weights) =
        (gpu.upload(&indices, &stream).unwrap(), gpu.zeroed::<f32>(2 * tokens, &stream).unwrap());

    let x = DeviceMatrix::strided(&zeros, tokens, cols, cols).unwrap();
    let linear = DeviceLinear::new(&q).experts(count, &indices).expert_weights(2, &weights);
    let mut scratch = gpu.zeroed(linear.scratch_len(x).unwrap(), &stream).unwrap();
    let mut y = gpu.zeroed::<f32>(tokens * outputs, &stream).unwrap();
    let mut multiply =
        || gpu.matmul_into(x, linear.clone(), &mut y, &mut scratch, &stream).unwrap();
    multiply();
    let Record { launches, calls, .. } = mxcast_sim::record(multiply);
    assert_eq!(launches.len(), 3);
    assert!(launches[1].kernel.starts_with("matmul_mma"));
    assert!(
        !calls.iter().any(|call| call.contains("Synchronize") || call.contains("Mem")),
        "{calls:?}"
    );

    let (start, bytes) = (q.codes().view().address(), (q.codes().len() / count) as u64);
    let readings = std::array::from_fn(|expert| {
        let own = start + expert as u64 * bytes..start + (expert as u64 + 1) * bytes;
        launches[1].sectors.iter().flatten().filter(|(sector, _)| own.contains(sector)).count()
            as u64
            * 32
            / bytes
    });
    assert_eq!(readings, batches);
}
