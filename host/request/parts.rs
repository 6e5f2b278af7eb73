//! Matrices whose rows are quantized in several parts, each as if it were alone.

use std::ops::Range;

use crate::{Error, Result};

/// How many parts there are, and of what kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Parts {
    #[default]
    One,
    /// Matrices of equal height.
    Stack(usize),
    /// Runs of rows, whose ends are data.
    Groups(usize),
}

impl Parts {
    /// A stack of at least one matrix, with so many rows in all.
    pub fn stack(rows: usize, count: usize) -> Result<Self> {
        match count > 0 && rows.is_multiple_of(count) {
            true => Ok(Self::Stack(count)),
            false => Err(Error::NotAStack { rows, count }),
        }
    }

    pub fn count(self) -> usize {
        match self {
            Self::One => 1,
            Self::Stack(count) | Self::Groups(count) => count,
        }
    }

    /// Each part's rows, among so many. `ends` must have been checked.
    pub fn rows(
        self,
        all: usize,
        ends: &[u8],
    ) -> impl Iterator<Item = Range<usize>> + Clone + Send {
        let end = move |part: usize| match self {
            Self::Groups(_) => end_of(&ends.as_chunks().0[part]) as usize,
            _ => (part + 1) * (all / self.count()),
        };
        (0..self.count()).map(move |part| part.checked_sub(1).map_or(0, end)..end(part))
    }
}

pub(crate) fn end_of(bytes: &[u8; 4]) -> i32 {
    i32::from_le_bytes(*bytes)
}

/// Checks that row groups' ends, which are little-endian `i32`s, rise from zero to at most `rows`.
pub(crate) fn check_ends(ends: &[u8], rows: usize) -> Result<()> {
    let mut start = 0;
    for (group, given) in ends.as_chunks().0.iter().map(end_of).enumerate() {
        start = usize::try_from(given)
            .ok()
            .filter(|end| (start..=rows).contains(end))
            .ok_or(Error::GroupEnd { group, given, start, rows })?;
    }
    Ok(())
}
