//! Every `f32`, with few calls of the slow reference.
//!
//! A sweep is a series of batches. Each *lane*, or place in the batch, starts at a value of its own and
//! rises by one bit pattern from batch to batch, without leaving its binade. It keeps its random word and
//! its block's scale, and rounding is monotonic, so its result never returns to one that it has left.
//! Bisection therefore finds every step, and the result between two steps is known.

use std::fmt;

use mxcast::call::Device;
use mxcast::reference::Reference;
use mxcast::verify::{Inputs, Scalar};

use super::suite::{Effort, Outcomes, Runner};

/// Enough lanes that the values of one span no more than a step of bf16.
const FEWEST_LANES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Lane {
    /// The lane's input starts at these bits.
    Rising(u32),
    /// The lane's input always has these bits.
    Fixed(u32),
}

/// Which of a sweep's inputs to check.
#[derive(Clone, Copy)]
pub enum Cover {
    /// The ends of each lane, and both sides of each step in the result.
    Boundaries,
    Everything,
}

pub struct Sweep {
    cover: Cover,
    lanes: Vec<Lane>,
    /// The number of values in a rising lane.
    height: u32,
}

impl Cover {
    pub fn of(effort: Effort) -> Self {
        if effort == Effort::Exhaustive { Self::Everything } else { Self::Boundaries }
    }
}

impl fmt::Display for Cover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Boundaries => "f32 at every boundary",
            Self::Everything => "every f32",
        })
    }
}

impl Lane {
    fn at(self, rise: u32) -> f32 {
        f32::from_bits(match self {
            Self::Rising(bits) => bits + rise,
            Self::Fixed(bits) => bits,
        })
    }

    pub fn start(self) -> u32 {
        self.at(0).to_bits()
    }
}

impl Sweep {
    /// `arrange` takes the bits that the rising lanes start at, and their height, and lays out a batch.
    pub fn new(
        runner: &Runner<'_>,
        cover: Cover,
        arrange: impl FnOnce(Vec<u32>, u32) -> Vec<Lane>,
    ) -> Self {
        let rising = match cover {
            Cover::Boundaries => FEWEST_LANES,
            Cover::Everything => runner.long_batch_len().max(FEWEST_LANES),
        };
        let height = 1 << (32 - rising.ilog2());
        // Signs alternate, and magnitudes ascend.
        let starts = (0..rising as u32).map(|lane| lane << 31 | (lane / 2 * height));
        Self { cover, lanes: arrange(starts.collect(), height), height }
    }

    pub fn compare<O: Scalar + PartialEq>(
        self,
        runner: &Runner<'_>,
        work: impl Fn(&dyn Device, &[f32], &mut [O]) -> mxcast::Result<()> + Sync,
    ) -> Outcomes {
        let mut stairs = self.find_steps(|values, results| work(&Reference, values, results))?;
        let batch_len = self.lanes.len();
        let inputs = match self.cover {
            Cover::Boundaries => Inputs::list(std::mem::take(&mut stairs.boundaries)),
            Cover::Everything => self.everything(),
        };
        let expected = |values: &[f32], results: &mut [O]| {
            stairs.look_up(values, results);
            Ok(())
        };
        runner.compare_with(inputs, batch_len, expected, work)
    }

    fn everything(self) -> Inputs<f32> {
        // As arithmetic on two arrays, this vectorizes.
        let starts: Vec<u32> = self.lanes.iter().map(|lane| lane.start()).collect();
        let masks: Vec<u32> = (self.lanes.iter())
            .map(|lane| if matches!(lane, Lane::Rising(_)) { u32::MAX } else { 0 })
            .collect();
        let width = starts.len() as u64;
        Inputs::generate(width * u64::from(self.height), move |mut index, mut out: &mut [f32]| {
            while !out.is_empty() {
                let (rise, first) = ((index / width) as u32, (index % width) as usize);
                let (row, rest) = out.split_at_mut(out.len().min(starts.len() - first));
                for ((value, start), mask) in
                    row.iter_mut().zip(&starts[first..]).zip(&masks[first..])
                {
                    *value = f32::from_bits(start + (rise & mask));
                }
                (index, out) = (index + row.len() as u64, rest);
            }
        })
    }

    /// Each round finds the next step of every lane that has one, bisecting all lanes at once.
    fn find_steps<O: Scalar + PartialEq>(
        &self,
        reference: impl Fn(&[f32], &mut [O]) -> mxcast::Result<()>,
    ) -> mxcast::Result<Stairs<O>> {
        let width = self.lanes.len();
        let batch = |rises: &[u32]| -> Vec<f32> {
            self.lanes.iter().zip(rises).map(|(lane, &rise)| lane.at(rise)).collect()
        };
        let results = |rises: &[u32]| {
            let mut results = vec![O::default(); width];
            reference(&batch(rises), &mut results).map(|()| results)
        };
        let (mut low, top) = (vec![0; width], vec![self.height - 1; width]);
        let (mut at_low, at_top) = (results(&low)?, results(&top)?);
        let boundaries = [batch(&low), batch(&top)].concat();
        let mut stairs = Stairs { first: at_low.clone(), steps: Vec::new(), boundaries };
        while at_low != at_top {
            let open: Vec<_> = (0..width).filter(|&lane| at_low[lane] != at_top[lane]).collect();
            let (mut high, mut at_high) = (top.clone(), at_top.clone());
            while open.iter().any(|&lane| high[lane] - low[lane] > 1) {
                let middle: Vec<_> = low.iter().zip(&high).map(|(a, &b)| a.midpoint(b)).collect();
                let at_middle = results(&middle)?;
                for &lane in &open {
                    if at_middle[lane] == at_low[lane] {
                        low[lane] = middle[lane];
                    } else {
                        (high[lane], at_high[lane]) = (middle[lane], at_middle[lane]);
                    }
                }
            }
            stairs.steps.extend(open.into_iter().map(|lane| Step {
                lane: lane as u32,
                from: self.lanes[lane].at(high[lane]).to_bits(),
                result: at_high[lane],
            }));
            stairs.boundaries.extend([batch(&low), batch(&high)].concat());
            (low, at_low) = (high, at_high);
        }
        Ok(stairs)
    }
}

/// The reference's result for every value of every lane.
struct Stairs<O> {
    first: Vec<O>,
    /// The steps in the result, in ascending order within a lane.
    steps: Vec<Step<O>>,
    /// Whole batches.
    boundaries: Vec<f32>,
}

/// From these bits up, a lane has this result.
struct Step<O> {
    lane: u32,
    from: u32,
    result: O,
}

impl<O: Copy> Stairs<O> {
    fn look_up(&self, batch: &[f32], results: &mut [O]) {
        results.copy_from_slice(&self.first);
        for &Step { lane, from, result } in &self.steps {
            if batch[lane as usize].to_bits() >= from {
                results[lane as usize] = result;
            }
        }
    }
}
