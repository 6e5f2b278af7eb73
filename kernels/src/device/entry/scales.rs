//! The kernels that find scales whose elements are too many for one thread block, or that move scales.

use crate::abi::{AmaxArgs, Constants, OCTET, ReorderArgs, ScalesArgs};
use crate::device::isa::{memory, thread};
use crate::device::partition::part::{Part, Standing};
use crate::device::partition::window::Window;
use crate::device::partition::{patch, tile};
use crate::device::stage::rotate::Rotation;
use crate::device::stage::{load, reduce, scale_memory, transform, transpose};
use crate::device::unroll::{SLOTS, unrolled};
use crate::f32_bits::SIGN;
use crate::geometry::Geometry;

/// The amax pass.
///
/// # Safety
/// The launch must keep the contract of [`AmaxArgs`].
pub unsafe fn amax(constants: &Constants, args: AmaxArgs) {
    // SAFETY: by the launch's contract.
    let part = unsafe { Part::of_thread_block(constants, &args.table, args.values.rows) };
    if part.standing != Standing::Present {
        return;
    }
    let (values, mut plane) = (part.values(constants, args.values), args.plane);
    // Where there are parts, each has one scale.
    plane.scales = part.global_scale(plane.scales);
    let (rest, places) = patch::of_thread(constants.patch, &values, OCTET as u32);
    let spans = Window::of_values(&values, constants.values, rest)
        .spans::<SLOTS>(places, constants.is_irregular);
    let geometry =
        Geometry { swizzled: 0, column_pitch: 0, ..constants.block.in_geometry(plane.geometry) };
    let address = plane.scales + 4 * geometry.scale_index_of(rest.corner.row, rest.corner.col);
    // SAFETY: by the launch's contract; all threads are here, and the corner has a scale.
    unsafe {
        let rotation = Rotation::new(constants, args.signs, false);
        let octets = rotation.apply(constants, load::octets(constants.values, spans));
        let input = transform::apply(constants, octets);
        // Any sign on a NaN only makes it larger.
        let largest = reduce::thread_block_max(input.amax_bits.min(!SIGN));
        if plane.global_scale == 0 {
            memory::atomic_max(address, largest, thread::thread_in_block() == 0);
        } else if thread::thread_in_block() == 0
            && let Some(largest) = of_all_if_last(address, largest)
        {
            memory::store32(
                plane.global_scale,
                [constants.scaler(args.carry).float_scale(largest)],
                true,
            );
        }
    }
}

/// The amax pass for rotated columns, and from the same read for the rows.
///
/// # Safety
/// The launch must keep the contract of [`AmaxArgs`] for tiles.
pub unsafe fn amax_of_tiles(constants: &Constants, args: AmaxArgs) {
    let kind = constants.values;
    // SAFETY: by the launch's contract. All threads make the same turns, and a barrier separates each use of
    // shared memory from the next.
    unsafe {
        let part = Part::of_thread_block(constants, &args.table, args.values.rows);
        let values = part.values(constants, args.values);
        let window = Window::of_values(&values, kind, tile::rest(&values));
        let largest: [u32; 2] = unrolled(|way| {
            let is_transposed = way == 1;
            let rotation = Rotation::new(constants, args.signs, is_transposed);
            let (mut task, mut largest) = (tile::team(), 0);
            while task < tile::TASKS {
                let octets = if is_transposed {
                    transpose::load(kind, tile::neighbouring_rows(task))
                } else {
                    let places = tile::by_rows(task);
                    let octets = load::octets(kind, window.spans(places, constants.is_irregular));
                    unrolled::<(), SLOTS>(|slot| {
                        transpose::keep(places.of_slot(slot as u32), octets[slot])
                    });
                    octets
                };
                let input = transform::apply(constants, rotation.apply(constants, octets));
                largest = input.amax_bits.max(largest);
                task += tile::teams();
            }
            thread::barrier();
            largest
        });
        unrolled::<(), 2>(|way| {
            let address = part.global_scale([args.plane.scales, args.of_columns][way]);
            let largest = reduce::thread_block_max(largest[way]);
            memory::atomic_max(address, largest, (thread::thread_in_block() == 0) & (address != 0));
            thread::barrier();
        });
    }
}

/// The largest of all thread blocks' values, for the last to get here. Each counts itself after it has
/// raised the maximum, so the last sees them all, and none waits.
///
/// # Safety
/// One thread of each thread block must call this. If there are several, `scratch` must be the address
/// of two words that start as zeros.
unsafe fn of_all_if_last(scratch: u64, value: u32) -> Option<u32> {
    let last = thread::grid_blocks() - 1;
    if last == 0 {
        return Some(value);
    }
    // SAFETY: by the caller's promise; every access to them is atomic.
    unsafe {
        memory::atomic_max(scratch, value, true);
        (memory::fetch_add(scratch + 4, 1) == last).then(|| memory::fetch_max(scratch, 0))
    }
}

/// Makes `f32` scales, from largest magnitudes or from a caller's scales.
///
/// # Safety
/// The launch must keep the contract of [`ScalesArgs`].
pub unsafe fn make(constants: &Constants, args: ScalesArgs) {
    let (index, scaler) = (thread::thread_index(), constants.scaler(args.carry));
    if index < args.count {
        // SAFETY: the index is in range, and is this thread's alone.
        unsafe {
            let input = if args.from == 0 {
                args.given
            } else {
                memory::load_written32(args.from + u64::from(args.from_pitch) * index, true)[0]
            };
            let scale = if args.from_amax == 0 {
                scaler.given_scale(input)
            } else {
                scaler.float_scale(input)
            };
            memory::store32(args.out + 4 * index, [scale], true);
        }
    }
}

/// # Safety
/// The launch must keep the contract of [`ReorderArgs`].
pub unsafe fn reorder(constants: &Constants, args: ReorderArgs) {
    // SAFETY: by the launch's contract. Each scale that exists has one thread.
    unsafe {
        let part = Part::of_thread_block(constants, &args.table, args.from.geometry.rows);
        let [from, to] = [args.from, args.to].map(|plane| part.plane(constants, plane));
        let (index, per_row) = (thread::thread_index(), args.per_row.max(1));
        let (row, col, method) = (index / per_row, index % per_row, constants.method);
        let has_row = row << constants.block.row_shift < from.geometry.rows;
        let exists = has_row & (part.standing == Standing::Present);
        let [from, to] = [from, to].map(|plane| {
            scale_memory::address(method, plane.scales, plane.geometry.scale_index(row, col))
        });
        scale_memory::store(method, to, scale_memory::load(method, from, exists), exists);
    }
}
