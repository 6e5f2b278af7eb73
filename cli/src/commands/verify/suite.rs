//! A named group of checks, which is one row of the report, and how those are run.

use std::num::NonZeroUsize;
use std::time::Instant;

use glob::Pattern;
use indicatif::ProgressBar;
use mxcast::call::Device;
use mxcast::reference::Reference;
use mxcast::verify::{BoxError, Check, Input, Inputs, Outcome, Scalar, Tolerance};
use rayon::iter::Either;
use rayon::prelude::*;

use super::backend::Backend;
use super::device::{Kind, Subject};
use super::table::{Row, Stopped};

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Quick,
    Exhaustive,
}

/// An outcome for each back end that a check ran on, in the device's order.
pub type Outcomes = Result<Vec<Outcome>, BoxError>;

type Run = dyn Fn(&Runner<'_>) -> Outcomes + Send + Sync;

pub struct Suite {
    pub name: String,
    pub tolerance: Tolerance,
    /// Each with a label that tells a reader of a failure what else to know to repeat it.
    checks: Vec<(String, Box<Run>)>,
}

impl Suite {
    pub fn new(name: String, tolerance: Tolerance) -> Self {
        Self { name, tolerance, checks: Vec::new() }
    }

    pub fn add(
        &mut self,
        label: impl Into<String>,
        run: impl Fn(&Runner<'_>) -> Outcomes + Send + Sync + 'static,
    ) {
        self.checks.push((label.into(), Box::new(run)));
    }

    /// Whether the pattern matches the whole name, or a run of the words between its slashes.
    pub fn matches(&self, pattern: &Pattern) -> bool {
        let words: Vec<_> = self.name.split('/').collect();
        (1..=words.len())
            .flat_map(|len| words.windows(len))
            .any(|run| pattern.matches(&run.join("/")))
    }

    /// A check that cannot be run, as when a launch fails, fails the suite and stops no other check.
    pub fn run(&self, runner: &Runner<'_>) -> Row {
        let start = Instant::now();
        let (errors, results): (_, Vec<_>) =
            self.checks.par_iter().partition_map(|(label, run)| match run(runner) {
                Err(error) => {
                    Either::Left(Stopped { check: label.clone(), error: error.to_string() })
                }
                Ok(outcomes) => Either::Right((label.clone(), outcomes)),
            });
        Row::new(self, &runner.subject.backends, &results, errors, start.elapsed())
    }
}

pub struct Runner<'a> {
    pub subject: &'a Subject,
    pub progress: &'a ProgressBar,
}

impl Runner<'_> {
    /// For a long walk: what stays in a CPU's cache, or repays the trip to a GPU.
    pub fn long_batch_len(&self) -> usize {
        if self.subject.kind == Kind::Cpu { 1 << 16 } else { 1 << 20 }
    }

    /// Checks that every back end does some work with the reference's bits.
    pub fn compare<I: Input, O: Scalar>(
        &self,
        inputs: Inputs<I>,
        batch_len: usize,
        work: impl Fn(&dyn Device, &[I], &mut [O]) -> mxcast::Result<()> + Sync,
    ) -> Outcomes {
        self.compare_with(inputs, batch_len, |inputs, out| work(&Reference, inputs, out), &work)
    }

    /// Checks every back end for the bits that `reference` gives.
    pub fn compare_with<I: Input, O: Scalar>(
        &self,
        inputs: Inputs<I>,
        batch_len: usize,
        reference: impl Fn(&[I], &mut [O]) -> mxcast::Result<()> + Sync,
        subject: impl Fn(&dyn Device, &[I], &mut [O]) -> mxcast::Result<()> + Sync,
    ) -> Outcomes {
        let backends = &self.subject.backends;
        self.compare_on(backends, Tolerance::EqualBits, inputs, batch_len, reference, subject)
    }

    pub fn compare_on<I: Input, O: Scalar>(
        &self,
        backends: &[Backend],
        tolerance: Tolerance,
        inputs: Inputs<I>,
        batch_len: usize,
        reference: impl Fn(&[I], &mut [O]) -> mxcast::Result<()> + Sync,
        subject: impl Fn(&dyn Device, &[I], &mut [O]) -> mxcast::Result<()> + Sync,
    ) -> Outcomes {
        self.progress.inc_length(inputs.len());
        let counted = |inputs: &[I], out: &mut [O]| {
            self.progress.inc(inputs.len() as u64);
            Ok(reference(inputs, out)?)
        };
        let subject = &subject;
        let on = |number: usize| {
            let Backend { name, device } = &backends[number];
            let named = move |error| format!("on {name}, {error}").into();
            move |inputs: &[I], out: &mut [O]| subject(&**device, inputs, out).map_err(named)
        };
        Check::new(inputs)
            .tolerance(tolerance)
            .batch_len(NonZeroUsize::try_from(batch_len)?)
            .run_each(counted, &(0..backends.len()).map(on).collect::<Vec<_>>())
    }
}
