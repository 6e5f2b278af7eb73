//! The pieces that a tensor is quantized in, and where the bytes of each go.

use mxcast::Quantized;

use super::job::Sink;
use super::pieces::pieces_of_unit;
use super::plan::{Action, Plan, Step};
use crate::Result;
use crate::form::{CODES, Encoding, GLOBAL_SCALE, SCALES, Stacking, Units};
use crate::read::convention::ggml;
use crate::rect::{Rect, Runs, scales_in_row};

/// Matrices whose feedback takes more elements than this are rounded one at a time, which bounds the memory.
const MOST_SIDE_BY_SIDE: usize = 1 << 23;

/// The passes over a tensor: one that finds shared scales, and one that rounds.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Scan,
    Round,
}

/// Names a scale by its group, unit and row.
pub type SharedScale = (usize, usize, usize);

/// A piece of a unit of a tensor.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub index: usize,
    pub step: &'a Step<'a>,
    pub encoding: &'a Encoding,
    group: usize,
    pub units: Units,
    pub unit: usize,
    pub piece: Rect,
}

impl<'a> Task<'a> {
    /// To be rounded with feedback, a piece must be a whole matrix, or a whole unit of one.
    pub fn all_of(
        plan: &'a Plan<'a>,
        index: usize,
        pass: Pass,
    ) -> impl Iterator<Item = Self> + Send {
        let step = &plan.steps[index];
        let (Action::Quantize { group }, Some(encoding)) = (step.action, step.form.encoding())
        else {
            unreachable!("only steps that quantize are grouped")
        };
        let units = encoding.units(&step.source.shape);
        let statistics =
            step.statistics.as_ref().filter(|_| pass == Pass::Round && step.takes_feedback());
        let height = statistics.map(|statistics| statistics.rows.min(units.rows));
        (0..units.count).flat_map(move |unit| {
            let whole = height.into_iter().flat_map(move |rows| {
                (0..units.rows)
                    .step_by(rows)
                    .map(move |top| Rect { top, ..Rect::whole(rows, units.cols) })
            });
            let parts = height.is_none().then(|| pieces_of_unit(units, encoding.scheme));
            let pieces = whole.chain(parts.into_iter().flatten());
            pieces.map(move |piece| Task { index, step, encoding, group, units, unit, piece })
        })
    }

    /// The piece's place among all the units, laid one under the other.
    pub fn in_stack(&self) -> Rect {
        Rect { top: self.unit * self.units.rows + self.piece.top, ..self.piece }
    }

    pub fn is_large(&self) -> bool {
        let Rect { rows, cols, .. } = self.piece;
        self.step.takes_feedback() && rows.max(cols).saturating_mul(cols) > MOST_SIDE_BY_SIDE
    }

    /// The scale that the piece shares with others, if it does.
    pub fn shared_scale(&self) -> Option<SharedScale> {
        let scheme = self.encoding.scheme;
        if self.encoding.is_gguf() {
            return None;
        } else if scheme.has_global_scale() {
            // Engines join an expert's projections, as they do a dense model's.
            let joined = match &self.encoding.stacking {
                Stacking::Experts(experts) => experts.projections.len(),
                _ => 1,
            };
            return Some((self.group, self.unit / joined, 0));
        }
        match scheme.block_shape() {
            (None, _) => Some((self.group, self.unit, 0)),
            (_, None) if self.piece.cols < self.units.cols => {
                Some((self.group, self.unit, self.piece.top))
            }
            _ => None,
        }
    }

    pub fn write_parts(&self, sink: &dyn Sink, matrices: &[Quantized]) -> Result<()> {
        let &Self { index, encoding, units, unit, piece, .. } = self;
        let (scheme, first_part) = (encoding.scheme, unit * encoding.parts_per_unit());
        let write = |part, runs, bytes: fn(&Quantized) -> &[u8]| match matrices {
            [only] => sink.write(index, first_part + part, runs, bytes(only)),
            all => {
                let joined: Vec<_> = all.iter().flat_map(bytes).copied().collect();
                sink.write(index, first_part + part, runs, &joined)
            }
        };
        write(CODES, piece.code_runs(scheme, units.cols)?, |matrix| matrix.codes())?;
        let scales = piece.of_scales(scheme, |row| units.scale_row(row, scheme.block_shape().0));
        let scale_bytes = scheme.scale_format().bits() as usize / 8;
        write(SCALES, scales.runs(scales_in_row(scheme, units.cols), scale_bytes), |matrix| {
            matrix.scales()
        })?;
        if let (Some(global), 0, 0) = (matrices[0].global_scale_buffer(), piece.top, piece.left) {
            sink.write(index, first_part + GLOBAL_SCALE, Runs::one(0, 4), global)?;
        }
        Ok(())
    }

    pub fn write_blocks(&self, sink: &dyn Sink, matrices: &[Quantized]) -> Result<()> {
        let (&Self { index, encoding, units, .. }, mut blocks) = (self, Vec::new());
        matrices.iter().try_for_each(|matrix| ggml::pack(matrix, &mut blocks))?;
        let runs = ggml::runs(encoding.scheme, self.in_stack(), units.cols);
        sink.write(index, ggml::BLOCKS, runs, &blocks)
    }
}
