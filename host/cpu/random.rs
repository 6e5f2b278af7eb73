//! The seeded stream, many words at a time.

use fearless_simd::{Level, dispatch};

use super::buffers::Stage;
use super::tiles::Tile;
use crate::Seed;

/// The high half of the word of each element of a padded tile, in an input of `cols` columns; nothing
/// if there is no seed. Padding is zeros, which no word moves, so its words are left stale.
pub fn for_tile<'a>(
    level: Level,
    seed: Option<Seed>,
    tile: &Tile,
    cols: usize,
    stage: &'a mut Stage,
) -> &'a [u16] {
    let Some(seed) = seed else { return &[] };
    let halves = stage.items(tile.padded_len());
    for (row, halves) in tile.rows.clone().zip(halves.chunks_mut(tile.width)) {
        fill(
            level,
            seed.skip((row * cols + tile.cols.start) as u64),
            &mut halves[..tile.cols.len()],
        );
    }
    halves
}

/// Fills `halves` with the random halves of consecutive words.
fn fill(level: Level, seed: Seed, halves: &mut [u16]) {
    let one_by_one = |seed: Seed, halves: &mut [u16]| {
        (0..).zip(halves).for_each(|(index, half)| *half = (seed.word(index) >> 16) as u16);
    };
    let (head, rest) =
        halves.split_at_mut(halves.len().min(seed.offset().wrapping_neg() as usize % 8));
    one_by_one(seed, head);
    let (seed, (groups, tail)) = (seed.skip(head.len() as u64), rest.as_chunks_mut::<8>());
    one_by_one(seed.skip(8 * groups.len() as u64), tail);
    // The compiler vectorizes this across groups.
    dispatch!(level, _ => {
        let seed = { seed };
        for (index, group) in groups.iter_mut().enumerate() {
            *group = bytemuck::cast(seed.halves(8 * index as u64));
        }
    });
}
