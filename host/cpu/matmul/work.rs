//! Cutting a product into tasks, and running them.
//!
//! Routes are sorted by expert, and cut into *batches*. A task multiplies one panel of an expert's weights by one
//! batch.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use fearless_simd::{Level, dispatch, prelude::*};
use mxcast_kernels::internal::product::{Finish, is_e4m3};

use super::isa::{ByShifts, Column, Isa, Portable};
use super::outputs::{Outputs, value_at};
use super::panel::{PANEL, Panel, Panels};
use super::rounding::{Arrangement, round};
use super::weights::{E4m3, Kind, Mxfp4, Mxfp6, Mxint8, Nvfp4};
use super::{one_row, tiles};
use crate::FloatType;
use crate::call::Layer;
use crate::cpu::buffers::Shared;
use crate::cpu::input::Input;
use crate::cpu::values::with_value;
use crate::cpu::{Cpu, threads};
use crate::request::error::zeroed_vec;
use crate::{Error, Result};

/// The most routes in a batch. Weights are decoded once for each batch.
const BATCH: usize = 64;
/// Reading and decoding a batch's weights takes about as long as multiplying them by this many rows.
const ROWS_FOR_DECODING: usize = 4;
/// The work that pays for waking a thread: in products of a weight and a value, and in values to round.
const PRODUCTS_PER_THREAD: usize = 1 << 21;
const VALUES_PER_THREAD: usize = 1 << 17;

/// A product that has at least one output.
pub struct Work<'a> {
    cpu: &'a Cpu,
    layer: &'a Layer<&'a [u8]>,
    x: Input<'a>,
    panels: Panels<'a>,
    /// The routes that have an expert, each after its number, sorted.
    order: Vec<(usize, usize)>,
    /// The parts of `order` that are batches.
    batches: Vec<Range<usize>>,
}

/// One of the loops, compiled for a level and a kind of weights.
type Multiply<'a> = dyn Fn(&Panel<'_>, &[Column], &mut [[f32; PANEL]]) -> bool + Sync + 'a;

impl<'a> Work<'a> {
    pub fn new(cpu: &'a Cpu, layer: &'a Layer<&'a [u8]>, x: Input<'a>) -> Result<Self> {
        let routes = layer.routes(x.shape.rows);
        let mut order = Vec::new();
        order
            .try_reserve_exact(routes)
            .map_err(|_| Error::ShapeOverflow { rows: routes, cols: layer.outputs() })?;
        order.extend((0..routes).filter_map(|route| Some((layer.expert_of(route)?, route))));
        order.sort_unstable();
        let experts = order.chunk_by(|a, b| a.0 == b.0);
        let batches = experts.flat_map(|all| {
            all.chunks(all.len().div_ceil(all.len().div_ceil(BATCH)).next_multiple_of(4))
        });
        let batches =
            batches.scan(0, |end, routes| Some(std::mem::replace(end, *end + routes.len())..*end));
        Ok(Self {
            cpu,
            batches: batches.collect(),
            order,
            layer,
            x,
            panels: Panels::new(&layer.weights),
        })
    }

    /// Writes a row of `dtype` for each route.
    pub fn run(&self, dtype: FloatType, out: &mut [u8]) -> Result<()> {
        let routes = self.layer.routes(self.x.shape.rows);
        if self.order.len() < routes {
            let rows = out.chunks_mut(self.layer.outputs() * dtype.size()).enumerate();
            rows.filter(|&(route, _)| self.layer.expert_of(route).is_none())
                .for_each(|(_, row)| row.fill(0));
        }
        #[cfg(target_arch = "x86_64")]
        match (self.cpu.simd.proof.as_avx512(), self.cpu.simd.proof.as_avx2()) {
            (Some(avx512), _) => return self.run_on(avx512, dtype, out),
            (_, Some(avx2)) => return self.run_on(avx2, dtype, out),
            _ => {}
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(neon) = self.cpu.simd.proof.as_neon().and_then(super::neon::DotProduct::detect)
        {
            return self.run_on(Portable(neon), dtype, out);
        }
        // Older levels differ too little here to be compiled for.
        dispatch!(Level::baseline(), simd => self.run_on(Portable(ByShifts(simd)), dtype, out))
    }

    fn run_on<I: Isa>(&self, isa: I, dtype: FloatType, out: &mut [u8]) -> Result<()> {
        let scheme = self.layer.weights.layout.scheme();
        let run = match scheme.element_bits() {
            4 if scheme.has_global_scale() => Self::run_as::<I, Nvfp4>,
            4 => Self::run_as::<I, Mxfp4>,
            6 => Self::run_as::<I, Mxfp6>,
            _ if is_e4m3(scheme.element()) => Self::run_as::<I, E4m3>,
            _ => Self::run_as::<I, Mxint8>,
        };
        run(self, isa, dtype, out)
    }

    fn run_as<I: Isa, K: Kind>(&self, isa: I, dtype: FloatType, out: &mut [u8]) -> Result<()> {
        let offset = if K::IS_E4M3 { 0 } else { I::offset(K::BITS) };
        self.run_with((K::ARRANGEMENT, offset), dtype, out, &|panel, x, sums| match sums {
            [sums] => isa.simd().vectorize(
                #[inline(always)]
                || one_row::multiply::<I, K>(isa, panel, x, sums),
            ),
            _ => isa.simd().vectorize(
                #[inline(always)]
                || tiles::multiply::<I, K>(isa, panel, x, sums),
            ),
        })
    }

    fn run_with(
        &self,
        (arrangement, offset): (Arrangement, i32),
        dtype: FloatType,
        out: &mut [u8],
        multiply: &Multiply<'_>,
    ) -> Result<()> {
        let laps = &self.round(arrangement, offset)?;
        let tasks = Tasks { work: self, arrangement, multiply, laps, dtype, out: Shared::new(out) };
        let (panels, next) = (self.layer.outputs().div_ceil(PANEL), AtomicUsize::new(0));
        let work = || {
            let mut sums = vec![[0.0; PANEL]; self.order.len().min(BATCH)];
            loop {
                let task = next.fetch_add(1, Ordering::Relaxed);
                let Some(batch) = self.batches.get(task / panels) else { return };
                tasks.run(batch.clone(), task % panels * PANEL, &mut sums[..batch.len()]);
            }
        };
        let rows = self.order.len() + ROWS_FOR_DECODING * self.batches.len();
        let products = (rows * self.layer.outputs()).saturating_mul(self.x.shape.cols);
        let useful = (products / PRODUCTS_PER_THREAD).min(panels * self.batches.len());
        threads::count(self.cpu, useful).map_or_else(work, |count| threads::run(count, work));
        Ok(())
    }

    /// The laps of each batch in turn.
    fn round(&self, arrangement: Arrangement, offset: i32) -> Result<Vec<Column>> {
        let (rows, cols) = (self.order.len(), self.x.shape.cols);
        let (in_row, routes_in_row) =
            (self.panels.laps * arrangement.columns(), self.layer.routes_in_row(self.x.shape.rows));
        let mut laps =
            zeroed_vec(rows.checked_mul(in_row).ok_or(Error::ShapeOverflow { rows, cols })?)?;
        let mut rest = &mut laps[..];
        let batches = self.batches.iter().map(|batch| &self.order[batch.clone()]);
        let batches = Mutex::new(
            batches
                .map_while(|routes| Some((routes, rest.split_off_mut(..routes.len() * in_row)?))),
        );
        let work = || {
            let next = || batches.lock().ok()?.next();
            while let Some((routes, laps)) = next() {
                let rows = routes.iter().map(|(_, route)| route / routes_in_row);
                round(self.cpu, &self.x, rows, (arrangement, offset), laps);
            }
        };
        let useful = (rows * cols / VALUES_PER_THREAD).min(self.batches.len());
        threads::count(self.cpu, useful).map_or_else(work, |count| threads::run(count, work));
        Ok(laps)
    }
}

/// What every task needs.
struct Tasks<'a> {
    work: &'a Work<'a>,
    arrangement: Arrangement,
    multiply: &'a Multiply<'a>,
    laps: &'a [Column],
    dtype: FloatType,
    out: Shared<'a>,
}

impl Tasks<'_> {
    /// Computes a batch's outputs from `first_output` on. No other task may have them.
    fn run(&self, batch: Range<usize>, first_output: usize, sums: &mut [[f32; PANEL]]) {
        let Self { work: Work { cpu, layer, order, panels, .. }, arrangement, dtype, .. } = *self;
        let (expert, scheme) = (order[batch.start].0, layer.weights.layout.scheme());
        let (first_row, len) =
            (expert * layer.outputs() + first_output, PANEL.min(layer.outputs() - first_output));
        let (panel, in_row) =
            (&panels.of_rows(first_row..first_row + len), panels.laps * arrangement.columns());
        let x = &self.laps[batch.start * in_row..batch.end * in_row];
        if (self.multiply)(panel, x, sums) {
            for output in (0..len).filter(|&output| panel.has_nan(output)) {
                sums.iter_mut().for_each(|sums| sums[output] = f32::NAN);
            }
        }

        let mut biases = [0.0; PANEL];
        if let Some(given) = layer.bias {
            for (bias, row) in biases.iter_mut().zip(first_row..first_row + len) {
                *bias = value_at(given, layer.dtype, row) + 0.0;
            }
        }
        let finish = Finish::new(scheme.element(), scheme.method(), layer.global_scale_of(expert));
        let outputs =
            Outputs { panel, finish, biases: &biases, arrangement, x, batch: batch.len() };
        for (row, ((_, route), sums)) in order[batch].iter().zip(&*sums).enumerate() {
            let start = (route * layer.outputs() + first_output) * dtype.size();
            // SAFETY: each route is in one batch, and each of a batch's panels is one task's.
            let out = unsafe { self.out.part(start..start + len * dtype.size()) };
            with_value!(dtype, W => {
                let out = bytemuck::cast_slice_mut::<u8, W>(out);
                dispatch!(cpu.simd.proof, simd => outputs.write(simd, row, sums, out))
            });
        }
    }
}
