//! Arrays that stay in registers.

/// The length of an octet's array.
pub const OCTET: usize = crate::abi::OCTET as usize;
/// The length of an array with an entry for each of a lane's slots.
pub const SLOTS: usize = crate::abi::SLOTS as usize;

/// `core::array::from_fn`, but certain to be unrolled: an array that is indexed at run time goes
/// to local memory.
#[inline(always)]
pub fn unrolled<T: Copy + Default, const N: usize>(mut element: impl FnMut(usize) -> T) -> [T; N] {
    const { assert!(N <= 8) };
    let mut array = [T::default(); N];
    macro_rules! fill {
        ($($index:literal)*) => {$(
            if let Some(slot) = array.get_mut($index) {
                *slot = element($index);
            }
        )*};
    }
    fill!(0 1 2 3 4 5 6 7);
    array
}

/// Replaces each item with what `work` makes of its number and itself, in a loop that a template holds
/// only once. Items move down a place at each turn, so no index is a variable.
#[cfg(mxcast_ptx)]
pub fn in_turn<T: Copy + Default, const N: usize>(
    mut items: [T; N],
    mut work: impl FnMut(u32, T) -> T,
) -> [T; N] {
    // LLVM would unroll a count that it can see.
    for number in 0..if N == 1 { 1 } else { super::isa::arithmetic::opaque(N as u32) } {
        let result = work(number, items[0]);
        items = unrolled(|index| items.get(index + 1).copied().unwrap_or(result));
    }
    items
}
