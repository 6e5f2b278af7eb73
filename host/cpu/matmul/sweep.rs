//! The tiles' way through a panel: a few laps of x at a time, and for those every row of weights.

use std::ops::Range;

use super::isa::{Column, Isa};
use super::panel::{PANEL, Panel};
use super::weights::Kind;
use crate::cpu::prefetch::{DISTANCE, request};

/// The most bytes of x that are worked on at a time, so that they stay in a 32 KiB cache.
const CACHED_BYTES: usize = 22 << 10;

pub struct Sweep {
    laps_at_once: usize,
    /// The codes and the scales to ask for next, and how far each moves on for a lap of a vector.
    next: [*const u8; 2],
    steps: [usize; 2],
}

impl Sweep {
    /// For a loop that reads so many `rows` of weights side by side.
    #[inline(always)]
    pub fn new<I: Isa, K: Kind>(panel: &Panel<'_>, batch: usize, rows: usize) -> Self {
        let (laps, pitches) = (panel.all.laps, panel.pitches());
        let laps_at_once =
            (CACHED_BYTES / size_of::<Column>() / K::ARRANGEMENT.columns() / batch).max(1);
        // Rows are read side by side, or in parts, but asked for in the order of memory, which is faster.
        let ahead = if laps <= laps_at_once { rows } else { PANEL };
        let (ahead, first) = (ahead.max(DISTANCE.div_ceil(pitches[0].max(1))), panel.row(0));
        Self {
            laps_at_once,
            next: [(first.codes, pitches[0]), (first.scales, pitches[1])]
                .map(|(bytes, pitch)| bytes.as_ptr().wrapping_add(ahead * pitch)),
            steps: pitches.map(|pitch| (I::COLUMNS * pitch).div_ceil(laps.max(1))),
        }
    }

    /// The laps of each part in turn.
    #[inline(always)]
    pub fn parts(&self, laps: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let at_once = self.laps_at_once;
        (0..laps).step_by(at_once).map(move |first| first..laps.min(first + at_once))
    }

    /// Asks for as many weights as a vector has in a lap.
    #[inline(always)]
    pub fn prefetch<I: Isa, K: Kind>(&mut self) {
        request(self.next[0], I::COLUMNS * K::LAP_BYTES);
        request(self.next[1], 1);
        self.next =
            [self.next[0].wrapping_add(self.steps[0]), self.next[1].wrapping_add(self.steps[1])];
    }
}
