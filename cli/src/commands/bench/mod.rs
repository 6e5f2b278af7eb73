//! `mxcast bench`

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
mod operation;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use mxcast::cpu::SimdLevel;
use mxcast::{Codec, Format, Matrix, Rounding, Scheme, Seed, Value, packed_len};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use self::operation::{Job, Operation};
use self::table::{Report, Row, Table};
use crate::dtype::{Float, Wide, with_type};
use crate::engine::{self, Device, Engine};
use crate::progress;
use crate::report::Style;

#[derive(clap::Args)]
pub struct Args {
    /// Time only this scheme; may be repeated
    #[arg(long)]
    scheme: Vec<Scheme>,
    /// Time only the casts of this narrow format; may be repeated
    #[arg(long)]
    format: Vec<Format>,
    /// Time only this operation; may be repeated
    #[arg(long)]
    operation: Vec<Operation>,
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
    /// Time a GPU once with each size of thread block, to tune the kernels
    #[arg(long)]
    launch_shapes: bool,
    #[command(flatten)]
    engine: engine::Options,
    #[command(flatten)]
    style: Style,
}

impl Args {
    /// Prints a line of the text report. JSON is printed whole, at the end.
    fn show(&self, line: impl Display) -> io::Result<()> {
        if self.style.json { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }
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
    /// Values in the device's memory.
    type Input<T: Value>;

    fn name(&self) -> String;
    fn load<T: Value>(&self, values: Vec<T>) -> Result<Self::Input<T>>;
    fn copy(&self, values: &[f32]) -> Result<impl Timed>;
    fn quantize<T: Value>(&self, job: Job, values: &Self::Input<T>) -> Result<impl Timed>;
    /// Times the decoding of what the job gives.
    fn dequantize<T: Value>(&self, job: Job, values: &Self::Input<T>) -> Result<impl Timed>;
    /// Times the product of x, which has whole rows, with what the job gives.
    fn matmul<T: Value>(&self, job: Job, values: &Self::Input<T>, x: Vec<T>) -> Result<impl Timed>;
    fn fake<T: Value>(&self, job: Job, values: &Self::Input<T>) -> Result<impl Timed>;
    /// Times the writing of the job's indexed rows, or else their reading.
    fn rows<T: Value>(&self, job: Job, values: &Self::Input<T>, writes: bool)
    -> Result<impl Timed>;
    fn reorder<T: Value>(&self, job: Job, values: &Self::Input<T>) -> Result<impl Timed>;
    fn encode<T: Value>(&self, codec: Codec, values: &Self::Input<T>) -> Result<impl Timed>;
    /// Times the decoding of the values' codes.
    fn decode<T: Value>(&self, codec: Codec, values: &Self::Input<T>) -> Result<impl Timed>;
}

pub fn run(args: &Args) -> Result<()> {
    let mut tables = Vec::new();
    match args.engine.open()? {
        Engine::Cpu(cpu) => {
            let cpu = args.simd.map_or(Ok(cpu), |level| cpu.simd(level))?;
            tables.push(measure(args, &cpu::CpuTimer { cpu, threads: args.engine.threads() })?);
        }
        #[cfg(feature = "cuda")]
        Engine::Gpu(gpu, _) => tables.extend(gpu::measure_all(args, gpu)?),
    }
    if args.engine.device == Device::Auto {
        #[cfg(feature = "cuda")]
        match engine::open_gpu(0) {
            Ok(gpu) => tables.extend(gpu::measure_all(args, gpu)?),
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
    let table = Table { device: timer.name(), rows, cols, operations: Vec::new() };
    args.show(table.heading())?;
    for &dtype in or_all(&args.dtype, &Wide::ALL) {
        with_type!(dtype, measure_type(&mut session, dtype))?;
    }
    args.show("")?;
    Ok(Table { operations: session.rows, ..table })
}

fn or_all<'a, T>(chosen: &'a [T], all: &'a [T]) -> &'a [T] {
    if chosen.is_empty() { all } else { chosen }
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
    values.par_iter_mut().zip(session.values).for_each(|(to, &value)| *to = T::nearest(value));
    let (len, amax) = (values.len(), mxcast::cpu::amax(Matrix::new(&values, shape[0], shape[1])?));
    let (input, operations) =
        (timer.load(values)?, or_all(&args.operation, Operation::value_variants()));
    let everything = args.scheme.is_empty() && args.format.is_empty();

    for &scheme in if everything { Scheme::ALL } else { &args.scheme } {
        for &operation in operations {
            let Some(job) = operation.job(scheme, amax, shape) else { continue };
            let row = (operation, scheme.name(), dtype, job.bytes::<T>()?);
            if let Some(rows) = operation.rows_of_x() {
                let x = bell_curve(rows * job.cols)?.into_iter().map(T::nearest).collect();
                let row = (operation, scheme.name(), dtype, job.matmul_bytes::<T>(rows)?);
                session.add(row, timer.matmul(job, &input, x)?)?;
            } else if operation == Operation::Fake {
                session.add(
                    (operation, scheme.name(), dtype, 2 * len * size_of::<T>()),
                    timer.fake(job, &input)?,
                )?;
            } else if operation == Operation::Reorder {
                let row = (operation, scheme.name(), dtype, 2 * job.reordered()?.scale_bytes());
                session.add(row, timer.reorder(job, &input)?)?;
            } else if matches!(operation, Operation::QuantizeRows | Operation::DequantizeRows) {
                session.add(row, timer.rows(job, &input, operation == Operation::QuantizeRows)?)?;
            } else if operation.dequantizes() {
                session.add(row, timer.dequantize(job, &input)?)?;
            } else {
                session.add(row, timer.quantize(job, &input)?)?;
            }
        }
    }
    for &format in if everything { Format::ALL } else { &args.format } {
        if everything && !format.is_narrow() {
            continue;
        }
        // Scaling by the format's range keeps the codes varied.
        let codec = Codec::new(format).scale_exponent(-(format.max().log2() as i8).min(20) - 3);
        let bytes = len * size_of::<T>() + packed_len(format, len)?;
        for &operation in operations {
            let row = (operation, format.name(), dtype, bytes);
            match operation {
                Operation::Encode => session.add(row, timer.encode(codec, &input)?)?,
                Operation::EncodeSr => {
                    let codec = codec.rounding(Rounding::Stochastic(Seed::new(0)))?;
                    session.add(row, timer.encode(codec, &input)?)?;
                }
                Operation::Decode => session.add(row, timer.decode(codec, &input)?)?,
                _ => {}
            }
        }
    }
    Ok(())
}

impl<D> Session<'_, D> {
    /// Alternates an operation with the copy, so that both meet the same load from elsewhere. The
    /// first pair only warms buffers and loads kernels.
    fn add(
        &mut self,
        (operation, format, dtype, bytes): (Operation, &'static str, Wide, usize),
        mut run: impl Timed,
    ) -> Result<()> {
        let operation = operation.to_string();
        let line = progress::line(format!("timing {operation} {format} {dtype}"));
        let pairs = (0..=self.args.runs.get())
            .map(|_| Ok([run()?, (self.copy)()?]))
            .collect::<Result<Vec<_>>>()?;
        drop(line);
        let [seconds, copy_seconds] = [0, 1].map(|which| {
            let mut times: Vec<_> = pairs[1..].iter().map(|pair| pair[which]).collect();
            times.sort();
            times[times.len() / 2].as_secs_f64()
        });
        let gb_per_s = bytes as f64 / seconds / 1e9;
        let copy_gb_per_s = 2.0 * size_of_val(self.values) as f64 / copy_seconds / 1e9;
        let (of_copy_bandwidth, of_copy_element_rate) =
            (gb_per_s / copy_gb_per_s, copy_seconds / seconds);
        let row = Row {
            operation,
            format,
            dtype,
            seconds,
            gb_per_s,
            copy_gb_per_s,
            of_copy_bandwidth,
            of_copy_element_rate,
        };
        self.args.show(&row)?;
        self.rows.push(row);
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
    let mut values = zeroed::<f32>(len)?;
    values.par_chunks_mut(1 << 16).enumerate().for_each(|(seed, chunk)| {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed as u64);
        chunk.fill_with(|| rng.random::<[i16; 4]>().into_iter().map(f32::from).sum::<f32>() * 5e-7);
    });
    Ok(values)
}
