//! The GPU API as a `cust` program uses it. These run on a real GPU where there is one.

use std::sync::LazyLock;

use mxcast::cuda::cust::memory::{CopyDestination, DeviceBuffer};
use mxcast::cuda::cust::prelude::{Context, Device, Stream, StreamFlags};
use mxcast::cuda::{
    AsDeviceView, AsDeviceViewMut, DeviceMatrix, DeviceView, DeviceViewMut, ForeignStream, Gpu,
    cust,
};
use mxcast::{Error, Layout, Matrix, Quantized, Recipe, Scheme, bf16, reference};

use crate::common::machine::GPUS;
use crate::common::{assert_same, assert_same_quantized, message};

/// Device 0, of whichever driver the tests have chosen.
fn gpu() -> &'static Gpu {
    static GPU: LazyLock<Gpu> = LazyLock::new(|| {
        LazyLock::force(&GPUS);
        Gpu::new(0).unwrap()
    });
    &GPU
}

/// A `cust` context and stream on the same device as [`gpu`].
fn cust_context() -> (Context, Stream) {
    gpu();
    let context = Context::new(Device::get_device(0).unwrap()).unwrap();
    (context, Stream::new(StreamFlags::DEFAULT, None).unwrap())
}

fn weights() -> Vec<bf16> {
    (0..640).map(|index| bf16::from_f32((index as f32).sin())).collect()
}

#[test]
fn cust_buffers_and_streams() {
    let (gpu, (_context, stream)) = (gpu(), cust_context());
    let (recipe, weights) = (Recipe::new(Scheme::Mxfp4), weights());
    let expected = reference::quantize(&recipe, Matrix::new(&weights, 10, 64).unwrap()).unwrap();

    let buffer = DeviceBuffer::<u16>::from_slice(bytemuck::cast_slice(&weights)).unwrap();
    let matrix = DeviceMatrix::<bf16>::new(&buffer, 10, 64).unwrap();
    let q = gpu.quantize(&recipe, matrix, &stream).unwrap();
    assert_same_quantized(&gpu.download_quantized(&q, &stream).unwrap(), &expected, &"allocating");

    let [codes, scales] = [320, 20].map(|len| DeviceBuffer::<u8>::zeroed(len).unwrap());
    let mut q = Quantized::from_parts(q.layout(), codes, scales).unwrap();
    let (mut out, mut decoded) = (DeviceBuffer::<f32>::zeroed(640).unwrap(), [0.0; 640]);
    gpu.quantize_into(&recipe, matrix, &mut q, &stream).unwrap();
    gpu.dequantize_into(&q, &mut out, &stream).unwrap();
    stream.synchronize().unwrap();
    out.copy_to(&mut decoded).unwrap();
    assert_same(&decoded, &reference::dequantize(&expected).unwrap(), &"into cust's buffers");
}

#[test]
fn one_gpu_serves_many_threads_and_its_memory_outlives_it() {
    gpu();
    let (gpu, weights) = (Gpu::new(0).unwrap(), weights());
    let convert = |scheme| {
        let (recipe, stream) = (Recipe::new(scheme), gpu.stream().unwrap());
        let q = reference::quantize(&recipe, Matrix::new(&weights, 20, 32).unwrap()).unwrap();
        let out =
            gpu.dequantize::<bf16>(&gpu.upload_quantized(&q, &stream).unwrap(), &stream).unwrap();
        gpu.synchronize(&stream).unwrap();
        (out, reference::dequantize::<bf16>(&q).unwrap())
    };
    let results: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            Scheme::ALL.iter().map(|&scheme| scope.spawn(move || convert(scheme))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    drop(gpu);
    let gpu = Gpu::new(0).unwrap();
    for (out, expected) in results {
        assert_same(
            &gpu.download(&out, &gpu.stream().unwrap()).unwrap(),
            &expected,
            &"from another thread",
        );
    }
}

#[test]
fn raw_addresses_and_streams() {
    let (gpu, (_context, stream)) = (gpu(), cust_context());
    let (input, out) = (
        DeviceBuffer::from_slice(&[1.0_f32, -7.0, 3.0]).unwrap(),
        DeviceBuffer::<f32>::zeroed(1).unwrap(),
    );
    for (raw, len, expected) in [
        (stream.as_inner().cast(), 3, Ok(7.0)),
        (std::ptr::null_mut(), 1, Ok(1.0)),
        (std::ptr::null_mut(), 1 << 30, Err(())),
    ] {
        // SAFETY: the buffers and the stream outlive the work. The last length is only ever shown to
        // the check under test.
        let (values, mut amax, raw) = unsafe {
            let values = DeviceView::<f32>::from_raw_parts(input.as_device_ptr().as_raw(), len);
            (
                values,
                DeviceViewMut::from_raw_parts(out.as_device_ptr().as_raw(), 1),
                ForeignStream::new(raw),
            )
        };
        let result = gpu.amax_into(DeviceMatrix::new(&values, 1, len).unwrap(), &mut amax, &raw);
        assert_eq!(result.map(|()| gpu.download(&amax, &raw).unwrap()[0]).map_err(drop), expected);
    }
}

#[test]
fn f32_scales_must_be_aligned_and_a_device_scale_must_be_wanted() {
    let (gpu, stream) = (gpu(), gpu().stream().unwrap());
    let (values, recipe) = (gpu.zeroed::<f32>(1, &stream).unwrap(), Recipe::new(Scheme::Fp8Row));
    let [mut codes, mut scales] = [1, 5].map(|len| gpu.zeroed::<u8>(len, &stream).unwrap());
    let mut out = Quantized::from_parts(
        recipe.layout(1, 1).unwrap(),
        codes.view_mut(),
        scales.view_mut().slice(1..).unwrap(),
    )
    .unwrap();
    let matrix = DeviceMatrix::new(&values, 1, 1).unwrap();
    assert!(
        message(gpu.quantize_into(&recipe, matrix, &mut out, &stream))
            .contains("the scales holds 32-bit values, but is not aligned")
    );
    assert_eq!(
        message(gpu.quantize(&recipe, matrix.global_scale(&values).unwrap(), &stream)),
        "fp8_row does not support a given global scale"
    );
}

#[test]
fn no_context_is_left_current() {
    let (gpu, stream) = (gpu(), gpu().stream().unwrap());
    let input = gpu.upload(&weights(), &stream).unwrap();
    drop(
        gpu.quantize(
            &Recipe::new(Scheme::Mxint8),
            DeviceMatrix::new(&input, 1, 640).unwrap(),
            &stream,
        )
        .unwrap(),
    );
    drop((input, stream, Gpu::new(0).unwrap()));
    let mut current = std::ptr::dangling_mut();
    // SAFETY: the pointer is to a local.
    unsafe { cust::sys::cuCtxGetCurrent(&mut current) };
    assert!(current.is_null());
}

#[test]
fn copies_and_timing() {
    let (gpu, stream) = (gpu(), gpu().stream().unwrap());
    let (input, mut out) =
        (gpu.upload(&[1_u8, 2, 3], &stream).unwrap(), gpu.zeroed::<u8>(3, &stream).unwrap());
    assert_eq!(gpu.download(&out, &stream).unwrap(), [0; 3]);
    assert!(!gpu.time(&stream, || gpu.copy_into(&input, &mut out, &stream)).unwrap().is_zero());
    assert_eq!(gpu.download(&out, &stream).unwrap(), [1, 2, 3]);
    let short = input.view().slice(1..=2).unwrap();
    assert_eq!(gpu.download(&short, &stream).unwrap(), [2, 3]);
    assert_eq!(
        message(gpu.copy_into(&short, &mut out, &stream)),
        "wrong length for the output: expected 2, got 3"
    );
}

#[test]
fn wrong_lengths_and_ranges() {
    let (gpu, stream) = (gpu(), gpu().stream().unwrap());
    let mut values = gpu.zeroed::<f32>(64, &stream).unwrap();
    let mut q = gpu.zeroed_quantized(Layout::new(Scheme::Mxfp4, 1, 32).unwrap(), &stream).unwrap();
    assert_eq!(
        message(DeviceMatrix::new(&values, 3, 32)),
        "wrong length for the input: expected 96, got 64"
    );
    assert_eq!(
        message(values.view().slice(60..65)),
        "the range 60..65 is not within a buffer of length 64"
    );
    assert_eq!(
        message(gpu.dequantize_into(&q, &mut values, &stream)),
        "wrong length for the output: expected 32, got 64"
    );
    let matrix = DeviceMatrix::new(&values, 2, 32).unwrap();
    let result = gpu.quantize_into(&Recipe::new(Scheme::Mxfp4), matrix, &mut q, &stream);
    assert!(matches!(result, Err(Error::LayoutMismatch { .. })));
}

#[test]
fn no_device_memory_or_no_such_device() {
    let (gpu, stream) = (gpu(), gpu().stream().unwrap());
    for len in [1 << 45, usize::MAX] {
        let expected =
            format!("out of memory on CUDA device 0: cannot allocate {} bytes", len as u128 * 4);
        assert_eq!(message(gpu.zeroed::<f32>(len, &stream)), expected);
    }
    let count = Gpu::count().unwrap();
    assert_eq!(
        message(Gpu::new(count)),
        format!("there is no CUDA device {count}: the driver sees {count}")
    );
}

/// Assigning through `DerefMut` makes a `cust` buffer point anywhere, in safe code.
#[test]
fn aliased_and_dangling_cust_buffers_are_refused() {
    let (gpu, (_context, stream)) = (gpu(), cust_context());
    let (input, mut out) =
        (DeviceBuffer::<f32>::zeroed(64).unwrap(), DeviceBuffer::<f32>::zeroed(64).unwrap());
    let original = *out;
    *out = *input;
    assert_eq!(
        message(gpu.copy_into(&input, &mut out, &stream)),
        "the buffers for the input and the output overlap"
    );
    // SAFETY: the slice is only ever shown to the check under test.
    *out = unsafe {
        cust::memory::DeviceSlice::from_raw_parts(cust::memory::DevicePointer::from_raw(0x1000), 64)
    };
    assert_eq!(
        message(gpu.copy_into(&input, &mut out, &stream)),
        "the buffer for the output is not within a live allocation of device memory"
    );
    *out = original;
}
