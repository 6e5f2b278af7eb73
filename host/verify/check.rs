//! Runs a reference and the code under test, in bounded batches.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rayon::prelude::*;

use super::inputs::buffer;
use super::{Input, Inputs, Outcome, Scalar, Tolerance};
use crate::with_default_float_mode;

/// Any error of the reference or of the code under test.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Makes a function of one input into the function of a batch that a [`Check`] takes.
pub fn each<I: Input, O: Scalar>(
    function: impl Fn(I) -> O + Sync,
) -> impl Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync {
    move |inputs, results| {
        results.iter_mut().zip(inputs).for_each(|(result, &input)| *result = function(input));
        Ok(())
    }
}

/// Inputs, and the options for comparing results on them.
///
/// Batches are shared among the threads of rayon's current pool. Each thread holds one batch of inputs
/// and two of results, however many cases there are. It works in the default floating-point mode, so
/// code that is to be checked in another must set that mode itself, and put the old one back.
#[derive(Clone, Debug)]
pub struct Check<I> {
    inputs: Inputs<I>,
    tolerance: Tolerance,
    batch_len: NonZeroUsize,
}

impl<I: Input> Check<I> {
    /// A check for equal bits, in batches of 65536.
    pub fn new(inputs: Inputs<I>) -> Self {
        let batch_len = const { NonZeroUsize::new(1 << 16).unwrap() };
        Self { inputs, tolerance: Tolerance::EqualBits, batch_len }
    }

    /// Sets how far a result may be from the reference's.
    #[must_use]
    pub fn tolerance(self, tolerance: Tolerance) -> Self {
        Self { tolerance, ..self }
    }

    /// Sets the length of every batch but the last, which has what is left. A GPU does best with a
    /// million or more.
    #[must_use]
    pub fn batch_len(self, batch_len: NonZeroUsize) -> Self {
        Self { batch_len, ..self }
    }

    /// Compares `subject` with `reference`. Each takes a batch of inputs, and writes a result for each.
    /// The subject's results start as the complement of the expected bits, so that none is right by
    /// being left alone.
    ///
    /// An error from either ends the run. Results that differ are no error: the outcome counts them.
    pub fn run<O: Scalar>(
        &self,
        reference: impl Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync,
        subject: impl Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync,
    ) -> Result<Outcome, BoxError> {
        Ok(self.run_each(reference, &[subject])?.remove(0))
    }

    /// [`run`](Self::run) for several subjects, which share one evaluation of the reference. There is
    /// an outcome for each, in order.
    ///
    /// ```
    /// use mxcast::cpu::{Cpu, SimdLevel};
    /// use mxcast::verify::{Check, Inputs};
    /// use mxcast::{Codec, Format, f16, reference};
    ///
    /// let codec = Codec::new(Format::E4m3fn);
    /// let on = |level| {
    ///     move |values: &[f16], codes: &mut [u8]| {
    ///         Ok(Cpu::new().simd(level)?.encode_into(&codec, values, codes)?)
    ///     }
    /// };
    /// let outcomes = Check::new(Inputs::all()).run_each(
    ///     |values, codes| Ok(codes.copy_from_slice(&reference::encode(&codec, values)?)),
    ///     &SimdLevel::available().map(on).collect::<Vec<_>>(),
    /// )?;
    /// assert!(outcomes.iter().all(|outcome| outcome.passed() && outcome.cases == 65536));
    /// # Ok::<(), mxcast::verify::BoxError>(())
    /// ```
    pub fn run_each<O: Scalar>(
        &self,
        reference: impl Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync,
        subjects: &[impl Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync],
    ) -> Result<Vec<Outcome>, BoxError> {
        let subjects: Vec<_> = subjects.iter().map(|subject| subject as &Function<I, O>).collect();
        self.run_erased(&reference, &subjects)
    }

    /// This function is compiled once for each pair of types, rather than for each pair of closures.
    fn run_erased<O: Scalar>(
        &self,
        reference: &Function<'_, I, O>,
        subjects: &[&Function<'_, I, O>],
    ) -> Result<Vec<Outcome>, BoxError> {
        let len = self.inputs.len();
        let batch_len = (self.batch_len.get() as u64).min(len);
        share(len, self.batch_len, subjects.len(), &|starts, outcomes| {
            let mut inputs = buffer(batch_len)?;
            let (mut expected, mut got) = (buffer(batch_len)?, buffer(batch_len)?);
            for start in starts {
                let count = batch_len.min(len - start) as usize;
                let (inputs, expected, got) =
                    (&mut inputs[..count], &mut expected[..count], &mut got[..count]);
                self.inputs.fill(start, inputs);
                reference(inputs, expected)?;
                for (subject, outcome) in subjects.iter().zip(&mut *outcomes) {
                    for (got, &expected) in got.iter_mut().zip(&*expected) {
                        *got = O::with_bits(!expected.bits());
                    }
                    subject(inputs, got)?;
                    outcome.record(self.tolerance, start, inputs, [got, expected]);
                }
            }
            Ok(())
        })
    }
}

type Function<'a, I, O> = dyn Fn(&[I], &mut [O]) -> Result<(), BoxError> + Sync + 'a;

/// Checks the batches that start at these indices, and adds them to each subject's outcome.
type Work<'a> =
    dyn Fn(&mut dyn Iterator<Item = u64>, &mut [Outcome]) -> Result<(), BoxError> + Sync + 'a;

/// Inputs differ in cost, so each thread takes the next batch rather than a fixed share.
fn share(
    len: u64,
    batch_len: NonZeroUsize,
    subjects: usize,
    work: &Work<'_>,
) -> Result<Vec<Outcome>, BoxError> {
    let batch_len = batch_len.get() as u64;
    let (batches, taken, has_failed) =
        (len.div_ceil(batch_len), AtomicU64::new(0), AtomicBool::new(false));
    let next_start = || {
        let batch = taken.fetch_add(1, Relaxed);
        (batch < batches && !has_failed.load(Relaxed)).then(|| batch * batch_len)
    };
    let on_one_thread = |_| {
        let mut outcomes = vec![Outcome::default(); subjects];
        with_default_float_mode(|| work(&mut std::iter::from_fn(next_start), &mut outcomes))
            .inspect_err(|_| has_failed.store(true, Relaxed))
            .map(|()| outcomes)
    };
    let threads = batches.min(rayon::current_num_threads() as u64);
    let shares: Vec<_> =
        (0..threads).into_par_iter().map(on_one_thread).collect::<Result<_, _>>()?;
    let mut outcomes = vec![Outcome::default(); subjects];
    for share in shares {
        outcomes.iter_mut().zip(share).for_each(|(outcome, part)| outcome.merge(part));
    }
    Ok(outcomes)
}
