//! Asking for memory before it is needed. The hardware's own prefetcher stops at each page, and idles
//! while a loop works on what is already in the cache.

use mxcast_kernels::MX_BLOCK;

const LINE: usize = 64;
/// The bytes that a stream reads while one request goes to memory and back.
pub const DISTANCE: usize = 2048;

/// Asks for the memory a little way past a block.
#[inline(always)]
pub fn prefetch<W>(block: &[W]) {
    request(block.as_ptr().cast::<u8>().wrapping_add(DISTANCE), size_of_val(block));
}

/// Asks for each line of some bytes. They need not exist.
#[inline(always)]
pub fn prefetch_bytes(first: *const u8, len: usize) {
    let skipped = first.addr() % LINE;
    request(first.wrapping_sub(skipped), skipped + len);
}

/// Rows of memory to ask for, a block at a time, in step with a loop over other blocks.
#[derive(Clone, Copy)]
pub struct Ahead {
    next: *const u8,
    row_end: *const u8,
    row_len: usize,
    pitch: usize,
}

impl Ahead {
    /// Rows of `row_len` bytes, `pitch` apart, from the start of `from`. They may run past its end.
    pub fn rows(from: &[u8], row_len: usize, pitch: usize) -> Self {
        let next = from.as_ptr();
        Self { next, row_end: next.wrapping_add(row_len), row_len, pitch }
    }

    /// Asks for the next block of `W`.
    #[inline(always)]
    pub fn step<W>(&mut self) {
        request(self.next, size_of::<[W; MX_BLOCK]>());
        self.next = self.next.wrapping_add(size_of::<[W; MX_BLOCK]>());
        if self.next >= self.row_end {
            self.row_end = self.row_end.wrapping_add(self.pitch);
            self.next = self.row_end.wrapping_sub(self.row_len);
        }
    }
}

/// Asks for `len` bytes, which need not exist.
#[inline(always)]
pub fn request(first: *const u8, len: usize) {
    for _line in (0..len).step_by(LINE).map(|offset| first.wrapping_add(offset)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 CPU has this instruction, and it never faults.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(_line.cast());
        }
    }
}
