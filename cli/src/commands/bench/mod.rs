//! `mxcast bench`

mod operation;
mod subject;
mod table;

use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, Result};
use clap::ValueEnum;
use mxcast::call::{Buffer, IndexKind, Indices, Layer, Memory, Op, Output, Tensor};
use mxcast::cpu::SimdLevel;
use mxcast::{Codec, FloatType, Format, Matrix, Recipe, Rounding, Scheme, Seed, bf16, f16};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use self::operation::{Job, Operation, PARTS, ROUTES};
use self::subject::{Subject, Timed};
use self::table::{Report, Row, Table};
use crate::device::{self, Named};
use crate::progress;
use crate::report::{Style, warn};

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
    /// Time only this type of values: f32, f16 or bf16; may be repeated
    #[arg(long)]
    dtype: Vec<FloatType>,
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
    place: device::Options,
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

pub fn run(args: &Args) -> Result<()> {
    let (mut tables, named) = (Vec::new(), args.place.device);
    if let Named::Auto | Named::Cpu = named {
        let cpu = args.simd.map_or(Ok(args.place.cpu()), |level| args.place.cpu().simd(level))?;
        tables.push(measure(args, &Subject::cpu(&cpu, args.place.threads()))?);
    }
    match named {
        Named::Cpu => {}
        Named::Cuda(ordinal) => tables.extend(open_gpu(args, ordinal)?()?),
        Named::Auto => match open_gpu(args, 0) {
            Ok(measure) => tables.extend(measure()?),
            Err(error) => warn(format_args!("no GPU is timed: {error}")),
        },
    }
    args.style.print(&Report { devices: tables })
}

/// Gives what makes a GPU's table, or one for each launch shape.
#[cfg(feature = "cuda")]
fn open_gpu(args: &Args, ordinal: usize) -> Result<impl FnOnce() -> Result<Vec<Table>>> {
    let mut device = device::open_gpu(ordinal, &crate::Session::terminal())?;
    let shapes = mxcast::cuda::Gpu::BLOCK_SIZES.map(Some);
    let with_shape = move |&threads: &Option<u32>| {
        threads.into_iter().for_each(|threads| device.gpu.set_block_threads(threads));
        measure(args, &Subject::gpu(&device, threads))
    };
    Ok(move || {
        if args.launch_shapes { &shapes[..] } else { &[None] }.iter().map(with_shape).collect()
    })
}

#[cfg(not(feature = "cuda"))]
fn open_gpu(_: &Args, _: usize) -> Result<fn() -> Result<Vec<Table>>> {
    anyhow::bail!(device::NO_GPU_SUPPORT)
}

fn measure(args: &Args, subject: &Subject<'_>) -> Result<Table> {
    let (rows, cols) = (args.rows.map_or(subject.default_rows, NonZeroUsize::get), args.cols.get());
    let values = bell_curve(rows.checked_mul(cols).context("the shape overflows")?)?;
    let copy = &mut subject.copy(&values)?;
    let mut timings =
        Timings { args, subject, shape: [rows, cols], values: &values, copy, rows: Vec::new() };
    let table = Table { device: subject.name.clone(), rows, cols, operations: Vec::new() };
    args.show(table.heading())?;
    or_all(&args.dtype, FloatType::ALL).iter().try_for_each(|&dtype| timings.add_type(dtype))?;
    args.show("")?;
    Ok(Table { operations: timings.rows, ..table })
}

fn or_all<'a, T>(chosen: &'a [T], all: &'a [T]) -> &'a [T] {
    if chosen.is_empty() { all } else { chosen }
}

/// One device's table, as it is made.
struct Timings<'a> {
    args: &'a Args,
    subject: &'a Subject<'a>,
    shape: [usize; 2],
    values: &'a [f32],
    copy: &'a mut dyn Timed,
    rows: Vec<Row>,
}

impl Timings<'_> {
    /// Rounds values to a type, in the device's memory. It gives their largest magnitude too.
    fn load(&self, values: &[f32], dtype: FloatType) -> Result<(Buffer, f32)> {
        fn narrowed<T: mxcast::Value>(
            on: &Subject<'_>,
            values: &[f32],
            narrow: fn(f32) -> T,
        ) -> Result<(Buffer, f32)> {
            let mut all = zeroed(values.len())?;
            all.par_iter_mut().zip(values).for_each(|(to, &value)| *to = narrow(value));
            Ok((
                on.device.upload(all[..].into())?,
                mxcast::cpu::amax(Matrix::new(&all, 1, all.len())?),
            ))
        }
        match dtype {
            FloatType::F32 => narrowed(self.subject, values, |value| value),
            FloatType::F16 => narrowed(self.subject, values, f16::from_f32),
            FloatType::Bf16 => narrowed(self.subject, values, bf16::from_f32),
        }
    }

    fn add_type(&mut self, dtype: FloatType) -> Result<()> {
        let (args, (values, amax)) = (self.args, self.load(self.values, dtype)?);
        let operations = or_all(&args.operation, Operation::value_variants());
        let everything = args.scheme.is_empty() && args.format.is_empty();
        for &scheme in if everything { Scheme::ALL } else { &args.scheme } {
            for &operation in operations {
                let job = operation.job(scheme, amax, self.shape);
                job.map_or(Ok(()), |job| self.add_job(operation, job, values.memory(), dtype))?;
            }
        }
        let narrow =
            Vec::from_iter(Format::ALL.iter().copied().filter(|format| format.is_narrow()));
        for &format in if everything { &narrow } else { &args.format } {
            operations.iter().try_for_each(|&operation| {
                self.add_cast(operation, format, values.memory(), dtype)
            })?;
        }
        Ok(())
    }

    fn add_job(
        &mut self,
        operation: Operation,
        job: Job,
        values: Memory<'_>,
        dtype: FloatType,
    ) -> Result<()> {
        let (subject, recipe) = (self.subject, job.recipe);
        let ends = subject.device.upload(job.group_ends()[..].into())?;
        let importance =
            job.importance().map(|each| subject.device.upload(each[..].into())).transpose()?;
        let indices = subject.device.upload(job.indices()[..].into())?;
        let indices = Indices::new(indices.memory(), IndexKind::I64)?;
        let input = Tensor::strided(values, dtype, job.rows, job.cols, job.stride)?;
        let input = job.matrices.map_or(Ok(input), |count| input.stacked(count))?;
        let input = if job.has_groups { input.group_ends(ends.memory())? } else { input };
        let input =
            importance.iter().try_fold(input, |input, each| input.importance(each.memory()))?;
        let quantizing = match job.has_both_orientations {
            true => Op::QuantizeBoth { recipe, input },
            false => Op::Quantize { recipe, input },
        };
        let (quantized, size) = (subject.results(&quantizing)?, dtype.size());
        let rows_of_x = operation.rows_of_x().unwrap_or(0);
        let (x, _) = self.load(&bell_curve(rows_of_x * job.cols)?, dtype)?;
        let experts =
            Vec::from_iter((0..(rows_of_x * ROUTES) as i64).map(|n| n * 3 % PARTS as i64));
        let (shares, _) = self.load(&bell_curve(experts.len())?, dtype)?;
        let experts = subject.device.upload(experts[..].into())?;

        let row = |bytes| (operation, recipe.scheme().name(), dtype, bytes);
        let (op, bytes) = match (operation, &quantized) {
            (Operation::Fake, _) => (Op::Fake { recipe, input }, 2 * values.len()),
            (Operation::QuantizeRows, Output::Quantized(cache)) => {
                let (recipe, layout) = (Recipe::new(recipe.scheme()), cache.layout());
                let op = Op::QuantizeRows { recipe, input, indices, layout };
                return self.add(row(job.bytes(size)?), subject.timed(op, quantized)?);
            }
            (Operation::DequantizeRows, Output::Quantized(q)) => {
                (Op::DequantizeRows { input: q.lend(), indices, dtype }, job.bytes(size)?)
            }
            (Operation::Reorder, Output::Quantized(q)) => {
                let layout = job.reordered()?;
                (
                    Op::ReorderScales { input: q.lend(), scale_layout: layout.scale_layout() },
                    2 * layout.scale_bytes(),
                )
            }
            (_, Output::Quantized(q)) if operation.dequantizes() => {
                (Op::Dequantize { input: q.lend(), dtype }, job.bytes(size)?)
            }
            (_, Output::Quantized(q)) if let Some(rows) = operation.rows_of_x() => {
                let (x, layer) =
                    (Tensor::new(x.memory(), dtype, rows, job.cols)?, Layer::new(q.lend(), dtype));
                let layer = match job.matrices {
                    Some(count) => layer
                        .experts(count, Indices::new(experts.memory(), IndexKind::I64)?)
                        .expert_weights(ROUTES, shares.memory(), dtype),
                    None => layer,
                };
                (Op::Matmul { x, layer }, job.matmul_bytes(rows, size)?)
            }
            _ => return self.add(row(job.bytes(size)?), subject.timed(quantizing, quantized)?),
        };
        let out = subject.results(&op)?;
        self.add(row(bytes), subject.timed(op, out)?)
    }

    fn add_cast(
        &mut self,
        operation: Operation,
        format: Format,
        values: Memory<'_>,
        dtype: FloatType,
    ) -> Result<()> {
        // Scaling by the format's range keeps the codes varied.
        let codec = Codec::new(format).scale_exponent(-(format.max().log2() as i8).min(20) - 3);
        let codec = match operation {
            Operation::Encode | Operation::Decode => codec,
            Operation::EncodeSr => codec.rounding(Rounding::Stochastic(Seed::new(0)))?,
            _ => return Ok(()),
        };
        let (subject, len, encoding) =
            (self.subject, self.values.len(), Op::Encode { codec, values, dtype });
        let row =
            (operation, format.name(), dtype, values.len() + mxcast::packed_len(format, len)?);
        match (operation, subject.results(&encoding)?) {
            (Operation::Decode, Output::Plain(codes)) => {
                let op = Op::Decode { codec, codes: codes.memory(), len, dtype };
                let out = subject.results(&op)?;
                self.add(row, subject.timed(op, out)?)
            }
            (_, codes) => self.add(row, subject.timed(encoding, codes)?),
        }
    }

    /// Alternates an operation with the copy, so that both meet the same load from elsewhere. The
    /// first pair only warms buffers.
    fn add(
        &mut self,
        (operation, format, dtype, bytes): (Operation, &'static str, FloatType, usize),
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
