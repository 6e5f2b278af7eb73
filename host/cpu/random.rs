//! The seeded stream, many words at a time.

use fearless_simd::{Level, dispatch};

use crate::Seed;

/// Fills `halves` with the random halves of consecutive words.
pub fn fill(level: Level, seed: Seed, halves: &mut [u16]) {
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
