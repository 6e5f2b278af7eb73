//! Times the fused kernels of `examples/kernel` beside a copy.
//!
//! usage: `MXCAST_USER_KERNELS=FOLDER cargo bench --bench fused`, after
//! `scripts/build-user-kernels.sh FOLDER`

use std::error::Error;
use std::path::{Path, PathBuf};

use mxcast::bf16;
use mxcast::cuda::cust::{launch, prelude::*};
use mxcast::cuda::{AsDeviceView, Gpu};
use mxcast_driver as _;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const VALUES: usize = 1 << 28;
/// Launches between two events, so that the gap before the first counts for little.
const BATCH: u32 = 10;
const RUNS: usize = 9;

fn main() -> Result {
    let gpu = match Gpu::new(0) {
        Err(error @ (mxcast::Error::NoDriver | mxcast::Error::NoDevice { .. })) => {
            eprintln!("nothing is timed: {error}");
            return Ok(());
        }
        result => result?,
    };
    let folder = std::env::var_os("MXCAST_USER_KERNELS")
        .ok_or("set MXCAST_USER_KERNELS: see benches/fused.rs")?;
    let _context = Context::new(Device::get_device(0)?)?;
    let (target, module) = newest_build(&PathBuf::from(folder))?;
    println!("on {}, built for {target}. GB/s counts bytes read and written.", gpu.name());

    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let values: Vec<_> = (0..VALUES).map(|_| bf16::from_f32(rng.random_range(-4.0..4.0))).collect();
    let (values, mut copy) = (gpu.upload(&values, &stream)?, gpu.zeroed::<bf16>(VALUES, &stream)?);
    let (codes, scales) =
        (gpu.zeroed::<u8>(VALUES, &stream)?, gpu.zeroed::<u8>(VALUES / 32, &stream)?);
    let (input, codes, scales) =
        (values.view().address(), codes.view().address(), scales.view().address());

    let mut report = |what: String, bytes: usize, kernel: &dyn Fn() -> Result| -> Result {
        let (mut times, mut failure) = ([Vec::new(), Vec::new()], Ok(()));
        for _ in 0..RUNS {
            times[0].push(gpu.time(&stream, || {
                failure = (0..BATCH).try_for_each(|_| kernel());
                Ok(())
            })?);
            std::mem::replace(&mut failure, Ok(()))?;
            times[1].push(gpu.time(&stream, || {
                (0..BATCH).try_for_each(|_| gpu.copy_into(&values, &mut copy, &stream))
            })?);
        }
        let [seconds, copy_seconds] = times.map(|mut times| {
            times.sort();
            (times[RUNS / 2] / BATCH).as_secs_f64()
        });
        let (rate, copy_rate) = (bytes as f64 / seconds, 4.0 * VALUES as f64 / copy_seconds);
        println!("{:8.1} GB/s  {:.2} of a copy  {what}", rate / 1e9, rate / copy_rate);
        Ok(())
    };

    let stream = &stream;
    for cols in [4096, 8192, 16384] {
        let (rows, threads) = ((VALUES / cols) as u32, cols as u32 / 16);
        report(format!("rms_norm_to_fp8, {rows}x{cols}"), 3 * VALUES + VALUES / 32, &|| {
            // SAFETY: the launch is as the kernel asks, with the first row as the weights. There is a
            // byte of codes for each value, and four of scales for each 128.
            Ok(unsafe {
                launch!(module.rms_norm_to_fp8<<<rows, threads, 128, stream>>>(input, input, codes, scales, 1e-6_f32))
            }?)
        })?;
        let (rows, outputs, blocks) = (rows / 2, VALUES / 2, cols / 16);
        report(
            format!("silu_mul_to_nvfp4, to {rows}x{cols}"),
            2 * VALUES + outputs / 2 + outputs / 16,
            &|| {
                // SAFETY: the launch is as the kernel asks. There is a byte of scales for each 16 outputs,
                // and this shape needs no padding.
                Ok(unsafe {
                    launch!(module.silu_mul_to_nvfp4<<<(threads / 256, rows), 256, 0, stream>>>(input, codes, scales, 0.01_f32, blocks))
                }?)
            },
        )?;
    }
    Ok(())
}

/// The newest target's build that the driver accepts for this GPU.
fn newest_build(folder: &Path) -> Result<(&'static str, Module)> {
    for target in ["sm_100a", "sm_90a", "sm_90", "sm_80", "sm_75"] {
        let path = folder.join(format!("example-{target}.ptx"));
        let ptx = std::fs::read_to_string(&path)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        if let Ok(module) = Module::from_ptx(ptx, &[]) {
            return Ok((target, module));
        }
    }
    Err("this GPU runs no build of the example".into())
}
