//! How the host code treats the driver. These need other devices and failures on demand, so they
//! run on the simulator even where there is a GPU.

pub mod common;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::message;
use mxcast::call::Op;
use mxcast::cuda::cust::context::Context;
use mxcast::cuda::cust::device::Device;
use mxcast::cuda::cust::memory::DeviceBuffer;
use mxcast::cuda::{
    AsDeviceView, AsDeviceViewMut, DeviceLinear, DeviceMatrix, DeviceVec, ForeignStream, Gpu,
    OnStream, Tier, cust,
};
use mxcast::{Codec, Error, Format, Matrix, Orientation, Quantized, Recipe, Scheme};
use mxcast_sim as sim;

/// One test at a time, so that each can count what the devices hold.
fn simulator() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    sim::install();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn ordinal_of(capability: (u32, u32)) -> usize {
    sim::DEVICES.iter().position(|&device| device == capability).unwrap()
}

fn quantize_zeros(gpu: &Gpu) -> mxcast::Result<Quantized<DeviceVec<u8>>> {
    let stream = gpu.stream()?;
    let input = gpu.zeroed::<f32>(1024, &stream)?;
    gpu.quantize(&Recipe::new(Scheme::Mxfp4), DeviceMatrix::new(&input, 32, 32)?, &stream)
}

fn current_context() -> cust::sys::CUcontext {
    let mut current = std::ptr::null_mut();
    // SAFETY: the pointer is to a local.
    unsafe { cust::sys::cuCtxGetCurrent(&mut current) };
    current
}

#[test]
fn each_device_gets_the_newest_tier_that_it_can_run() {
    let _turn = simulator();
    for (capability, tier) in [
        ((7, 5), Tier::Portable),
        ((8, 0), Tier::Sm80),
        ((8, 9), Tier::Sm89),
        ((9, 0), Tier::Sm90),
        ((10, 1), Tier::Sm90),
        ((10, 3), Tier::Sm100),
        ((11, 0), Tier::Sm110),
        ((12, 0), Tier::Sm120),
        ((12, 1), Tier::Sm120),
    ] {
        let gpu = Gpu::new(ordinal_of(capability)).unwrap();
        assert_eq!((gpu.tier(), gpu.fallback(), gpu.warnings()), (tier, None, vec![]));
        quantize_zeros(&gpu).unwrap();
    }
    assert!(
        message(Gpu::with_tier(3, Tier::Sm100))
            .ends_with("sm_120 is not of the family that the sm_100 kernels are for")
    );
}

#[test]
fn a_tier_that_does_not_load_or_differs_gives_way_to_the_next_visibly() {
    let _turn = simulator();
    // A launch that reports success and does nothing stands for a wrong instruction.
    for (call, code, reason) in [
        ("jit", 222, "cannot load sm_120a/quantize_dense-bf16-e2m1-1x32"),
        ("cuLaunchKernel", 0, "the sm_120 kernels differ from the reference"),
    ] {
        sim::fail_next(call, code);
        let gpu = Gpu::new(3).unwrap();
        assert!(
            gpu.tier() == Tier::Sm90 && gpu.fallback().unwrap().to_string().contains(reason),
            "{gpu:?}"
        );
        let [warning] = &gpu.warnings()[..] else { panic!("{gpu:?}") };
        assert!(warning.contains("the slower sm_90 kernels, because") && warning.contains(reason));
        // No kernel of the refused tier is left to be found.
        let record = sim::record(|| drop(quantize_zeros(&gpu).unwrap()));
        assert!(record.launches[0].module.contains(".target sm_90"));
        let held = sim::live_objects(3);
        drop(gpu);
        let _hopper = Gpu::new(0).inspect(|gpu| drop(quantize_zeros(gpu).unwrap())).unwrap();
        assert_eq!(held, sim::live_objects(0));
    }
}

#[test]
fn tensor_cores_that_differ_give_way_to_dp4a() {
    let _turn = simulator();
    let multiplies_with = |gpu: &Gpu, instruction: &str| {
        let stream = gpu.stream().unwrap();
        let ones = gpu.upload(&[1.0_f32; 16 * 32], &stream).unwrap();
        let matrix = DeviceMatrix::new(&ones, 16, 32).unwrap();
        let q = gpu.quantize(&Recipe::new(Scheme::Mxfp4), matrix, &stream).unwrap();
        let record = sim::record(|| {
            let y = gpu.matmul(matrix, DeviceLinear::<f32>::new(&q), &stream).unwrap();
            assert_eq!(gpu.download(&y, &stream).unwrap(), [32.0; 16 * 16]);
        });
        record.launches[1].module.contains(instruction)
    };
    let sound = Gpu::new(0).unwrap();
    assert!(sound.uses_tensor_cores() && multiplies_with(&sound, "mma.sync"));

    // Fragments that come in another order, wrong sums of E4M3, and an instruction that the driver refuses.
    for [right, wrong, reason] in [
        [
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
            "ld.shared.v4.b32",
            "its tensor cores gave wrong sums",
        ],
        ["add.rn.f32", "mul.rn.f32", "its tensor cores gave wrong sums"],
        ["m16n8k32", "m1n1k1", "the driver cannot load sm_90/try_mma"],
    ] {
        let gpu = sim::with_planted_fault(right, wrong, || Gpu::new(0)).unwrap();
        assert_eq!((gpu.tier(), gpu.uses_tensor_cores()), (Tier::Sm90, false), "{wrong}");
        assert!(multiplies_with(&gpu, "dp4a"));
        let expected = format!("the sm_90 kernels without tensor cores, because {reason}");
        assert!(gpu.warnings().concat().contains(&expected), "{:?}", gpu.warnings());
    }
}

#[test]
fn an_old_driver_gets_the_newest_tier_that_it_knows() {
    let _turn = simulator();
    for (ptx, tier) in [((8, 6), Tier::Sm90), ((7, 8), Tier::Sm80), ((6, 5), Tier::Portable)] {
        sim::with_newest_ptx(ptx, || {
            let gpu = Gpu::new(3).unwrap();
            assert_eq!(gpu.tier(), tier);
            assert!(matches!(gpu.fallback(), Some(Error::Jit { code: 222, .. })), "{gpu:?}");
            quantize_zeros(&gpu).unwrap();
        });
    }
}

/// Driver 570 is for CUDA 12.8, whose last version of PTX is 8.7.
#[test]
fn driver_570_keeps_blackwells_conversions() {
    let _turn = simulator();
    for (capability, tier, target) in
        [((10, 0), Tier::Sm100, "sm_100a"), ((12, 0), Tier::Sm120, "sm_120a")]
    {
        sim::with_newest_ptx((8, 7), || {
            let gpu = Gpu::new(ordinal_of(capability)).unwrap();
            assert_eq!((gpu.tier(), gpu.warnings()), (tier, vec![]));
            let record = sim::record(|| drop(quantize_zeros(&gpu).unwrap()));
            let module = &record.launches[0].module;
            assert!(module.contains(&format!(".target {target}\n")) && module.contains("e2m1x2"));
        });
    }
}

#[test]
fn a_kernel_with_no_launch_bounds_gets_at_most_256_threads() {
    let _turn = simulator();
    let quantize_unbounded = |recipe: Recipe| {
        sim::with_planted_fault(".maxntid 512\n", "", || {
            let gpu = Gpu::with_tier(0, Tier::Sm90)?;
            let stream = gpu.stream()?;
            let input = gpu.zeroed::<f32>(1024, &stream)?;
            gpu.quantize(&recipe, DeviceMatrix::new(&input, 32, 32)?, &stream).map(drop)
        })
    };
    quantize_unbounded(Recipe::new(Scheme::Mxfp4)).unwrap();
    assert_eq!(
        message(quantize_unbounded(Recipe::new(Scheme::Mxfp4).square_blocks())),
        "cuLaunchKernel failed: CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES (701)"
    );
}

#[test]
fn running_out_of_memory_is_no_reason_to_fall_back() {
    let _turn = simulator();
    for (call, reason) in
        [("cuMemAllocAsync", "out of memory on CUDA device 0"), ("jit", "CUDA_ERROR_OUT_OF_MEMORY")]
    {
        sim::fail_next(call, 2);
        assert!(message(Gpu::new(0)).contains(reason), "{call}");
    }
}

#[test]
fn a_green_contexts_stream_serves_and_another_contexts_does_not() {
    let _turn = simulator();
    let stream_of = |ordinal: u32, is_green| {
        let _current = Context::new(Device::get_device(ordinal).unwrap()).unwrap();
        // SAFETY: the stream lasts as long as its device's `Gpu`.
        unsafe {
            ForeignStream::new(std::ptr::without_provenance_mut(sim::stream_of_new_context(
                is_green,
            )))
        }
    };
    let [gpu, _other] = [0, 1].map(|ordinal| Gpu::new(ordinal).unwrap());
    let amax = |stream: ForeignStream| {
        let values = gpu.upload(&[1.0_f32, -3.0], &stream)?;
        gpu.download(&gpu.amax(DeviceMatrix::new(&values, 1, 2)?, &stream)?, &stream)
    };
    assert_eq!(amax(stream_of(0, true)), Ok(vec![3.0]));
    for stream in [stream_of(0, false), stream_of(1, true)] {
        assert!(matches!(amax(stream), Err(Error::WrongContext { .. })));
    }
}

#[test]
fn a_kernel_without_its_barrier_races() {
    let _turn = simulator();
    for recipe in [
        Recipe::new(Scheme::Mxfp4).orientation(Orientation::Columns),
        Recipe::new(Scheme::Fp8Tile128x128),
    ] {
        let quantize = || {
            let gpu = Gpu::with_tier(0, Tier::Sm90)?;
            let stream = gpu.stream()?;
            let input = gpu.zeroed::<f32>(128 * 128, &stream)?;
            gpu.quantize(&recipe, DeviceMatrix::new(&input, 128, 128)?, &stream).map(drop)
        };
        quantize().unwrap();
        let outcome = sim::with_planted_fault("barrier.sync 0;", "", quantize);
        // The simulator sees a race (719), or a read of what a later warp has yet to write (700).
        assert!(
            matches!(outcome, Err(Error::Driver { call: "cuLaunchKernel", code: 700 | 719, .. })),
            "{outcome:?}"
        );
    }
}

#[test]
fn several_gpus_work_side_by_side() {
    let _turn = simulator();
    let gpus = [0, 1, 3].map(|ordinal| Gpu::new(ordinal).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                gpus.iter().for_each(|gpu| {
                    assert_eq!(
                        gpu.download(quantize_zeros(gpu).unwrap().scales(), &gpu.stream().unwrap()),
                        Ok(vec![0; 32])
                    )
                })
            });
        }
    });
}

#[test]
fn too_old_a_gpu() {
    let _turn = simulator();
    let too_old = |sm, has, needs| {
        format!(
            "PTX simulator posing as {sm} is too old: it has compute capability {has}, and the kernels need {needs}"
        )
    };
    assert_eq!(message(Gpu::new(4)), too_old("sm_70", "7.0", "7.5"));
    assert_eq!(message(Gpu::with_tier(2, Tier::Sm90)), too_old("sm_89", "8.9", "9.0"));
}

#[test]
fn no_driver_or_no_device() {
    let _turn = simulator();
    sim::fail_next("cuInit", 34);
    assert!(message(Gpu::new(0)).starts_with("no NVIDIA driver was found"));
    sim::fail_next("cuInit", 100);
    assert_eq!(message(Gpu::new(0)), "there is no CUDA device 0: the driver sees 0");
}

#[test]
fn a_buffer_or_stream_of_another_device() {
    let _turn = simulator();
    let (gpu, other) = (Gpu::new(0).unwrap(), Gpu::new(1).unwrap());
    let (stream, recipe) = (gpu.stream().unwrap(), Recipe::new(Scheme::Mxfp4));
    assert_eq!(
        message(gpu.dequantize::<f32>(&quantize_zeros(&other).unwrap(), &stream)),
        "the buffer for the codes is on CUDA device 1, but the call is for device 0"
    );
    let _context = Context::new(Device::get_device(1).unwrap()).unwrap();
    let buffer = DeviceBuffer::<f32>::zeroed(32).unwrap();
    assert_eq!(
        message(gpu.quantize(&recipe, DeviceMatrix::new(&buffer, 1, 32).unwrap(), &stream)),
        "the buffer for the values is on CUDA device 1, but the call is for device 0"
    );
    assert_eq!(
        message(other.quantize(&recipe, DeviceMatrix::new(&buffer, 1, 32).unwrap(), &stream)),
        "the CUDA context of the stream is not the primary context of device 1"
    );
}

#[test]
fn the_drivers_code_survives_even_if_cust_does_not_know_it() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    sim::fail_next("cuLaunchKernel", 700);
    assert_eq!(
        message(quantize_zeros(&gpu)),
        "cuLaunchKernel failed: CUDA_ERROR_ILLEGAL_ADDRESS (700)"
    );
    for injected in [36, 46, 226, 803, 919] {
        sim::fail_next("cuLaunchKernel", injected);
        assert!(
            matches!(quantize_zeros(&gpu), Err(Error::Driver { code, .. }) if code == injected)
        );
    }
}

#[test]
fn a_failed_load_keeps_the_jit_log_and_can_be_tried_again() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    sim::fail_next("jit", 222);
    assert_eq!(
        message(quantize_zeros(&gpu)),
        "the driver cannot load sm_90/quantize_dense-f32-e2m1-1x32: CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222); \
         its log says: line 1: a test asked for this failure"
    );
    quantize_zeros(&gpu).unwrap();
}

#[test]
fn whichever_call_fails_the_callers_context_stays_and_nothing_leaks() {
    let _turn = simulator();
    let callers = Context::new(Device::get_device(1).unwrap()).unwrap();
    // Holding the context keeps its last release from hiding a leak.
    let _held = Gpu::with_tier(0, Tier::Sm90).unwrap();
    let held = sim::live_objects(0);
    let work = || {
        Gpu::with_tier(0, Tier::Sm90)
            .and_then(|gpu| gpu.download_quantized(&quantize_zeros(&gpu)?, &gpu.stream()?))
    };
    let mut calls = sim::record(|| drop(work().unwrap())).calls;
    let frees = [
        "cuCtxPop",
        "cuCtxSynchronize",
        "cuCtxRecordEvent",
        "cuStreamWaitEvent",
        "cuMemFree",
        "cuEventDestroy",
        "cuStreamDestroy",
        "cuModuleUnload",
        "cuDevicePrimaryCtxRelease",
    ];
    calls.retain(|call| !frees.iter().any(|free| call.starts_with(free)));
    assert!(calls.len() > 20, "{calls:?}");
    for call in calls {
        sim::fail_next(call, 719);
        assert!(message(work()).contains("CUDA_ERROR_LAUNCH_FAILED (719)"), "{call}");
        assert_eq!((current_context(), sim::live_objects(0)), (callers.as_raw(), held), "{call}");
    }
}

#[test]
fn memory_and_streams_keep_the_context_alive() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    let kept = (quantize_zeros(&gpu).unwrap(), gpu.stream().unwrap());
    drop(gpu);
    assert_eq!(
        sim::live_objects(0),
        7,
        "the context and its pool's three handles, two buffers and a stream"
    );
    let calls = std::thread::spawn(|| sim::record(|| drop(kept)).calls).join().unwrap();
    assert_eq!((calls.last(), sim::live_objects(0)), (Some(&"cuDevicePrimaryCtxRelease_v2"), 0));
}

#[test]
fn a_drop_waits_only_where_there_is_no_pool() {
    let _turn = simulator();
    let in_stream_order = ["cuCtxRecordEvent", "cuStreamWaitEvent", "cuMemFreeAsync"];
    for (capability, expected) in
        [((9, 0), &in_stream_order[..]), ((7, 5), &["cuCtxSynchronize", "cuMemFree_v2"])]
    {
        let gpu = Gpu::new(ordinal_of(capability)).unwrap();
        let buffer = gpu.zeroed::<u8>(1, &gpu.stream().unwrap()).unwrap();
        let calls = sim::record(|| drop(buffer)).calls;
        assert_eq!(calls[1..calls.len() - 1], *expected);
    }
}

#[test]
fn a_warm_staged_call_allocates_nothing_and_uploads_once() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    let (device, values) = (OnStream { stream: gpu.stream().unwrap(), gpu }, [1.0_f32; 64]);
    let input = Matrix::new(&values, 2, 32).unwrap().into();
    let work = || {
        drop(
            Op::Quantize { recipe: Recipe::new(Scheme::Mxfp4), input }
                .quantized_on(&device)
                .unwrap(),
        )
    };
    work();
    let calls = sim::record(work).calls;
    let count = |start| calls.iter().filter(|call| call.starts_with(start)).count();
    assert_eq!(
        ["cuMemAlloc", "cuMemFree", "cuCtxSynchronize", "cuMemcpyHtoD"].map(count),
        [0, 0, 0, 1]
    );
}

#[test]
fn a_slice_of_custs_narrows_its_own_buffer_alone() {
    let _turn = simulator();
    let (gpu, _context) =
        (Gpu::new(0).unwrap(), Context::new(Device::get_device(0).unwrap()).unwrap());
    let [mut buffer, other] =
        [[1.0_f32, -5.0, 3.0, 9.0]; 2].map(|all| DeviceBuffer::from_slice(&all).unwrap());
    let (stream, [middle, last]) =
        (gpu.stream().unwrap(), [1..3, 3..4].map(|range| buffer.index(range)));
    gpu.upload_into(&[7.0], &mut buffer.view_mut().narrow_to(&last).unwrap(), &stream).unwrap();
    assert_eq!(
        gpu.download(&buffer.view().narrow_to(&middle).unwrap(), &stream),
        Ok(vec![-5.0, 3.0])
    );
    assert_eq!(gpu.download(&buffer, &stream), Ok(vec![1.0, -5.0, 3.0, 7.0]));
    assert!(
        other.view().narrow_to(&middle).is_err()
            && buffer.view().narrow_to(&other.index(..1)).is_err()
    );
}

/// These are the conditions for capturing a call in a CUDA graph.
#[test]
fn warm_into_calls_touch_only_their_stream_and_neither_allocate_nor_synchronize() {
    let _turn = simulator();
    let (gpu, _context) =
        (Gpu::new(0).unwrap(), Context::new(Device::get_device(0).unwrap()).unwrap());
    let stream = cust::stream::Stream::new(cust::stream::StreamFlags::DEFAULT, None).unwrap();
    let (input, mut values, mut amax) = (
        DeviceBuffer::<f32>::zeroed(99).unwrap(),
        gpu.zeroed::<f32>(99, &stream).unwrap(),
        gpu.zeroed(1, &stream).unwrap(),
    );
    let (matrix, codec, mut codes) = (
        DeviceMatrix::new(&input, 3, 33).unwrap(),
        Codec::new(Format::E5m2),
        gpu.zeroed(99, &stream).unwrap(),
    );
    for &scheme in Scheme::ALL {
        let recipe = Recipe::new(scheme);
        let zeroed = |recipe: Recipe| {
            recipe.layout(3, 33).and_then(|layout| gpu.zeroed_quantized(layout, &stream))
        };
        let (mut by_rows, mut by_columns) =
            (zeroed(recipe).unwrap(), zeroed(recipe.orientation(Orientation::Columns)));
        let mut work = || {
            gpu.quantize_into(&recipe, matrix, &mut by_rows, &stream).unwrap();
            if let Ok(by_columns) = &mut by_columns {
                gpu.quantize_both_into(&recipe, matrix, &mut by_rows, by_columns, &stream).unwrap();
            }
            gpu.dequantize_into(&by_rows, &mut values, &stream).unwrap();
            gpu.amax_into(matrix, &mut amax, &stream).unwrap();
            gpu.encode_into(&codec, &input, &mut codes, &stream).unwrap();
            gpu.decode_into(&codec, &codes, &mut values, &stream).unwrap();
        };
        work();
        let record = sim::record(work);
        let allowed = [
            "cuCtxPushCurrent_v2",
            "cuCtxPopCurrent_v2",
            "cuStreamGetCtx",
            "cuPointerGetAttributes",
            "cuMemsetD8Async",
            "cuLaunchKernel",
        ];
        assert!(record.calls.iter().all(|call| allowed.contains(call)), "{scheme}: {record:?}");
        assert!(
            record.streams.len() >= 6
                && record.streams.iter().all(|&used| used == stream.as_inner().addr()),
            "{scheme}: {record:?}"
        );
    }
}

#[test]
fn the_launches_do_not_grow_with_a_stack_or_its_groups_and_a_round_trip_takes_one() {
    let _turn = simulator();
    let gpu = Gpu::with_tier(0, Tier::Sm90).unwrap();
    let stream = gpu.stream().unwrap();
    let (values, ends) =
        (gpu.zeroed::<f32>(64 * 32, &stream).unwrap(), gpu.zeroed::<i32>(40, &stream).unwrap());
    let matrix = DeviceMatrix::new(&values, 64, 32).unwrap();
    for (scheme, expected) in [(Scheme::Mxfp4, 1), (Scheme::Nvfp4, 3), (Scheme::Fp8Tile128x128, 1)]
    {
        let recipe = Recipe::new(scheme);
        for input in
            [matrix.stacked(2).unwrap(), matrix.stacked(64).unwrap(), matrix.group_ends(&ends)]
        {
            let quantized = sim::record(|| drop(gpu.quantize(&recipe, input, &stream).unwrap()));
            let faked = sim::record(|| drop(gpu.fake_quantize(&recipe, input, &stream).unwrap()));
            assert_eq!(
                [quantized, faked].map(|record| record.launches.len()),
                [expected; 2],
                "{scheme}"
            );
        }
    }
}

#[test]
fn both_orientations_read_the_input_once() {
    let _turn = simulator();
    let gpu = Gpu::new(1).unwrap();
    let stream = gpu.stream().unwrap();
    let input = gpu.zeroed::<f32>(150 * 200, &stream).unwrap();
    for recipe in [Scheme::Mxfp8E4m3, Scheme::Fp8Tile1x128].map(Recipe::new) {
        let record = sim::record(|| {
            drop(
                gpu.quantize_both(&recipe, DeviceMatrix::new(&input, 150, 200).unwrap(), &stream)
                    .unwrap(),
            )
        });
        assert_eq!(record.bytes_loaded, 4 * 150 * 200);
    }
}

#[test]
fn unless_a_global_scale_must_be_found_quantizing_is_one_launch_and_one_read() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    let stream = gpu.stream().unwrap();
    let input = gpu.zeroed::<f32>(136 * 384, &stream).unwrap();
    for &scheme in Scheme::ALL {
        let given = Recipe::new(scheme).global_scale(2.0);
        let recipe = if given.layout(1, 1).is_ok() { given } else { Recipe::new(scheme) };
        let matrix = DeviceMatrix::new(&input, 136, 384).unwrap();
        let record = sim::record(|| drop(gpu.quantize(&recipe, matrix, &stream).unwrap()));
        assert_eq!((record.streams.len(), record.launches.len()), (1, 1), "{scheme}");
        // The last warps of a dense kernel may repeat another's work.
        assert!(record.bytes_loaded < 5 * 136 * 384, "{scheme}: {}", record.bytes_loaded);
    }
}

/// A call that is not defined fails to link, but only in a program that makes it.
#[test]
fn every_call_in_custs_source_is_forwarded() {
    fn calls_in(path: &Path, found: &mut BTreeSet<String>) {
        if path.is_dir() {
            return path
                .read_dir()
                .unwrap()
                .for_each(|entry| calls_in(&entry.unwrap().path(), found));
        }
        let text = std::fs::read_to_string(path).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let before_brackets = line.split('(').rev().skip(1);
            let names = before_brackets
                .filter_map(|code| code.rsplit(|c: char| c != '_' && !c.is_alphanumeric()).next());
            let is_call = |name: &&str| {
                name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
            };
            found.extend(names.filter(is_call).map(str::to_owned));
        }
    }
    let metadata =
        Command::new(env!("CARGO")).args(["metadata", "--format-version=1"]).output().unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let cust =
        metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "cust");
    let manifest = Path::new(cust.unwrap()["manifest_path"].as_str().unwrap());
    let [mut called, mut forwarded] = Default::default();
    calls_in(&manifest.with_file_name("src"), &mut called);
    calls_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("driver/src"), &mut forwarded);
    assert!(called.len() > 100 && called.contains("cuDevicePrimaryCtxSetFlags_v2"));
    assert_eq!(Vec::from_iter(called.difference(&forwarded)), [""; 0]);
}
