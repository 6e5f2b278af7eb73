//! What the GPU back end costs the host: starting up, and each call beside a bare launch.
//!
//! Set `CUDA_CACHE_DISABLE=1` to start with a cold JIT cache.

use std::error::Error;
use std::time::Instant;

use mxcast::cuda::cust::prelude::*;
use mxcast::cuda::{AsDeviceView, DeviceMatrix, Gpu, Tier, cust};
use mxcast::{Codec, Format, Quantized, Recipe, ScaleLayout, Scheme, bf16};
use mxcast_driver as _;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const COLS: usize = 4096;
const EMPTY_KERNEL: &str = ".version 6.3\n.target sm_75\n.address_size 64\n\
                            .visible .entry empty(.param .b64 unused) { ret; }";

fn main() -> Result {
    let start = Instant::now();
    let lap = |what: &str| println!("{:8.3} s   {what}", start.elapsed().as_secs_f64());
    let _driver = match Gpu::with_tier(0, Tier::Portable) {
        Err(error @ (mxcast::Error::NoDriver | mxcast::Error::NoDevice { .. })) => {
            eprintln!("nothing is timed: {error}");
            return Ok(());
        }
        result => result?,
    };
    lap("until the driver has made a context");
    let gpu = Gpu::new(0)?;
    lap("until Gpu::new returns");
    let (stream, mxfp4) = (gpu.stream()?, Recipe::new(Scheme::Mxfp4));
    let values = gpu.upload(&[bf16::ONE; COLS], &stream)?;
    gpu.quantize(&mxfp4, DeviceMatrix::new(&values, 1, COLS)?, &stream)?;
    gpu.synchronize(&stream)?;
    lap("until a first quantize is done");
    println!("on {} ({} kernels)", gpu.name(), gpu.tier());
    time_calls(&gpu, &values)
}

fn time_calls(gpu: &Gpu, values: &impl AsDeviceView<bf16>) -> Result {
    let _context = Context::new(Device::get_device(0)?)?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let report = |what: &str, call: &mut dyn FnMut() -> Result| -> Result {
        // Few enough that the driver's queue never fills, so that no call waits for the GPU.
        const CALLS: u32 = 200;
        let mut times = Vec::new();
        for _ in 0..51 {
            stream.synchronize()?;
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| call())?;
            times.push(start.elapsed() / CALLS);
        }
        times.sort();
        println!("{:8.2} us  {what}", times[times.len() / 2].as_secs_f64() * 1e6);
        Ok(())
    };

    let module = Module::from_ptx(EMPTY_KERNEL, &[])?;
    let empty = module.get_function("empty")?;
    report("a bare launch", &mut || {
        // SAFETY: the kernel takes one 64-bit argument, and does nothing.
        Ok(unsafe { cust::launch!(empty<<<1, 32, 0, stream>>>(0_u64)) }?)
    })?;

    let (matrix, nvfp4) = (DeviceMatrix::new(values, 1, COLS)?, Recipe::new(Scheme::Nvfp4));
    let mxfp4 = Recipe::new(Scheme::Mxfp4);
    for (what, recipe) in [
        ("quantize to mxfp4", mxfp4),
        (
            "quantize to nvfp4, given, swizzled",
            nvfp4.global_scale(1.0).scale_layout(ScaleLayout::Swizzled),
        ),
        ("quantize to fp8_row", Recipe::new(Scheme::Fp8Row)),
        ("quantize to nvfp4, computed: two launches", nvfp4),
    ] {
        let mut out = gpu.quantize(&recipe, matrix, &stream)?;
        report(what, &mut || Ok(gpu.quantize_into(&recipe, matrix, &mut out, &stream)?))?;
    }
    // Its largest magnitude takes several thread blocks, whose scratch must be zeroed first.
    let more = gpu.upload(&vec![bf16::ONE; 16 * COLS], &stream)?;
    let rows = DeviceMatrix::new(&more, 16, COLS)?;
    let mut out = gpu.quantize(&nvfp4, rows, &stream)?;
    report("quantize 16 rows to nvfp4, computed: a fill and two launches", &mut || {
        Ok(gpu.quantize_into(&nvfp4, rows, &mut out, &stream)?)
    })?;
    let (q, mut out) = (gpu.quantize(&mxfp4, matrix, &stream)?, gpu.zeroed::<bf16>(COLS, &stream)?);
    report("dequantize mxfp4", &mut || Ok(gpu.dequantize_into(&q, &mut out, &stream)?))?;
    let (codec, mut codes) = (Codec::new(Format::E4m3fn), gpu.zeroed(COLS, &stream)?);
    report("encode e4m3fn", &mut || Ok(gpu.encode_into(&codec, values, &mut codes, &stream)?))?;

    // The driver is asked about each buffer that is not mxcast's own.
    let (values, layout) = (DeviceBuffer::<u16>::zeroed(COLS)?, q.layout());
    let [codes, scales] =
        [layout.code_bytes(), layout.scale_bytes()].map(DeviceBuffer::<u8>::zeroed);
    let (matrix, mut out) = (
        DeviceMatrix::<bf16>::new(&values, 1, COLS)?,
        Quantized::from_parts(layout, codes?, scales?)?,
    );
    report("quantize to mxfp4, in cust's buffers", &mut || {
        Ok(gpu.quantize_into(&mxfp4, matrix, &mut out, &stream)?)
    })
}
