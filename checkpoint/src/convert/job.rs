//! Carrying out a plan.

use std::ops::AddAssign;

use mxcast::{Format, Scheme, Value};

use super::draft::{Writer, chunks};
use super::noise::Noise;
use super::pieces::pieces;
use super::plan::{Action, Plan};
use super::workers::{Workers, batches};
use crate::convention::Located;
use crate::error::{Result, ensure};
use crate::float::{FloatType, with_float};
use crate::form::{CODES, rows_and_cols};
use crate::observer::{Observer, warning};
use crate::prose::count;
use crate::rect::{Rect, Runs};

pub struct Job<'a> {
    pub plan: &'a Plan<'a>,
    /// `None` if it only measures.
    pub writer: Option<&'a Writer<'a>>,
    pub workers: &'a Workers,
    pub observer: &'a dyn Observer,
}

/// What converting a tensor found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measured {
    pub noise: Noise,
    /// NaN and Inf that were quantized.
    pub non_finite: usize,
    /// These two are measured where there are statistics. The second is the sum of magnitudes.
    pub effect: f64,
    pub magnitude: f64,
}

impl AddAssign for Measured {
    fn add_assign(&mut self, other: Self) {
        self.noise += other.noise;
        self.non_finite += other.non_finite;
        self.effect += other.effect;
        self.magnitude += other.magnitude;
    }
}

impl Job<'_> {
    /// Writes every tensor, and returns what it found for each step.
    pub fn run(&self) -> Result<Vec<Measured>> {
        let (steps, order) = (&self.plan.steps, self.order());
        self.observer.start(steps.iter().map(|step| step.source.bytes()).sum());
        let those_that = |action| -> Vec<_> {
            order.iter().copied().filter(|&index| steps[index].action == action).collect()
        };
        let bytes = |&index: &usize| steps[index].source.bytes();

        let totals = self.quantize(&order)?;
        self.write_input_scales()?;
        batches(&those_that(Action::Decode), bytes).try_for_each(|some| self.decode(some))?;
        batches(&those_that(Action::Copy), bytes).try_for_each(|some| self.copy(some))?;
        self.warn_of_non_finite(&totals);
        Ok(totals)
    }

    /// Does only the quantizing, for what that finds.
    pub fn measure(&self) -> Result<Vec<Measured>> {
        let quantized = self.plan.steps.iter().filter(|step| step.is_quantized_anew());
        self.observer.start(quantized.map(|step| step.source.bytes()).sum());
        self.quantize(&self.order())
    }

    /// The steps in the order of the files, so that a disk reads straight on.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.plan.steps.len()).collect();
        order.sort_by_key(|&index| self.plan.steps[index].source.place());
        order
    }

    pub fn write(&self, step: usize, part: usize, runs: Runs, bytes: &[u8]) -> Result<()> {
        self.writer.map_or(Ok(()), |writer| writer.write(step, part, runs, bytes))
    }

    fn write_input_scales(&self) -> Result<()> {
        for (index, step) in self.plan.steps.iter().enumerate() {
            let Some(scale) = step.input_scale else { continue };
            for part in step.input_scale_parts() {
                self.write(index, part, Runs::one(0, 4), &scale.to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn decode(&self, batch: &[usize]) -> Result<()> {
        let tasks = batch.iter().flat_map(|&index| {
            let tensor = self.plan.steps[index].source;
            let is_transposed = tensor.form.encoding().is_some_and(|from| from.is_transposed());
            pieces(rows_and_cols(&tensor.shape), tensor.form.scheme(), is_transposed)
                .map(move |piece| (index, piece))
        });
        let decoded = self.workers.map(tasks, |(index, piece)| {
            let float = self.plan.steps[index].form.float().expect("it is decoded to a float type");
            with_float!(float, self.decode_piece(index, piece, float))
        });
        decoded.map(drop)
    }

    fn decode_piece<T: Value>(&self, index: usize, piece: Rect, float: FloatType) -> Result<()> {
        let (source, tensor) = (self.plan.source, self.plan.steps[index].source);
        let values = source.read_values::<T>(tensor, piece, &self.workers.backend)?;
        let bytes = bytemuck::cast_slice(&values);
        let infinities = float.count_infinities(bytes);
        ensure!(
            infinities == 0 || infinities == self.stored_infinities(tensor, piece)?,
            Overflow,
            "tensor {} of {} has values too large for {float}",
            tensor.name,
            source.file_of(tensor).display()
        );
        let runs = piece.runs(rows_and_cols(&tensor.shape).1, size_of::<T>());
        self.write(index, CODES, runs, bytes)?;
        self.observer.advance(tensor.bytes_of_elements(piece.elements()));
        Ok(())
    }

    /// Of the elements' formats only E5M2 has Inf, which another tool may have stored.
    fn stored_infinities(&self, tensor: &Located, piece: Rect) -> Result<usize> {
        if tensor.form.scheme().and_then(Scheme::element_format) != Some(Format::E5m2) {
            return Ok(0);
        }
        let wide = self.plan.source.read_f32(tensor, piece, &self.workers.backend)?;
        Ok(FloatType::F32.count_infinities(bytemuck::cast_slice(&wide)))
    }

    fn copy(&self, batch: &[usize]) -> Result<()> {
        let tasks = batch.iter().flat_map(|&index| {
            let parts = self.plan.steps[index].source.parts.iter().enumerate();
            parts.flat_map(move |(part, at)| chunks(at.bytes).map(move |runs| (index, part, runs)))
        });
        let copied = self.workers.map(tasks, |(index, part, runs)| {
            let bytes = self.plan.source.read_runs(self.plan.steps[index].source, part, runs)?;
            self.write(index, part, runs, &bytes)?;
            self.observer.advance(runs.len as u64);
            Ok(())
        });
        copied.map(drop)
    }

    fn warn_of_non_finite(&self, totals: &[Measured]) {
        for (step, total) in self.plan.steps.iter().zip(totals) {
            if total.non_finite > 0 {
                warning!(
                    self.observer,
                    NonFinite,
                    "tensor {} has NaN or Inf in {}, whose blocks will decode to NaN",
                    step.source.name,
                    count(total.non_finite, "element")
                );
            }
        }
    }
}
