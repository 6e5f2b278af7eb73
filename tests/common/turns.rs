//! Spares the simulator in the longest tests: each of their cases goes to one tier, drawn from a fixed
//! seed. With `MXCAST_TEST_EVERY_TIER` set, each case goes to them all.

use std::cell::RefCell;

use rand::RngExt;

use super::machine::wants_every_tier;
use super::{Rng, rng};

thread_local! {
    static PICKER: RefCell<Option<Rng>> = const { RefCell::new(None) };
}

/// While it lives, tiers take turns on this thread.
pub struct Turns(());

impl Turns {
    #[must_use]
    pub fn start() -> Self {
        PICKER.set((!wants_every_tier()).then(|| rng(0)));
        Self(())
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        PICKER.set(None);
    }
}

pub(super) fn next_of<T>(tiers: &[T]) -> &[T] {
    PICKER.with_borrow_mut(|picker| match picker {
        Some(rng) if !tiers.is_empty() => &tiers[rng.random_range(0..tiers.len())..][..1],
        _ => tiers,
    })
}
