//! `mxcast bench`

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use mxcast::cpu::SimdLevel;
use mxcast::{
    Codec, Format, Matrix, Orientation, Quantized, Recipe, Rounding, ScaleLayout, ScaleRule,
    Scheme, Seed, Value,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::dtype::{Float, Wide, with_type};
use crate::engine::{self, Device, Engine};
use crate::report::{Style, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Time only this scheme; may be repeated
    #[arg(long)]
    scheme: Vec<Scheme>,
    /// Time only the casts of this narrow format; may be repeated
    #[arg(long)]
    format: Vec<Format>,
    /// Time only this wide type; may be repeated
    #[arg(long, ignore_case = true)]
    dtype: Vec<Wide>,
    /// The matrix's rows [default: 4096 on a CPU, 16384 on a GPU]
    #[arg(long, value_name = "N")]
    rows: Option<NonZeroUsize>,
    /// The matrix's columns
    #[arg(long, value_name = "N", default_value = "16384")]
    cols: NonZeroUsize,
    /// How many timed runs to take the median of
    #[arg(long, value_name = "N", default_value = "9")]
    runs: NonZeroUsize,
    /// The CPU's SIMD level, such as avx2 [default: the best]
    #[arg(long, value_name = "LEVEL", value_parser = simd_level)]
    simd: Option<SimdLevel>,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    style: Style,
}

fn simd_level(text: &str) -> Result<SimdLevel, String> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', '.'], "");
    SimdLevel::available().find(|level| plain(&level.to_string()) == plain(text)).ok_or_else(|| {
        let levels: Vec<_> =
            SimdLevel::available().map(|level| plain(&level.to_string())).collect();
        format!("this CPU has {}", levels.join(", "))
    })
}

/// Runs an operation on buffers that it holds, and returns the time taken.
trait Timed: FnMut() -> Result<Duration> {}

impl<F: FnMut() -> Result<Duration>> Timed for F {}

/// A device under test. Each method prepares one operation.
trait Timer {
    const DEFAULT_ROWS: usize;
    fn name(&self) -> String;
    fn copy(&self, values: &[f32]) -> Result<impl Timed>;
    fn quantize<T: Value>(
        &self,
        recipe: Recipe,
        values: &[T],
        shape: [usize; 2],
    ) -> Result<impl Timed>;
    fn dequantize<T: Value>(&self, input: &Quantized) -> Result<impl Timed>;
    fn encode<T: Value>(&self, codec: Codec, values: &[T]) -> Result<impl Timed>;
    fn decode<T: Value>(&self, codec: Codec, codes: &[u8], len: usize) -> Result<impl Timed>;
}

pub fn run(args: &Args) -> Result<()> {
    let mut tables = Vec::new();
    match args.engine.open()? {
        Engine::Cpu(cpu) => {
            let cpu = args.simd.map_or(Ok(cpu), |level| cpu.simd(level))?;
            tables.push(measure(args, &cpu::CpuTimer { cpu, threads: args.engine.threads() })?);
        }
        #[cfg(feature = "cuda")]
        Engine::Gpu(gpu, stream) => tables.push(measure(args, &gpu::GpuTimer { gpu, stream })?),
    }
    if args.engine.device == Device::Auto {
        #[cfg(feature = "cuda")]
        match engine::open_gpu(0) {
            Ok(gpu) => tables.push(measure(args, &gpu::GpuTimer { stream: gpu.stream()?, gpu })?),
            Err(error) => crate::report::warn(format_args!("no GPU is timed: {error}")),
        }
        #[cfg(not(feature = "cuda"))]
        crate::report::warn("no GPU is timed: this mxcast was built without the `cuda` feature");
    }
    args.style.print(&Report { devices: tables })
}

fn measure<D: Timer>(args: &Args, timer: &D) -> Result<Table> {
    let (rows, cols) = (args.rows.map_or(D::DEFAULT_ROWS, NonZeroUsize::get), args.cols.get());
    let values = bell_curve(rows.checked_mul(cols).context("the shape overflows")?)?;
    let mut session = Session {
        args,
        timer,
        shape: [rows, cols],
        values: &values,
        copy: &mut timer.copy(&values)?,
        rows: Vec::new(),
    };
    for &dtype in if args.dtype.is_empty() { &Wide::ALL[..] } else { &args.dtype } {
        with_type!(dtype, measure_type(&mut session, dtype))?;
    }
    Ok(Table { device: timer.name(), rows, cols, operations: session.rows })
}

struct Session<'a, D> {
    args: &'a Args,
    timer: &'a D,
    shape: [usize; 2],
    values: &'a [f32],
    copy: &'a mut dyn Timed,
    rows: Vec<Row>,
}

fn measure_type<T: Float>(session: &mut Session<'_, impl Timer>, dtype: Wide) -> Result<()> {
    let Session { args, timer, shape, .. } = *session;
    let mut values = zeroed::<T>(session.values.len())?;
    values.iter_mut().zip(session.values).for_each(|(narrow, &value)| *narrow = T::nearest(value));
    let matrix = Matrix::new(&values, shape[0], shape[1])?;
    let amax = mxcast::cpu::amax(matrix);
    let (everything, seed) = (args.scheme.is_empty() && args.format.is_empty(), Seed::new(0));
    for &scheme in if everything { Scheme::ALL } else { &args.scheme } {
        let computed = Recipe::new(scheme);
        let q = mxcast::cpu::quantize(&computed, matrix)?;
        let bytes = size_of_val(&*values) + q.codes().len() + q.scales().len();
        let given = computed.global_scale_for(amax);
        let recipe = if given.layout(0, 0).is_ok() { given } else { computed };
        for (operation, variant) in [
            ("quantize", recipe),
            ("quantize sr", recipe.stochastic(seed)),
            ("search", recipe.scale_rule(ScaleRule::Search)),
            ("swizzled", recipe.scale_layout(ScaleLayout::Swizzled)),
            ("columns", recipe.orientation(Orientation::Columns)),
        ] {
            if variant.layout(0, 0).is_ok() {
                session.add(
                    operation,
                    scheme.name(),
                    dtype,
                    bytes,
                    timer.quantize(variant, &values, shape)?,
                )?;
            }
        }
        if recipe != computed {
            // Finding the global scale reads the input once more.
            session.add(
                "with amax",
                scheme.name(),
                dtype,
                bytes + size_of_val(&*values),
                timer.quantize(computed, &values, shape)?,
            )?;
        }
        session.add("dequantize", scheme.name(), dtype, bytes, timer.dequantize::<T>(&q)?)?;
    }
    for &format in Format::ALL
        .iter()
        .filter(|format| if everything { format.is_narrow() } else { args.format.contains(format) })
    {
        // Scaling by the format's range keeps the codes varied.
        let codec = Codec::new(format).scale_exponent(-(format.max().log2() as i8).min(20) - 3);
        let codes = mxcast::cpu::encode(&codec, &values)?;
        let bytes = size_of_val(&*values) + codes.len();
        session.add("encode", format.name(), dtype, bytes, timer.encode(codec, &values)?)?;
        session.add(
            "encode sr",
            format.name(),
            dtype,
            bytes,
            timer.encode(codec.rounding(Rounding::Stochastic(seed))?, &values)?,
        )?;
        session.add(
            "decode",
            format.name(),
            dtype,
            bytes,
            timer.decode::<T>(codec, &codes, values.len())?,
        )?;
    }
    Ok(())
}

impl<D> Session<'_, D> {
    /// Alternates an operation with the copy, so that both meet the same load from elsewhere. The
    /// first pair only warms buffers and loads kernels.
    fn add(
        &mut self,
        operation: &'static str,
        format: &'static str,
        dtype: Wide,
        bytes: usize,
        mut run: impl Timed,
    ) -> Result<()> {
        progress(format_args!("timing {operation} {format} {dtype}"));
        let pairs = (0..=self.args.runs.get())
            .map(|_| Ok([run()?, (self.copy)()?]))
            .collect::<Result<Vec<_>>>()?;
        progress("");
        let [seconds, copy_seconds] = [0, 1].map(|which| {
            let mut times: Vec<_> = pairs[1..].iter().map(|pair| pair[which]).collect();
            times.sort();
            times[times.len() / 2].as_secs_f64()
        });
        let gb_per_s = bytes as f64 / seconds / 1e9;
        let copy_gb_per_s = 2.0 * size_of_val(self.values) as f64 / copy_seconds / 1e9;
        let (of_copy_bandwidth, of_copy_element_rate) =
            (gb_per_s / copy_gb_per_s, copy_seconds / seconds);
        self.rows.push(Row {
            operation,
            format,
            dtype,
            seconds,
            gb_per_s,
            copy_gb_per_s,
            of_copy_bandwidth,
            of_copy_element_rate,
        });
        Ok(())
    }
}

fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len)
        .ok()
        .with_context(|| format!("out of host memory for {len} values"))
}

/// Seeded values that are shaped roughly as weights are.
fn bell_curve(len: usize) -> Result<Vec<f32>> {
    let (mut rng, mut values) = (Xoshiro256PlusPlus::seed_from_u64(0), zeroed(len)?);
    values.fill_with(|| rng.random::<[i16; 4]>().into_iter().map(f32::from).sum::<f32>() * 5e-7);
    Ok(values)
}

#[derive(Serialize)]
struct Row {
    operation: &'static str,
    format: &'static str,
    dtype: Wide,
    seconds: f64,
    gb_per_s: f64,
    copy_gb_per_s: f64,
    of_copy_bandwidth: f64,
    of_copy_element_rate: f64,
}

#[derive(Serialize)]
struct Table {
    device: String,
    rows: usize,
    cols: usize,
    operations: Vec<Row>,
}

#[derive(Serialize)]
struct Report {
    devices: Vec<Table>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Table { device, rows, cols, operations } in &self.devices {
            writeln!(
                f,
                "{device}, {rows}x{cols}. GB/s counts bytes read and written; the copy is of f32."
            )?;
            writeln!(
                f,
                "operation   format                    type     GB/s  copy GB/s  bytes vs copy  elements vs copy"
            )?;
            for row in operations {
                let Row { operation, format, dtype, gb_per_s, copy_gb_per_s, .. } = row;
                write!(f, "{operation:12}{format:26}{dtype:4}{gb_per_s:9.1}{copy_gb_per_s:11.1}")?;
                writeln!(f, "{:15.2}{:18.2}", row.of_copy_bandwidth, row.of_copy_element_rate)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
