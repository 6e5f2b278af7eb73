//! Taking words that start at any byte of others.

use crate::device::isa::arithmetic::permute;
use crate::device::unroll::unrolled;

/// `N` words from byte `skipped` on, in `words` followed by `then`. `skipped` is below the size of `then`,
/// which is 2 or 4 words, and is a multiple of `step`.
///
/// It drops 8 bytes, 4, and then the rest as `skipped` has those bits, so that no index is a variable.
pub fn skipping<const N: usize, const THEN: usize>(
    words: [u32; N],
    then: [u32; THEN],
    skipped: u32,
    step: u32,
) -> [u32; N] {
    let drop_if = |bytes: u32, stay: u32, moved: u32| {
        core::hint::select_unpredictable(skipped & bytes == 0, stay, moved)
    };
    let given = |index: usize| if index < N { words[index] } else { then[index - N] };
    let past_eight = |index: usize| {
        if THEN == 4 { drop_if(8, given(index), given(index + 2)) } else { given(index) }
    };
    let past_four = |index: usize| drop_if(4, past_eight(index), past_eight(index + 1));
    unrolled(|index| match step {
        4 => past_four(index),
        _ => permute(past_four(index), past_four(index + 1), 0x3210 + 0x1111 * (skipped % 4)),
    })
}
