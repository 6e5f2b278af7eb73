//! Replacing packed codes by their entries in a table, which a thread block keeps in shared memory.

use crate::abi::{Constants, LookUpArgs, look_up_bytes_per_thread};
use crate::device::isa::{memory, shared, thread};
use crate::device::unroll::unrolled;

/// # Safety
/// The launch must keep the contract of [`LookUpArgs`].
pub unsafe fn bytes(_: &Constants, args: LookUpArgs) {
    let share = Share::new(args, 8);
    // SAFETY: a share is loaded and stored as a vector only if it is whole and aligned to one.
    unsafe {
        let is_vector = share.is_whole_and_aligned(16);
        let words = memory::load128(share.codes, is_vector);
        share_table::<256>(args);
        if is_vector {
            memory::store128(share.out, unrolled(|index| four_entries(words[index], 8)), true);
        } else {
            share.by_bytes(8);
        }
    }
}

/// # Safety
/// As for [`bytes`].
pub unsafe fn fp6(_: &Constants, args: LookUpArgs) {
    let share = Share::new(args, 6);
    // SAFETY: a share is loaded and stored as words only if it is whole and aligned to them.
    unsafe {
        let is_words = share.is_whole_and_aligned(4);
        let [a, b, c] =
            unrolled(|index| memory::load32(share.codes + 4 * index as u64, is_words)[0]);
        share_table::<64>(args);
        if is_words {
            // Three words are four sets of four indices.
            let fours = [a, a >> 24 | b << 8, b >> 16 | c << 16, c >> 8];
            let [p, q, r, s] = unrolled(|index| four_entries(fours[index], 6));
            memory::store32(share.out, [p | q << 24], true);
            memory::store32(share.out + 4, [q >> 8 | r << 16], true);
            memory::store32(share.out + 8, [r >> 16 | s << 8], true);
        } else {
            share.by_bytes(6);
        }
    }
}

/// The bytes that one thread takes.
#[derive(Clone, Copy)]
struct Share {
    codes: u64,
    out: u64,
    /// The bytes from its start to the end of the slice, if any.
    left: u64,
    size: u64,
    last_mask: u32,
}

impl Share {
    fn new(args: LookUpArgs, index_bits: u32) -> Self {
        let size = look_up_bytes_per_thread(index_bits);
        let start = thread::thread_index() * size;
        let left = args.bytes.saturating_sub(start);
        Self {
            codes: args.codes + start,
            out: args.out + start,
            left,
            size,
            last_mask: args.last_mask,
        }
    }

    /// The share with the last byte does not count as whole, since it has padding to clear.
    fn is_whole_and_aligned(self, align: u64) -> bool {
        (self.left > self.size) & (self.codes | self.out).is_multiple_of(align)
    }

    /// # Safety
    /// The table must have been shared.
    unsafe fn by_bytes(self, index_bits: u32) {
        let four_bytes = u64::from(index_bits / 2);
        let mut start = 0;
        while start < self.size.min(self.left) {
            let exists =
                |byte: usize| (byte as u64) < four_bytes && start + (byte as u64) < self.left;
            // SAFETY: each byte that exists is within the slice, and this thread's alone.
            unsafe {
                let bytes: [u32; 4] = unrolled(|byte| {
                    memory::load8(self.codes + start + byte as u64, exists(byte))[0] << (8 * byte)
                });
                let four = four_entries(bytes[0] | bytes[1] | bytes[2] | bytes[3], index_bits);
                let _: [(); 4] = unrolled(|byte| {
                    let at = start + byte as u64;
                    let mask = if at + 1 == self.left { self.last_mask } else { 0xff };
                    memory::store8(self.out + at, [four >> (8 * byte) & mask], exists(byte));
                });
            }
            start += four_bytes;
        }
    }
}

/// Copies the table's first entries to shared memory. One thread does it all, since an argument that is
/// indexed at run time may go to local memory.
///
/// # Safety
/// Every thread of the thread block must call this.
unsafe fn share_table<const ENTRIES: usize>(args: LookUpArgs) {
    if thread::thread_in_block() == 0 {
        let store = |vector: usize| {
            if 16 * vector < ENTRIES {
                let words = unrolled(|word| args.table[4 * vector + word]);
                // SAFETY: the launch has shared memory for the whole table.
                unsafe { shared::store128(16 * vector as u32, words) };
            }
        };
        let _: [[(); 8]; 2] = unrolled(|half| unrolled(|vector| store(8 * half + vector)));
    }
    // SAFETY: by the caller's promise.
    unsafe { thread::barrier() };
}

/// The entries for the four indices at the bottom of `four`, packed as those are.
///
/// # Safety
/// The table must have been shared, with an entry for every index of that width.
unsafe fn four_entries(four: u32, index_bits: u32) -> u32 {
    let entries: [u32; 4] = unrolled(|position| {
        let at = position as u32 * index_bits;
        // SAFETY: by the caller's promise.
        unsafe { shared::load8(four >> at & ((1 << index_bits) - 1))[0] << at }
    });
    entries[0] | entries[1] | entries[2] | entries[3]
}
