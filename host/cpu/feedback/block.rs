//! Choosing the scale of one block in each of a tile's rows, with errors passed on inside the block.

use std::ops::RangeInclusive;

use fearless_simd::{f32x16, i32x16, prelude::*};
use mxcast_kernels::MX_BLOCK;
use mxcast_kernels::internal::{Method, Spec};

use super::{LANES, Lanes};
use crate::cpu::bits::{EXPONENT, MANTISSA_BITS};
use crate::{FloatType, Layout, Quantized, Recipe};

/// The values that a matrix's codes and scales can give.
pub struct Grid {
    pub format: Spec,
    layout: Layout,
    /// No value is moved beyond this magnitude.
    limit: f32,
    scales: Scales,
}

enum Scales {
    /// FP8's, as they are stored.
    Fixed(Vec<f32>),
    /// The step of each code from `least` on, and how far from the first candidate the others lie.
    Searched { least: u8, steps: Vec<f32>, offsets: RangeInclusive<isize> },
}

/// One block of a tile. Its arrays are by place.
pub struct Block<'a> {
    pub pivots: &'a [f32],
    /// What each place takes of the errors of the block's earlier ones.
    pub coefficients: &'a [[f32; MX_BLOCK]; MX_BLOCK],
    /// The values with the earlier blocks' errors added.
    pub wanted: &'a [Lanes; MX_BLOCK],
    /// The values from which errors are measured.
    pub targets: &'a [Lanes],
}

/// A block under one scale for each row.
pub struct Trial {
    pub steps: Lanes,
    pub cost: Lanes,
    pub elements: [Lanes; MX_BLOCK],
    pub errors: [Lanes; MX_BLOCK],
}

impl Grid {
    pub fn new(plain: &Quantized, limit: f32) -> Self {
        let (layout, global) = (plain.layout, plain.global_scale().unwrap_or(1.0));
        let scaler = Recipe::new(layout.scheme()).scaler(FloatType::F32);
        let searched = |codes: RangeInclusive<u8>, offsets| Scales::Searched {
            least: *codes.start(),
            steps: codes.map(|code| scaler.step(code.into(), global)).collect(),
            offsets,
        };
        let scales = match scaler.method {
            Method::Float => {
                let stored = plain.scales.as_chunks().0.iter();
                Scales::Fixed(stored.map(|&bytes| f32::from_le_bytes(bytes)).collect())
            }
            Method::PowerOfTwo => searched(0..=254, -2..=1),
            _ => searched(1..=0x7e, -7..=7),
        };
        Self { format: scaler.format, layout, limit, scales }
    }

    /// How many columns are rounded under one choice. An FP8 tile is whole runs of 32.
    pub fn width(&self) -> usize {
        if self.layout.scheme().has_global_scale() { MX_BLOCK / 2 } else { MX_BLOCK }
    }

    pub fn has_fixed_scales(&self) -> bool {
        matches!(self.scales, Scales::Fixed(_))
    }

    #[inline(always)]
    pub fn clamped<S: Simd>(&self, values: f32x16<S>) -> f32x16<S> {
        values.max(-self.limit).min(self.limit)
    }

    /// Rounds the block that has this column, in these rows, and returns its scales' codes if it chooses them.
    #[inline(always)]
    pub fn round<S: Simd>(
        &self,
        simd: S,
        block: &Block<'_>,
        (rows, col): (&[usize; LANES], usize),
        trial: &mut Trial,
    ) -> [u8; LANES] {
        let mut codes = [0; LANES];
        match &self.scales {
            Scales::Fixed(scales) => {
                let ((height, width), (_, across)) =
                    (self.layout.scheme().block_shape(), self.layout.scale_shape());
                let index = |at, size: Option<usize>| size.map_or(0, |size| at / size);
                trial.steps =
                    rows.map(|row| scales[index(row, height) * across + index(col, width)]);
            }
            Scales::Searched { least, steps, offsets } => {
                let best = self.search(simd, block, steps, offsets.clone(), trial);
                (trial.steps, codes) = (best.map(|at| steps[at]), best.map(|at| least + at as u8));
            }
        }
        self.try_steps(simd, block, trial);
        codes
    }

    /// The index of each row's cheapest step. The first candidate is the least that clips nothing.
    #[inline(always)]
    fn search<S: Simd>(
        &self,
        simd: S,
        block: &Block<'_>,
        steps: &[f32],
        offsets: RangeInclusive<isize>,
        trial: &mut Trial,
    ) -> [usize; LANES] {
        let mut amax = f32x16::splat(simd, 0.0);
        for values in &block.wanted[..block.pivots.len()] {
            amax = amax.max(self.clamped(f32x16::from_slice(simd, values)).abs());
        }
        let (last, largest) = (steps.len() - 1, self.format.max());
        let first = Lanes::from(amax)
            .map(|amax| steps[..last].partition_point(|step| step * largest < amax));
        let (mut best, mut least) = (first, [0.0; LANES]);
        for offset in [0].into_iter().chain(offsets.filter(|&offset| offset != 0)) {
            let tried = first.map(|at| at.saturating_add_signed(offset).min(last));
            trial.steps = tried.map(|at| steps[at]);
            self.try_steps(simd, block, trial);
            for lane in 0..LANES {
                let wins = offset == 0 || trial.cost[lane] < least[lane];
                least[lane] = std::hint::select_unpredictable(wins, trial.cost[lane], least[lane]);
                best[lane] = std::hint::select_unpredictable(wins, tried[lane], best[lane]);
            }
        }
        best
    }

    #[inline(always)]
    fn try_steps<S: Simd>(&self, simd: S, block: &Block<'_>, trial: &mut Trial) {
        let (step, mut cost) = (f32x16::from_slice(simd, &trial.steps), f32x16::splat(simd, 0.0));
        for (place, (&pivot, target)) in (0..MX_BLOCK).zip(block.pivots.iter().zip(block.targets)) {
            let mut wanted = f32x16::from_slice(simd, &block.wanted[place]);
            for (error, &coefficient) in
                trial.errors.iter().zip(&block.coefficients[place][..place])
            {
                wanted += f32x16::from_slice(simd, error) * coefficient;
            }
            let element = nearest(self.format, self.clamped(wanted) / step);
            let value = element * step;
            cost += ((wanted - value) * (wanted - value)) * pivot;
            element.store_slice(&mut trial.elements[place]);
            (f32x16::from_slice(simd, target) - value).store_slice(&mut trial.errors[place]);
        }
        cost.store_slice(&mut trial.cost);
    }
}

/// The nearest values of a format, and +0 for any that rounds to zero.
///
/// With 2^e as the value's binade and m mantissa bits, the magic number is 1.5 · 2^(e + 23 - m). Adding a
/// value of either sign leaves the sum in the magic number's binade, whose last bit is worth one step, 2^(e - m).
/// So the addition rounds to nearest even, and the subtraction is exact.
#[inline(always)]
fn nearest<S: Simd>(format: Spec, scaled: f32x16<S>) -> f32x16<S> {
    let lowest = format.value_of(if format.is_integer() {
        format.negative_ceiling()
    } else {
        format.max_code
    } as u32);
    let scaled = scaled.max(-lowest).min(format.max());
    let binade =
        (scaled.bitcast::<i32x16<S>>() & EXPONENT).max(format.min_normal().to_bits() as i32);
    let magic =
        binade + ((format.dropped_bits() << MANTISSA_BITS) + (1 << (MANTISSA_BITS - 1))) as i32;
    let magic = magic.bitcast::<f32x16<S>>();
    scaled + magic - magic
}
