//! The memory that a thread works in: its own scratch, and its parts of an output.

use std::marker::PhantomData;
use std::ops::Range;

use super::prefetch::prefetch_bytes;

/// Scratch memory for one tile, aligned for any value type. It is allocated only if it is used.
#[derive(Default)]
pub struct Stage(Vec<u32>);

impl Stage {
    pub fn bytes(&mut self, len: usize) -> &mut [u8] {
        self.0.resize(self.0.len().max(len.div_ceil(4)), 0);
        &mut bytemuck::cast_slice_mut(&mut self.0)[..len]
    }

    pub fn items<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        bytemuck::cast_slice_mut(self.bytes(len * size_of::<T>()))
    }
}

/// An output that several threads write at once. Tiles interleave in it, so it cannot be split.
pub struct Shared<'a>(*mut [u8], PhantomData<&'a mut [u8]>);

// SAFETY: it stands for an exclusive borrow, and `part` leaves it to callers to keep apart.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes, PhantomData)
    }

    pub fn prefetch(&self, range: Range<usize>) {
        prefetch_bytes(self.0.cast::<u8>().wrapping_add(range.start), range.len());
    }

    /// # Safety
    /// While the result lives, nothing else may use these bytes.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.0.len());
        // SAFETY: the range is within the borrow, and is the caller's alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast::<u8>().add(range.start), range.len()) }
    }
}
