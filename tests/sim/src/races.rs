//! Finds data races. Threads run one after another here, so a race never changes a result: it shows as
//! two accesses to a byte that nothing orders.
//!
//! Two accesses are ordered if they are of one thread, or of one thread block with a barrier between
//! them. A shuffle orders no memory. Unordered accesses race unless both read, both are atomic, or both
//! store the same value.

use std::collections::HashMap;
use std::ops::Range;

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

/// Who has made one kind of access to each byte of a page. Most pages see one or two kinds.
#[derive(Default)]
struct Actors(Option<Box<[Packed; PAGE]>>);

/// An `Option<Actor>` in a word, so that the bytes of an access are compared and set quickly.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Packed(u64);

impl Packed {
    const NOBODY: Self = Self(0);

    /// The top bit marks it as somebody. No test's kernel passes 2^20 barriers, and
    /// the 11 bits of a thread are all ones only for [`SEVERAL`].
    fn new(Actor { block, phase, thread }: Actor) -> Self {
        Self(1 << 63 | u64::from(phase << 11 | thread & 0x7ff) << 32 | u64::from(block))
    }

    fn actor(self) -> Option<Actor> {
        let (phase, thread) = ((self.0 >> 43) as u32 & 0xf_ffff, (self.0 >> 32) as u32 & 0x7ff);
        let thread = if thread == 0x7ff { SEVERAL } else { thread };
        (self != Self::NOBODY).then_some(Actor { block: self.0 as u32, phase, thread })
    }
}

impl Actors {
    fn of(&self, bytes: Range<usize>) -> &[Packed] {
        self.0.as_ref().map_or(&[], |all| &all[bytes])
    }

    fn any(&self, bytes: Range<usize>) -> bool {
        self.of(bytes).iter().any(|&earlier| earlier != Packed::NOBODY)
    }

    /// Whether any byte has had an access that is not before `actor`'s.
    fn race(&self, bytes: Range<usize>, actor: Actor) -> bool {
        let mut runs = self.of(bytes).chunk_by(|a, b| a == b);
        runs.any(|run| run[0].actor().is_some_and(|earlier| !earlier.is_before(actor)))
    }

    fn join(&mut self, bytes: Range<usize>, actor: Actor) {
        let all = self.0.get_or_insert_with(|| Box::new([Packed::NOBODY; PAGE]));
        for run in all[bytes].chunk_by_mut(|a, b| a == b) {
            run.fill(Packed::new(run[0].actor().map_or(actor, |earlier| earlier.and(actor))));
        }
    }
}

struct Page {
    loaders: Actors,
    storers: Actors,
    updaters: Actors,
    stored: [u8; PAGE],
    /// A bit for each byte.
    read_only: [u32; PAGE / 32],
}

/// The accesses to one state space: global memory in a launch, or shared memory in a thread block.
#[derive(Default)]
pub struct History {
    numbers: HashMap<u64, usize>,
    pages: Vec<Page>,
    /// Neighbouring lanes mostly touch the same page.
    last: Option<(u64, usize)>,
}

impl History {
    /// Adds an access of up to 32 bytes, which must be aligned to its length, or says what it races with.
    pub fn add(
        &mut self,
        actor: Actor,
        address: u64,
        len: usize,
        access: Access,
    ) -> Result<(), &'static str> {
        let (page, start) = (self.page(address / PAGE as u64), address as usize % PAGE);
        let (bytes, bits) = (|| start..start + len, u32::MAX >> (32 - len) << (start % 32));
        let writes = matches!(access, Access::Store(_) | Access::Atomic);
        let is_written = || page.storers.any(bytes()) || page.updaters.any(bytes());
        let changes_a_racing_store = || match access {
            Access::Store(new) => bytes()
                .zip(new)
                .any(|(at, &new)| new != page.stored[at] && page.storers.race(at..at + 1, actor)),
            _ => true,
        };
        if writes && page.read_only[start / 32] & bits != 0
            || access == Access::ReadOnlyLoad && is_written()
        {
            return Err("a launch both writes it and loads it as read-only");
        } else if writes && page.loaders.race(bytes(), actor) {
            return Err("another thread loads it");
        } else if page.storers.race(bytes(), actor) && changes_a_racing_store() {
            return Err("another thread stores to it");
        } else if access != Access::Atomic && page.updaters.race(bytes(), actor) {
            return Err("another thread updates it atomically");
        }
        match access {
            Access::Load => page.loaders.join(bytes(), actor),
            Access::ReadOnlyLoad => page.read_only[start / 32] |= bits,
            Access::Atomic => page.updaters.join(bytes(), actor),
            Access::Store(new) => {
                page.storers.join(bytes(), actor);
                page.stored[bytes()].copy_from_slice(new);
            }
        }
        Ok(())
    }

    fn page(&mut self, page: u64) -> &mut Page {
        let number = match self.last {
            Some((last, number)) if last == page => number,
            _ => *self.numbers.entry(page).or_insert_with(|| {
                let [loaders, storers, updaters] = Default::default();
                let (stored, read_only) = ([0; _], [0; _]);
                self.pages.push(Page { loaders, storers, updaters, stored, read_only });
                self.pages.len() - 1
            }),
        };
        self.last = Some((page, number));
        &mut self.pages[number]
    }
}
