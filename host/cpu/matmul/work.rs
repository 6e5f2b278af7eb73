//! Cutting a product into tasks, and running them.
//!
//! Rows of x are sorted by expert, and cut into *batches*. A task multiplies one panel of an expert's
//! weights by a few batches, one after another, while the panel is in the cache.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::{Level, dispatch, prelude::*};
use mxcast_kernels::internal::product::{Finish, LAP};

use super::isa::{Isa, Portable};
use super::outputs::Outputs;
use super::panel::{BATCH, Chains, PANEL, Panel};
use super::rounding::{Arrangement, Lap, round};
use crate::FloatType;
use crate::call::Layer;
use crate::cpu::buffers::Shared;
use crate::cpu::input::Input;
use crate::cpu::values::with_value;
use crate::cpu::{Cpu, threads};
use crate::request::error::zeroed_vec;
use crate::{Error, Result};

/// The most batches in a task.
const TASK_BATCHES: usize = 8;
/// The work that pays for waking a thread: in products of a weight and a value, and in values to round.
const PRODUCTS_PER_THREAD: usize = 1 << 21;
const VALUES_PER_THREAD: usize = 1 << 17;

/// A product that has at least one output.
pub struct Work<'a> {
    cpu: &'a Cpu,
    layer: &'a Layer<&'a [u8]>,
    x: Input<'a>,
    /// The rows of x, by expert.
    order: Vec<usize>,
    /// The parts of `order` that tasks take.
    parts: Vec<Range<usize>>,
}

impl<'a> Work<'a> {
    pub fn new(cpu: &'a Cpu, layer: &'a Layer<&'a [u8]>, x: Input<'a>) -> Result<Self> {
        let mut order: Vec<usize> = zeroed_vec(x.shape.rows)?;
        order.iter_mut().enumerate().for_each(|(index, row)| *row = index);
        order.sort_by_key(|&row| layer.expert_of(row));
        let experts = order.chunk_by(|&a, &b| layer.expert_of(a) == layer.expert_of(b));
        let parts = experts.flat_map(|rows| rows.chunks(TASK_BATCHES * BATCH));
        let parts =
            parts.scan(0, |end, rows| Some(std::mem::replace(end, *end + rows.len())..*end));
        Ok(Self { cpu, parts: parts.collect(), order, layer, x })
    }

    pub fn run(&self, out: &mut [u8]) -> Result<()> {
        // AVX-512 has the registers for two vectors of weights.
        #[cfg(target_arch = "x86_64")]
        match (self.cpu.simd.proof.as_avx512(), self.cpu.simd.proof.as_avx2()) {
            (Some(avx512), _) => return self.run_on::<_, 2>(avx512, out),
            (_, Some(avx2)) => return self.run_on::<_, 1>(avx2, out),
            _ => {}
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(isa) = self.cpu.simd.proof.as_neon().and_then(super::neon::DotProduct::detect) {
            return self.run_on::<_, 1>(isa, out);
        }
        // Older levels differ too little here to be compiled for.
        dispatch!(Level::baseline(), simd => self.run_on::<_, 1>(Portable(simd), out))
    }

    fn run_on<I: Isa, const VECTORS: usize>(&self, isa: I, out: &mut [u8]) -> Result<()> {
        let scheme = self.layer.weights.layout.scheme();
        let (bits, blocks_in_group) =
            (scheme.element_bits(), 1 + usize::from(scheme.has_global_scale()));
        let arrangement = Arrangement { bits, blocks_in_group, offset: I::offset(bits) };
        self.run_with(arrangement, out, &|panel, x, chains| {
            macro_rules! multiply {
                ($bits:literal, $blocks:literal) => {
                    isa.simd().vectorize(
                        #[inline(always)]
                        || panel.multiply::<I, VECTORS, $bits, $blocks>(isa, x, chains),
                    )
                };
            }
            match (bits, blocks_in_group) {
                (4, 1) => multiply!(4, 1),
                (4, _) => multiply!(4, 2),
                (6, _) => multiply!(6, 1),
                _ => multiply!(8, 1),
            }
        })
    }

    fn run_with(
        &self,
        arrangement: Arrangement,
        out: &mut [u8],
        multiply: &Multiply<'_>,
    ) -> Result<()> {
        let laps = &self.round(arrangement)?;
        let tasks = Tasks { work: self, arrangement, multiply, laps, out: Shared::new(out) };
        let (panels, next) = (self.layer.outputs().div_ceil(PANEL), AtomicUsize::new(0));
        let work = || {
            let mut chains = bytemuck::zeroed_vec(self.order.len().min(BATCH));
            loop {
                let task = next.fetch_add(1, Ordering::Relaxed);
                let Some(part) = self.parts.get(task / panels) else { return };
                tasks.run(part.clone(), task % panels * PANEL, &mut chains);
            }
        };
        let products = (self.order.len() * self.layer.outputs()).saturating_mul(self.x.shape.cols);
        let useful = (products / PRODUCTS_PER_THREAD).min(panels * self.parts.len());
        threads::count(self.cpu, useful).map_or_else(work, |count| threads::run(count, work));
        Ok(())
    }

    fn laps_in_row(&self) -> usize {
        self.x.shape.cols.div_ceil(LAP)
    }

    /// The laps of each batch in turn.
    fn round(&self, arrangement: Arrangement) -> Result<Vec<Lap>> {
        let (rows, cols) = (self.order.len(), self.x.shape.cols);
        let len =
            rows.checked_mul(self.laps_in_row()).ok_or(Error::ShapeOverflow { rows, cols })?;
        let mut laps = zeroed_vec(len)?;
        let mut rest = &mut laps[..];
        let batches = self.parts.iter().flat_map(|part| self.order[part.clone()].chunks(BATCH));
        let batches = batches
            .map_while(|rows| Some((rows, rest.split_off_mut(..rows.len() * self.laps_in_row())?)));
        let batches = Mutex::new(batches.filter(|(_, laps)| !laps.is_empty()));
        let work = || {
            let next = || batches.lock().ok()?.next();
            while let Some((rows, laps)) = next() {
                round(self.cpu, &self.x, rows, arrangement, laps);
            }
        };
        let useful = (rows * cols / VALUES_PER_THREAD).min(rows.div_ceil(BATCH));
        threads::count(self.cpu, useful).map_or_else(work, |count| threads::run(count, work));
        Ok(laps)
    }
}

/// [`Panel::multiply`], compiled for a level and a scheme.
type Multiply<'a> = dyn Fn(&Panel<'_>, &[Lap], &mut [Chains]) + Sync + 'a;

/// What every task needs.
struct Tasks<'a> {
    work: &'a Work<'a>,
    arrangement: Arrangement,
    multiply: &'a Multiply<'a>,
    laps: &'a [Lap],
    out: Shared<'a>,
}

impl Tasks<'_> {
    /// Computes the outputs from `first_output` on, for a part of the rows. No other task may have them.
    fn run(&self, part: Range<usize>, first_output: usize, chains: &mut [Chains]) {
        let Self { work: Work { cpu, layer, order, .. }, arrangement, .. } = *self;
        let (weights, expert) = (&layer.weights, layer.expert_of(order[part.start]));
        let (first_row, len) =
            (expert * layer.outputs() + first_output, PANEL.min(layer.outputs() - first_output));
        let scheme = weights.layout.scheme();
        let finish = Finish::new(scheme.element(), scheme.method(), layer.global_scale_of(expert));
        let mut biases = [0.0; PANEL];
        if let Some(bytes) = layer.bias {
            with_value!(layer.dtype, W => {
                let given = &bytemuck::cast_slice::<u8, W>(bytes)[first_row..][..len];
                biases.iter_mut().zip(given).for_each(|(bias, &given)| *bias = widen(given) + 0.0);
            });
        }
        let outputs = Outputs { weights, first_row, finish, biases: &biases, arrangement };

        let (laps_in_row, size) = (self.work.laps_in_row(), layer.dtype.size());
        for first in part.clone().step_by(BATCH) {
            let rows = &order[first..part.end.min(first + BATCH)];
            let x = &self.laps[first * laps_in_row..][..rows.len() * laps_in_row];
            let (prefetches, chains) = (first + BATCH >= part.end, &mut chains[..rows.len()]);
            (self.multiply)(
                &Panel { weights, rows: first_row..first_row + len, prefetches },
                x,
                chains,
            );
            for (index, (row, chains)) in rows.iter().zip(&*chains).enumerate() {
                let start = (row * layer.outputs() + first_output) * size;
                // SAFETY: each row is in one part, and each of a part's panels is one task's.
                let out = unsafe { self.out.part(start..start + len * size) };
                let x = x.iter().skip(index).step_by(rows.len());
                with_value!(layer.dtype, W => {
                    let out = bytemuck::cast_slice_mut::<u8, W>(out);
                    dispatch!(cpu.simd.proof, simd => outputs.write(simd, chains, x, out))
                });
            }
        }
    }
}

fn widen(value: impl Into<f32>) -> f32 {
    value.into()
}
