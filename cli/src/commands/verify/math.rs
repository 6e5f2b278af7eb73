//! The suites of the math functions: `math/FUNCTION/TYPE`.

use mxcast::call::{Device, Op, Output};
use mxcast::math::Function;
use mxcast::verify::{Input, Inputs, Scalar, Tolerance};
use mxcast::{Codec, Format, Overflow, Result, f16, reference};

use super::backend::{JUNK, fill};
use super::device::{Kind, one_thread};
use super::exact;
use super::packing::{pack, unpack};
use super::suite::{Effort, Suite};

/// OpenCL C's, for half precision.
const HYPOT_TOLERANCE: u32 = 2;
const SAMPLES: u64 = 1 << 18;

pub fn suites(effort: Effort, device: Kind) -> anyhow::Result<Vec<Suite>> {
    let mut suites = Suites { effort, device, all: Vec::new() };
    for &function in Function::ALL {
        let Some(exact) = exact::of(function) else { anyhow::bail!("{function} has no reference") };
        suites.add(
            format!("math/{function}/f32"),
            function.opencl_tolerance(),
            singles,
            move |values, out| {
                out.iter_mut().zip(values).for_each(|(out, &x)| *out = exact(x.into()) as f32);
            },
            move |device, values, out| {
                fill(device, &Op::Apply { function, values: values.into() }, out)
            },
        );
        suites.all.push(narrow(function, exact));
    }
    let tolerance = Function::Sin.opencl_tolerance().min(Function::Cos.opencl_tolerance());
    suites.add("math/sincos/f32".to_owned(), tolerance, both_parts, exact_sincos, sincos);
    suites.add("math/hypot/f16".to_owned(), HYPOT_TOLERANCE, pairs, exact_hypot, hypot);
    Ok(suites.all)
}

struct Suites {
    effort: Effort,
    device: Kind,
    all: Vec<Suite>,
}

impl Suites {
    /// Adds a suite against the exact function, and for a GPU one against the host's bits.
    fn add<I: Input, O: Scalar>(
        &mut self,
        name: String,
        ulps: u32,
        inputs: fn(Effort) -> Result<Inputs<I>>,
        exact: impl Fn(&[I], &mut [O]) + Send + Sync + 'static,
        subject: impl Fn(&dyn Device, &[I], &mut [O]) -> Result<()> + Copy + Send + Sync + 'static,
    ) {
        let exact = move |cases: &[I], out: &mut [O]| {
            exact(cases, out);
            Ok(())
        };
        self.add_one(name.clone(), Tolerance::Ulps(ulps), inputs, exact, subject);
        if self.device == Kind::Gpu {
            let host = move |cases: &[I], out: &mut [O]| subject(&one_thread(), cases, out);
            self.add_one(name + "/host-bits", Tolerance::EqualBits, inputs, host, subject);
        }
    }

    fn add_one<I: Input, O: Scalar>(
        &mut self,
        name: String,
        tolerance: Tolerance,
        inputs: fn(Effort) -> Result<Inputs<I>>,
        reference: impl Fn(&[I], &mut [O]) -> Result<()> + Send + Sync + 'static,
        subject: impl Fn(&dyn Device, &[I], &mut [O]) -> Result<()> + Send + Sync + 'static,
    ) {
        let (mut suite, effort) = (Suite::new(name, tolerance), self.effort);
        let label = if effort == Effort::Exhaustive { "every input" } else { "edges and samples" };
        suite.add(label, move |runner| {
            // Every SIMD level runs the same code, as does every tier.
            let (first, batch_len) = (&runner.subject.backends[..1], runner.long_batch_len());
            runner.compare_on(first, tolerance, inputs(effort)?, batch_len, &reference, &subject)
        });
        self.all.push(suite);
    }
}

/// Every `f32`; or every 16-bit value with its neighbours, which has the edges of each domain, and a sample.
fn singles(effort: Effort) -> Result<Inputs<f32>> {
    if effort == Effort::Exhaustive {
        return Ok(Inputs::all());
    }
    let halves = (0..=u16::MAX)
        .flat_map(|bits| [u32::from(bits) << 16, f16::from_bits(bits).to_f32().to_bits()])
        .flat_map(|bits| [-1, 0, 1].map(|ulps| f32::from_bits(bits.wrapping_add_signed(ulps))));
    Ok(Inputs::list(halves.chain(Inputs::all().sample(SAMPLES, 4).to_vec()?)))
}

/// Each angle twice: with 0 for its sine, and then 1 for its cosine.
fn both_parts(effort: Effort) -> Result<Inputs<(f32, u8)>> {
    singles(effort)?.product(Inputs::range(0..=1))
}

/// Every pair; or every value with each of the edges, and a sample.
fn pairs(effort: Effort) -> Result<Inputs<(f16, f16)>> {
    let all = Inputs::all().product(Inputs::all())?;
    if effort == Effort::Exhaustive {
        return Ok(all);
    }
    let edges = [f16::NEG_ZERO, f16::from_bits(1), f16::ONE, f16::MAX, f16::INFINITY, f16::NAN];
    let with_edges = Inputs::all().product(Inputs::list(edges))?.to_vec()?;
    Ok(Inputs::list(with_edges.into_iter().chain(all.sample(SAMPLES, 5).to_vec()?)))
}

fn exact_sincos(cases: &[(f32, u8)], out: &mut [f32]) {
    for (parts, &(angle, _)) in out.as_chunks_mut().0.iter_mut().zip(cases.iter().step_by(2)) {
        let (sin, cos) = f64::from(angle).sin_cos();
        *parts = [sin as f32, cos as f32];
    }
}

fn exact_hypot(pairs: &[(f16, f16)], out: &mut [f16]) {
    for (out, &(x, y)) in out.iter_mut().zip(pairs) {
        *out = f16::from_f32(exact::to_odd(x.to_f64().hypot(y.to_f64())));
    }
}

/// A function on every code of the signed 4-, 6- and 8-bit floats, where it is correctly rounded.
fn narrow(function: Function, exact: fn(f64) -> f64) -> Suite {
    let mut suite = Suite::new(format!("math/{function}/narrow"), Tolerance::EqualBits);
    let has_functions =
        |format: &Format| format.bits() <= 8 && format.is_signed() && format.is_float();
    for format in Format::ALL.iter().copied().filter(has_functions) {
        let (codec, bits) = (Codec::new(format).overflow(Overflow::NonFinite), format.bits());
        let packed = move |codes: &[u8]| pack(bits, codes.iter().map(|&code| code.into()));
        let reference = move |codes: &[u8], out: &mut [u8]| {
            let values = reference::decode::<f32>(&codec, &packed(codes), codes.len())?;
            let results: Vec<_> =
                values.into_iter().map(|x| exact::to_odd(exact(x.into()))).collect();
            // An overflow can be NaN, and a second trip makes that the canonical one.
            let rounded = reference::encode(&codec, &results)?;
            let rounded = reference::decode::<f32>(&codec, &rounded, codes.len())?;
            reference::encode(&codec, &rounded).map(|stream| unpack(bits, &stream, out))
        };
        let subject = move |device: &dyn Device, codes: &[u8], out: &mut [u8]| {
            let (stream, len) = (packed(codes), codes.len());
            let mut results = vec![JUNK; stream.len()];
            fill(
                device,
                &Op::ApplyCodes { function, format, codes: stream[..].into(), len },
                &mut results,
            )
            .map(|()| unpack(bits, &results, out))
        };
        suite.add(format!("every {format}"), move |runner| {
            runner.compare_with(
                Inputs::range(0..=u8::MAX >> (8 - bits)),
                1 << bits,
                reference,
                subject,
            )
        });
    }
    suite
}

fn sincos(device: &dyn Device, cases: &[(f32, u8)], out: &mut [f32]) -> Result<()> {
    let angles: Vec<f32> = cases.iter().step_by(2).map(|&(angle, _)| angle).collect();
    let parts = out.as_chunks_mut().0;
    let (mut sines, mut cosines): (Vec<_>, Vec<_>) =
        parts.iter().map(|&[sin, cos]| (sin, cos)).unzip();
    let out = Output::Pair([(&mut sines[..]).into(), (&mut cosines[..]).into()]);
    device.run_staged(&Op::Sincos { values: angles[..].into() }, out)?;
    parts
        .iter_mut()
        .zip(sines.into_iter().zip(cosines))
        .for_each(|(parts, both)| *parts = both.into());
    Ok(())
}

fn hypot(device: &dyn Device, pairs: &[(f16, f16)], out: &mut [f16]) -> Result<()> {
    let (x, y): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
    fill(device, &Op::HypotF16 { x: x[..].into(), y: y[..].into() }, out)
}
