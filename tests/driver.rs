//! How the host code treats the driver. These need other devices and failures on demand, so they
//! run on the simulator even where there is a GPU.

mod common;

use std::sync::{Mutex, MutexGuard, PoisonError};

use common::message;
use mxcast::cuda::cust::context::Context;
use mxcast::cuda::cust::device::Device;
use mxcast::cuda::cust::memory::DeviceBuffer;
use mxcast::cuda::{DeviceMatrix, DeviceVec, Gpu, Tier, cust};
use mxcast::{Error, Quantized, Recipe, Scheme};
use mxcast_sim as sim;

/// One test at a time, so that each can count what the devices hold.
fn simulator() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    sim::install();
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn quantize_zeros(gpu: &Gpu) -> mxcast::Result<Quantized<DeviceVec<u8>>> {
    let stream = gpu.stream()?;
    let input = gpu.zeroed::<f32>(64, &stream)?;
    gpu.quantize(&Recipe::new(Scheme::Mxfp4), DeviceMatrix::new(&input, 2, 32)?, &stream)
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
    assert_eq!(sim::DEVICES[..4], [(9, 0), (7, 5), (8, 9), (12, 0)]);
    for (ordinal, tier) in
        [Tier::Sm90, Tier::Portable, Tier::Portable, Tier::Sm90].into_iter().enumerate()
    {
        let gpu = Gpu::new(ordinal).unwrap();
        assert_eq!(gpu.tier(), tier);
        quantize_zeros(&gpu).unwrap();
    }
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
        "the driver cannot load fp4 of quantize.f32.sm_90.ptx: CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222); \
         its log says: line 1: a test asked for this failure"
    );
    quantize_zeros(&gpu).unwrap();
}

#[test]
fn whichever_call_fails_the_callers_context_stays_and_nothing_leaks() {
    let _turn = simulator();
    let callers = Context::new(Device::get_device(1).unwrap()).unwrap();
    // Holding the context keeps its last release from hiding a leak.
    let _held = Gpu::new(0).unwrap();
    let work = || {
        Gpu::new(0).and_then(|gpu| gpu.download_quantized(&quantize_zeros(&gpu)?, &gpu.stream()?))
    };
    let mut calls = sim::record_calls(|| drop(work().unwrap()));
    let frees = [
        "cuCtxPop",
        "cuCtxSynchronize",
        "cuMemFree",
        "cuStreamDestroy",
        "cuModuleUnload",
        "cuDevicePrimaryCtxRelease",
    ];
    calls.retain(|call| !frees.iter().any(|free| call.starts_with(free)));
    assert!(calls.len() > 20, "{calls:?}");
    for call in calls {
        sim::fail_next(call, 719);
        assert!(message(work()).contains("CUDA_ERROR_LAUNCH_FAILED (719)"), "{call}");
        assert_eq!((current_context(), sim::live_objects(0)), (callers.as_raw(), 1), "{call}");
    }
}

#[test]
fn memory_and_streams_keep_the_context_alive() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    let kept = (quantize_zeros(&gpu).unwrap(), gpu.stream().unwrap());
    drop(gpu);
    assert_eq!(sim::live_objects(0), 4, "the context, two buffers and a stream");
    let calls = std::thread::spawn(|| sim::record_calls(|| drop(kept))).join().unwrap();
    assert_eq!((calls.last(), sim::live_objects(0)), (Some(&"cuDevicePrimaryCtxRelease_v2"), 0));
}

#[test]
fn a_warm_into_call_only_launches() {
    let _turn = simulator();
    let gpu = Gpu::new(0).unwrap();
    let (stream, q) = (gpu.stream().unwrap(), quantize_zeros(&gpu).unwrap());
    let mut out = gpu.dequantize::<f32>(&q, &stream).unwrap();
    let calls = sim::record_calls(|| gpu.dequantize_into(&q, &mut out, &stream).unwrap());
    assert_eq!(
        calls,
        ["cuCtxPushCurrent_v2", "cuStreamGetCtx", "cuLaunchKernel", "cuCtxPopCurrent_v2"]
    );
}
