//! Sorting a product's routes by expert, and cutting them into batches. No warp needs another's results.
//!
//! A warp takes an expert, and counts the routes of all before it to find where its own start. With `s` of
//! those and batches of `b`, expert `e`'s first batch has the number `s / b + e`. That leaves room for the
//! last, short batch of each, and any number that is left over is a spare batch:
//!
//! ```text
//! b = 4     expert 0: 5 routes   1: none   2: 3 routes
//! batch       0      1             2         3      4
//! routes    0..4   4..5          spare     5..8   spare
//! ```
//!
//! With few routes most batches would be spare, so a warp then takes a route, and makes it a batch.

use crate::abi::{BATCH_ENTRY_BYTES, NO_ROW, ORDER_ENTRY_BYTES, Sorting, WARP};
use crate::device::isa::shuffle::{across, ballot};
use crate::device::isa::{memory, thread};
use crate::device::unroll::unrolled;

/// The indices that a lane loads before it waits for any.
const AT_ONCE: usize = 4;

/// # Safety
/// All of the warp must make the call, with a number below [`Sorting::warps`] that no other has.
pub unsafe fn by_warp(sorting: &Sorting, warp: u32) {
    // SAFETY: by the caller's promise.
    unsafe {
        if sorting.batch == 0 { take_route(sorting, warp) } else { take_expert(sorting, warp) }
    }
}

/// # Safety
/// As for [`by_warp`].
unsafe fn take_route(sorting: &Sorting, route: u32) {
    // SAFETY: by the caller's promise. The route's two entries are this warp's.
    unsafe {
        let expert = if sorting.index_bytes == 0 {
            let has_route = |expert, end| if end > route { expert } else { sorting.experts };
            fold_ends(sorting, sorting.experts, sorting.experts, has_route, u32::min)
        } else {
            expert_of(sorting, route)
        };
        if thread::lane() == 0 {
            store_route(sorting, route, route, true);
            store_batch(sorting, route, [expert, route, 1]);
        }
    }
}

/// # Safety
/// As for [`by_warp`].
unsafe fn take_expert(sorting: &Sorting, expert: u32) {
    // SAFETY: by the caller's promise. Experts' routes, and their batches, do not overlap.
    unsafe {
        let (start, end) = if sorting.index_bytes == 0 {
            keep_in_place(sorting, expert)
        } else {
            gather(sorting, expert)
        };
        let (batch, mut index) = (sorting.batch.max(1), thread::lane());
        while index <= end / batch - start / batch {
            let first = start + index * batch;
            let routes = end.saturating_sub(first).min(batch);
            store_batch(sorting, start / batch + expert + index, [expert, first, routes]);
            index += WARP;
        }
    }
}

/// Places the routes whose index is this expert's, and returns where they start and end.
///
/// # Safety
/// As for [`by_warp`].
unsafe fn gather(sorting: &Sorting, expert: u32) -> (u32, u32) {
    let mut before = 0;
    // SAFETY: by the caller's promise, and every lane takes each turn.
    unsafe {
        for_each_route(sorting, |_, other| before += u32::from(other < expert));
        let start = across(before, 1, WARP, u32::wrapping_add);
        let mut end = start;
        for_each_route(sorting, |route, other| {
            let lanes = ballot(other == expert);
            let place = end + (lanes & ((1 << thread::lane()) - 1)).count_ones();
            store_route(sorting, place, route, other == expert);
            end += lanes.count_ones();
        });
        (start, end)
    }
}

/// Gives `visit` this lane's routes in turn, and their experts. All lanes take as many turns.
///
/// # Safety
/// There must be indices.
unsafe fn for_each_route(sorting: &Sorting, mut visit: impl FnMut(u32, u32)) {
    for turn in 0..sorting.routes.div_ceil(AT_ONCE as u32 * WARP) {
        let route = |index: usize| (turn * AT_ONCE as u32 + index as u32) * WARP + thread::lane();
        // SAFETY: by the caller's promise.
        let experts: [u32; AT_ONCE] = unrolled(|index| unsafe { expert_of(sorting, route(index)) });
        unrolled::<(), AT_ONCE>(|index| visit(route(index), experts[index]));
    }
}

/// [`gather`] for routes that come sorted. An end is clamped between its group's start and the last route.
///
/// # Safety
/// As for [`by_warp`].
unsafe fn keep_in_place(sorting: &Sorting, expert: u32) -> (u32, u32) {
    // SAFETY: by the caller's promise.
    unsafe {
        let start_of = |expert: u32| match expert > sorting.experts {
            true => sorting.routes,
            false => fold_ends(sorting, expert, 0, |_, end| end, u32::max),
        };
        let (start, end) = (start_of(expert), start_of(expert + 1));
        let mut route = start + thread::lane();
        while route < end {
            store_route(sorting, route, route, true);
            route += WARP;
        }
        (start, end)
    }
}

/// Combines what `value` makes of each of the first so many experts, and of its end within the routes.
///
/// # Safety
/// All of the warp must make the same call, and those experts must have ends.
unsafe fn fold_ends(
    sorting: &Sorting,
    experts: u32,
    mut result: u32,
    value: impl Fn(u32, u32) -> u32,
    combine: impl Fn(u32, u32) -> u32,
) -> u32 {
    let mut expert = thread::lane();
    // SAFETY: by the caller's promise.
    unsafe {
        while expert < experts {
            let [end] = memory::load32(sorting.choices + 4 * u64::from(expert), true);
            result =
                combine(result, value(expert, ((end as i32).max(0) as u32).min(sorting.routes)));
            expert += WARP;
        }
        across(result, 1, WARP, combine)
    }
}

/// The number of a route's expert, or one of the `OTHER_EXPERTS`. Past the last route it is larger than those.
///
/// # Safety
/// There must be indices.
unsafe fn expert_of(sorting: &Sorting, route: u32) -> u32 {
    let (exists, is_wide) = (route < sorting.routes, sorting.index_bytes == 8);
    let address = sorting.choices + u64::from(route) * u64::from(sorting.index_bytes);
    // SAFETY: each load is enabled only for a word of an index that exists.
    let [[low], [high]] =
        unsafe { [memory::load32(address, exists), memory::load32(address + 4, exists & is_wide)] };
    let index = if is_wide { i64::from(high) << 32 | i64::from(low) } else { (low as i32).into() };
    let other = sorting.experts + u32::from(index != NO_ROW);
    let expert = if (index as u64) < sorting.experts.into() { low } else { other };
    if exists { expert } else { u32::MAX }
}

/// # Safety
/// If `enabled`, the place must exist, and no other thread may store it.
unsafe fn store_route(sorting: &Sorting, place: u32, route: u32, enabled: bool) {
    let address = sorting.sorted.order + u64::from(place) * ORDER_ENTRY_BYTES;
    // SAFETY: by the caller's promise.
    unsafe { memory::store64(address, [route, route / sorting.routes_in_row.max(1)], enabled) }
}

/// # Safety
/// The batch must exist, and no other thread may store it.
unsafe fn store_batch(sorting: &Sorting, number: u32, [expert, first, routes]: [u32; 3]) {
    let address = sorting.sorted.batches + u64::from(number) * BATCH_ENTRY_BYTES;
    // SAFETY: by the caller's promise.
    unsafe { memory::store128(address, [expert, first, routes, 0], true) }
}
