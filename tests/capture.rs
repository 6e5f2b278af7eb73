//! Capturing calls in a CUDA graph. A capture restricts every thread, so these take turns.

pub mod common;

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use common::machine::GPUS;
use common::{assert_same, assert_same_quantized, finite_sample, rng};
use mxcast::cuda::cust::context::Context;
use mxcast::cuda::cust::device::Device;
use mxcast::cuda::{DeviceLinear, DeviceMatrix, Gpu, Stream};
use mxcast::{Codec, Error, Format, Linear, Matrix, Recipe, Scheme, Seed, reference};

type Handle = *mut c_void;

unsafe extern "C" {
    fn cuStreamBeginCapture_v2(stream: Handle, mode: i32) -> u32;
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) -> u32;
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) -> u32;
    fn cuGraphLaunch(executable: Handle, stream: Handle) -> u32;
    fn cuGraphExecDestroy(executable: Handle) -> u32;
    fn cuGraphDestroy(graph: Handle) -> u32;
    fn cuModuleLoadDataEx(
        module: *mut Handle,
        image: *const u8,
        count: u32,
        options: Handle,
        values: Handle,
    ) -> u32;
}

const CAPTURE_UNSUPPORTED: u32 = 900;
const CAPTURE_INVALIDATED: u32 = 901;
const SHAPE: [usize; 2] = [72, 160];

fn turn() -> (MutexGuard<'static, ()>, &'static Gpu, Context) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    (turn, &GPUS[0], Context::new(Device::get_device(0).unwrap()).unwrap())
}

struct Graph(Handle);

impl Graph {
    /// Captures in the strictest mode. An error is the code that ending the capture gave.
    fn capture(stream: &Stream, work: impl FnOnce()) -> Result<Self, u32> {
        let (mut graph, mut executable) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the stream is borrowed, each pointer is to a local, and the graph is used while it lives.
        unsafe {
            assert_eq!(cuStreamBeginCapture_v2(stream.as_raw(), 0), 0);
            work();
            if let code @ 1.. = cuStreamEndCapture(stream.as_raw(), &mut graph) {
                return Err(code);
            }
            assert_eq!(
                [cuGraphInstantiateWithFlags(&mut executable, graph, 0), cuGraphDestroy(graph)],
                [0; 2]
            );
        }
        Ok(Self(executable))
    }

    /// # Safety
    /// The buffers of the captured calls must be live.
    unsafe fn replay(&self, stream: &Stream) {
        // SAFETY: by the caller's promise; both handles are borrowed.
        assert_eq!(unsafe { cuGraphLaunch(self.0, stream.as_raw()) }, 0);
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours.
        unsafe { cuGraphExecDestroy(self.0) };
    }
}

#[test]
fn a_graph_of_warm_calls_converts_what_the_input_holds_when_it_is_replayed() {
    let (_turn, gpu, _context) = turn();
    let (stream, [rows, cols], codec) = (gpu.stream().unwrap(), SHAPE, Codec::new(Format::E2m3));
    for scheme in [Scheme::Mxfp4, Scheme::Nvfp4, Scheme::Fp8Tensor, Scheme::Fp8Row] {
        let recipe = Recipe::new(scheme);
        let [mut input, mut values] =
            [(); 2].map(|()| gpu.zeroed::<f32>(rows * cols, &stream).unwrap());
        let matrix = DeviceMatrix::new(&input, rows, cols).unwrap();
        let mut q = gpu.quantize(&recipe, matrix, &stream).unwrap();
        let mut codes = gpu.encode(&codec, &input, &stream).unwrap();
        gpu.dequantize_into(&q, &mut values, &stream).unwrap();
        let graph = Graph::capture(&stream, || {
            gpu.quantize_into(&recipe, matrix, &mut q, &stream).unwrap();
            gpu.dequantize_into(&q, &mut values, &stream).unwrap();
            gpu.encode_into(&codec, &input, &mut codes, &stream).unwrap();
        });
        // The second input is the smaller, so a largest magnitude that was kept would show.
        for (seed, size) in [(1, 1.0), (2, 0.01)] {
            let fresh: Vec<_> = finite_sample::<f32>(&mut rng(seed), rows * cols)
                .iter()
                .map(|x| x * size)
                .collect();
            gpu.copy_into(&gpu.upload(&fresh, &stream).unwrap(), &mut input, &stream).unwrap();
            // SAFETY: the buffers outlive the downloads, which wait for the stream.
            unsafe { graph.as_ref().unwrap().replay(&stream) };
            let expected =
                reference::quantize(&recipe, Matrix::new(&fresh, rows, cols).unwrap()).unwrap();
            assert_same_quantized(
                &gpu.download_quantized(&q, &stream).unwrap(),
                &expected,
                &scheme,
            );
            assert_same(
                &gpu.download(&values, &stream).unwrap(),
                &reference::dequantize(&expected).unwrap(),
                &scheme,
            );
            assert_eq!(gpu.download(&codes, &stream), reference::encode(&codec, &fresh));
        }
    }
}

#[test]
fn a_graph_of_a_product_reads_x_and_the_experts_when_it_is_replayed() {
    let (_turn, gpu, _context) = turn();
    let (stream, [stacked, cols], rows) = (gpu.stream().unwrap(), SHAPE, 3);
    let weights = finite_sample::<f32>(&mut rng(1), stacked * cols);
    let q = reference::quantize(
        &Recipe::new(Scheme::Nvfp4),
        Matrix::new(&weights, stacked, cols).unwrap(),
    )
    .unwrap();
    let on_gpu = gpu.upload_quantized(&q, &stream).unwrap();
    let (mut x, mut indices) = (
        gpu.zeroed::<f32>(rows * cols, &stream).unwrap(),
        gpu.zeroed::<i64>(2 * rows, &stream).unwrap(),
    );
    let shares = [0.75_f32, 0.25, 0.5, 0.5, 0.125, 0.875];
    let shares_on_gpu = gpu.upload(&shares, &stream).unwrap();
    let linear =
        DeviceLinear::<f32>::new(&on_gpu).experts(4, &indices).expert_weights(2, &shares_on_gpu);
    let needed = linear.scratch_len(DeviceMatrix::new(&x, rows, cols).unwrap()).unwrap();
    let mut y = gpu.zeroed::<f32>(rows * stacked / 4, &stream).unwrap();
    let mut scratch = gpu.zeroed(needed, &stream).unwrap();
    let mut multiply = || {
        let (x, linear) = (
            DeviceMatrix::new(&x, rows, cols).unwrap(),
            DeviceLinear::new(&on_gpu).experts(4, &indices).expert_weights(2, &shares_on_gpu),
        );
        gpu.matmul_into(x, linear, &mut y, &mut scratch, &stream).unwrap();
    };
    multiply();
    let graph = Graph::capture(&stream, multiply).unwrap();
    for (seed, experts) in [(2, [3, 0, 3, 1, 3, 2]), (3, [1, 2, 0, -1, 2, 1])] {
        let fresh = finite_sample::<f32>(&mut rng(seed), rows * cols);
        gpu.copy_into(&gpu.upload(&fresh, &stream).unwrap(), &mut x, &stream).unwrap();
        gpu.copy_into(&gpu.upload(&experts, &stream).unwrap(), &mut indices, &stream).unwrap();
        // SAFETY: the buffers outlive the download, which waits for the stream.
        unsafe { graph.replay(&stream) };
        let expected = reference::matmul(
            Matrix::new(&fresh, rows, cols).unwrap(),
            Linear::new(&q).experts(4, &experts).expert_weights(2, &shares),
        );
        assert_same(&gpu.download(&y, &stream).unwrap(), &expected.unwrap(), &experts);
    }
}

#[test]
fn a_graph_reads_the_seed_the_groups_and_the_indices_when_it_is_replayed() {
    let (_turn, gpu, _context) = turn();
    let (stream, [rows, cols], recipe) = (gpu.stream().unwrap(), SHAPE, Recipe::new(Scheme::Nvfp4));
    let values = finite_sample::<f32>(&mut rng(1), rows * cols);
    let (input, mut faked) =
        (gpu.upload(&values, &stream).unwrap(), gpu.zeroed::<f32>(rows * cols, &stream).unwrap());
    let (mut seed, mut ends) =
        (gpu.zeroed::<u64>(1, &stream).unwrap(), gpu.zeroed::<i32>(2, &stream).unwrap());
    let (on_host, layout) = (
        Matrix::new(&values, rows, cols).unwrap(),
        recipe.layout(rows, cols).unwrap().grouped(2).unwrap(),
    );
    let table = reference::quantize(&recipe, on_host).unwrap();
    let (on_gpu, mut picked) = (
        gpu.upload_quantized(&table, &stream).unwrap(),
        gpu.zeroed::<f32>(2 * cols, &stream).unwrap(),
    );
    let mut q = gpu.zeroed_quantized(layout, &stream).unwrap();
    let mut scratch = gpu.zeroed(Gpu::fake_quantize_scratch_len(&recipe, layout), &stream).unwrap();
    let mut calls = || {
        let matrix =
            DeviceMatrix::new(&input, rows, cols).unwrap().group_ends(&ends).seed(&seed).unwrap();
        gpu.quantize_into(&recipe, matrix, &mut q, &stream).unwrap();
        gpu.fake_quantize_into(&recipe, matrix, &mut faked, &mut scratch, &stream).unwrap();
        gpu.dequantize_rows_into(&on_gpu, &ends, &mut picked, &stream).unwrap();
    };
    calls();
    let graph = Graph::capture(&stream, calls).unwrap();
    for (key, fresh) in [(2, [10, 71]), (3, [0, 40])] {
        gpu.upload_into(&[key], &mut seed, &stream).unwrap();
        gpu.upload_into(&fresh, &mut ends, &stream).unwrap();
        // SAFETY: the buffers outlive the downloads, which wait for the stream.
        unsafe { graph.replay(&stream) };
        let expected = reference::quantize(
            &recipe.stochastic(Seed::new(key)),
            on_host.group_ends(&fresh).unwrap(),
        )
        .unwrap();
        assert_same_quantized(&gpu.download_quantized(&q, &stream).unwrap(), &expected, &key);
        assert_same(
            &gpu.download(&faked, &stream).unwrap(),
            &reference::dequantize(&expected).unwrap(),
            &key,
        );
        assert_same(
            &gpu.download(&picked, &stream).unwrap(),
            &reference::dequantize_rows(&table, &fresh).unwrap(),
            &key,
        );
    }
}

#[test]
fn allocating_or_waiting_fails_and_spoils_the_capture() {
    let (_turn, gpu, _context) = turn();
    let stream = gpu.stream().unwrap();
    let input = gpu.zeroed::<f32>(1024, &stream).unwrap();
    let allocate = || {
        gpu.quantize(&Recipe::new(Scheme::Mxfp4), DeviceMatrix::new(&input, 1, 1024)?, &stream)
            .map(drop)
    };
    allocate().unwrap();
    let calls: [&dyn Fn() -> mxcast::Result<()>; 2] = [&allocate, &|| gpu.synchronize(&stream)];
    for call in calls {
        let graph = Graph::capture(&stream, || {
            assert!(matches!(call(), Err(Error::Driver { code: CAPTURE_UNSUPPORTED, .. })));
        });
        assert_eq!(graph.err(), Some(CAPTURE_INVALIDATED));
        call().unwrap();
    }
}

#[test]
fn a_first_call_says_to_warm_up_and_leaves_the_capture_whole() {
    let (_turn, warm, _context) = turn();
    let (gpu, codec) = (Gpu::with_tier(0, warm.tier()).unwrap(), Codec::new(Format::E4m3fn));
    let stream = gpu.stream().unwrap();
    let input = gpu.upload(&[448.0_f32; 3], &stream).unwrap();
    let mut codes = gpu.zeroed(3, &stream).unwrap();
    let graph = Graph::capture(&stream, || {
        let error = gpu.encode_into(&codec, &input, &mut codes, &stream).unwrap_err();
        assert!(error == Error::ColdCapture && error.to_string().contains("warm up"), "{error}");
        assert_eq!(Gpu::for_first_call(0, &stream).err(), Some(Error::ColdCapture));
    });
    assert!(graph.is_ok());
    gpu.encode_into(&codec, &input, &mut codes, &stream).unwrap();
    assert_eq!(gpu.download(&codes, &stream).unwrap(), [0x7e; 3]);
}

#[test]
fn opening_a_gpu_during_a_capture_says_to_warm_up() {
    let (_turn, gpu, _context) = turn();
    let mut opened = None;
    let graph = Graph::capture(&gpu.stream().unwrap(), || opened = Some(Gpu::new(0)));
    assert_eq!(opened.unwrap().err(), Some(Error::ColdCapture));
    assert_eq!(graph.err(), Some(CAPTURE_INVALIDATED));
}

/// The simulator follows the driver in this.
#[test]
fn the_driver_loads_no_module_during_a_capture() {
    let (_turn, gpu, _context) = turn();
    let text = c".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry idle(.param .u32 x)\n{\nret;\n}";
    let (mut module, none) = (std::ptr::null_mut(), std::ptr::null_mut());
    let mut code = 0;
    let graph = Graph::capture(&gpu.stream().unwrap(), || {
        // SAFETY: the text ends in a zero, there are no options, and the other pointer is to a local.
        code = unsafe { cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 0, none, none) };
    });
    assert_eq!((code, graph.err()), (CAPTURE_UNSUPPORTED, Some(CAPTURE_INVALIDATED)));
}
