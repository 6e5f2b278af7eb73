//! What a check found.

use std::cmp::Reverse;
use std::fmt;

use super::{Distance, Input, Scalar, Tolerance};

/// What a check found. It does not depend on the number of threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a check that failed does not panic: ask whether it `passed`"]
pub struct Outcome {
    /// How many results were compared.
    pub cases: u64,
    /// How many of them were beyond the tolerance.
    pub failures: u64,
    /// The first case at the largest distance, unless that is zero.
    pub worst: Option<Case>,
}

/// One input and its two results, as bits in hex.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Case {
    /// Its place among the inputs.
    pub index: u64,
    /// The input, such as `0x3f800000`, or `(0x3c00, 0x4000)` for a pair.
    pub input: String,
    /// What the code under test gave.
    pub got: String,
    /// What the reference gave.
    pub expected: String,
    /// How far apart those are.
    pub distance: Distance,
}

/// How many results are compared as one run of bytes, before any is looked at alone.
const RUN: usize = 512;

impl Outcome {
    /// Whether there were cases, and none failed. A check of nothing has shown nothing.
    pub fn passed(&self) -> bool {
        self.cases > 0 && self.failures == 0
    }

    /// The distance of the worst case.
    pub fn largest_distance(&self) -> Distance {
        self.worst.as_ref().map_or(Distance::ZERO, |case| case.distance)
    }

    /// Adds a batch that starts at index `start`, later than those already added.
    pub(super) fn record<I: Input, O: Scalar>(
        &mut self,
        tolerance: Tolerance,
        start: u64,
        inputs: &[I],
        [got, expected]: [&[O]; 2],
    ) {
        let (limit, mut largest, mut worst) = (tolerance.limit(), self.largest_distance(), None);
        let runs = got.chunks(RUN).zip(expected.chunks(RUN));
        for (first, (got, expected)) in (0..).step_by(RUN).zip(runs) {
            if bytemuck::cast_slice::<O, u8>(got) == bytemuck::cast_slice::<O, u8>(expected) {
                continue;
            }
            for (offset, (&got, &expected)) in got.iter().zip(expected).enumerate() {
                let distance = tolerance.distance(got, expected);
                self.failures += u64::from(distance > limit);
                if distance > largest {
                    (largest, worst) = (distance, Some(first + offset));
                }
            }
        }
        self.cases += inputs.len() as u64;
        if let Some(at) = worst {
            self.worst = Some(Case {
                index: start + at as u64,
                input: inputs[at].hex(),
                got: got[at].hex(),
                expected: expected[at].hex(),
                distance: largest,
            });
        }
    }

    /// Adds the outcome of other batches of the same check.
    pub(super) fn merge(&mut self, other: Self) {
        self.cases += other.cases;
        self.failures += other.failures;
        let both = self.worst.take().into_iter().chain(other.worst);
        self.worst = both.max_by_key(|case| (case.distance, Reverse(case.index)));
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cases {
            0 => f.write_str("no cases, which is a failure")?,
            cases => write!(f, "{} of {cases} cases failed", self.failures)?,
        }
        self.worst.iter().try_for_each(|case| write!(f, "; the worst is {case}"))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, input, got, expected, distance } = self;
        write!(f, "case {index}: {input} gave {got}, not {expected} ({distance})")
    }
}
