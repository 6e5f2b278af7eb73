//! Finds data races. Threads run one after another here, so a race never changes a result: it shows as
//! two accesses to a byte that nothing orders.
//!
//! Two accesses are ordered if they are of one thread, or of one thread block with a barrier between
//! them. A shuffle orders no memory. Unordered accesses race unless both read, both are atomic, or both
//! store the same value.

use std::collections::HashMap;

const PAGE: usize = 256;

/// In the place of a block or a thread: more than one.
const SEVERAL: u32 = u32::MAX;

/// Who makes an access, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Actor {
    pub block: u32,
    /// The barriers that the thread block has passed.
    pub phase: u32,
    pub thread: u32,
}

impl Actor {
    fn is_before(self, later: Self) -> bool {
        self.block == later.block && (self.phase < later.phase || self.thread == later.thread)
    }

    /// An actor that is before exactly those that both are before.
    fn and(self, later: Self) -> Self {
        match self.is_before(later) {
            true => later,
            false if self.block == later.block => Self { thread: SEVERAL, ..later },
            false => Self { block: SEVERAL, ..later },
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access<'a> {
    Load,
    /// `ld.global.nc`, whose cache sees none of the launch's stores, ordered or not.
    ReadOnlyLoad,
    Store(&'a [u8]),
    Atomic,
}

#[derive(Clone, Copy, Default)]
struct Byte {
    loaders: Option<Actor>,
    storers: Option<Actor>,
    updaters: Option<Actor>,
    stored: u8,
    is_read_only: bool,
}

/// The accesses to one state space: global memory in a launch, or shared memory in a thread block.
#[derive(Default)]
pub struct History {
    numbers: HashMap<u64, usize>,
    pages: Vec<[Byte; PAGE]>,
    /// Neighbouring lanes mostly touch the same page.
    last: Option<(u64, usize)>,
}

impl History {
    /// Adds an access of `len` bytes, which must be aligned to that, or says what it races with.
    pub fn add(
        &mut self,
        actor: Actor,
        address: u64,
        len: usize,
        access: Access,
    ) -> Result<(), &'static str> {
        let races =
            |earlier: Option<Actor>| earlier.is_some_and(|earlier| !earlier.is_before(actor));
        let join = |earlier: &mut Option<Actor>| {
            *earlier = Some(earlier.map_or(actor, |earlier| earlier.and(actor)))
        };
        let bytes = &mut self.page(address / PAGE as u64)[address as usize % PAGE..][..len];
        for (index, byte) in bytes.iter_mut().enumerate() {
            let writes = matches!(access, Access::Store(_) | Access::Atomic);
            let is_written = byte.storers.is_some() || byte.updaters.is_some();
            let repeats = matches!(access, Access::Store(new) if new[index] == byte.stored);
            if writes && byte.is_read_only || access == Access::ReadOnlyLoad && is_written {
                return Err("a launch both writes it and loads it as read-only");
            } else if writes && races(byte.loaders) {
                return Err("another thread loads it");
            } else if !repeats && races(byte.storers) {
                return Err("another thread stores to it");
            } else if access != Access::Atomic && races(byte.updaters) {
                return Err("another thread updates it atomically");
            }
            match access {
                Access::Load => join(&mut byte.loaders),
                Access::ReadOnlyLoad => byte.is_read_only = true,
                Access::Atomic => join(&mut byte.updaters),
                Access::Store(new) => {
                    join(&mut byte.storers);
                    byte.stored = new[index];
                }
            }
        }
        Ok(())
    }

    fn page(&mut self, page: u64) -> &mut [Byte; PAGE] {
        let number = match self.last {
            Some((last, number)) if last == page => number,
            _ => *self.numbers.entry(page).or_insert_with(|| {
                self.pages.push([Byte::default(); PAGE]);
                self.pages.len() - 1
            }),
        };
        self.last = Some((page, number));
        &mut self.pages[number]
    }
}
