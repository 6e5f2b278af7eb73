//! Which part of a launch a thread block takes, and the arguments as they are for that part alone.

use crate::abi::{Constants, Cut, NO_ROW, PartTable, Plane, TILE, Values, WARP};
use crate::device::isa::shuffle::across;
use crate::device::isa::{memory, thread};
use crate::device::lane::pack::join_words;
use crate::device::unroll::unrolled;
use crate::geometry::Geometry;
use crate::scaler::Method;

/// Whether a part's values have codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Present,
    /// Rows after the last group, or one whose index picks none. They decode to zeros.
    Absent,
    /// A row whose index is out of range. It decodes to NaN.
    Astray,
}

#[derive(Clone, Copy)]
pub struct Part {
    pub standing: Standing,
    /// Its matrix or group, and so its global scale.
    number: u32,
    /// The rows of values before it.
    first_row: u64,
    /// The rows of the plane before it, unless it is a matrix.
    first_row_of_plane: u64,
    /// In a group, its own rows.
    rows: u32,
}

impl Part {
    /// # Safety
    /// The whole warp must call this, and the table must be readable.
    pub unsafe fn of_thread_block(constants: &Constants, table: &PartTable, rows: u64) -> Self {
        let (own, standing) = (thread::grid_row(), Standing::Present);
        let whole = Self { standing, number: 0, first_row: 0, first_row_of_plane: 0, rows: 0 };
        match constants.cut {
            Cut::Whole => whole,
            Cut::Stack => Self { number: own, first_row: u64::from(own) * rows, ..whole },
            // SAFETY: by the caller's promise.
            Cut::Groups => unsafe { Self::of_groups(table, own) },
            Cut::PickedRows => {
                // SAFETY: the table has an index for each row of the grid.
                let index = unsafe { index(table, own) };
                let standing = match index {
                    _ if (index as u64) < table.rows => Standing::Present,
                    NO_ROW => Standing::Absent,
                    _ => Standing::Astray,
                };
                Self { standing, first_row: own.into(), first_row_of_plane: index as u64, ..whole }
            }
        }
    }

    /// Groups are cut into tiles' rows, and the rows after the last group likewise. With ends of 200,
    /// 200 and 230, among 300 rows:
    ///
    /// ```text
    /// part      0          1          2          3          4 and 5
    /// rows    0..128    128..200   200..230   230..300      none
    /// group     0          0          2         none
    /// ```
    ///
    /// Each lane takes one of 32 groups at a time. An end is clamped between the one before and the last
    /// row, so parts never overlap, whatever the table holds.
    ///
    /// # Safety
    /// As for [`Self::of_thread_block`].
    unsafe fn of_groups(table: &PartTable, own: u32) -> Self {
        const SIDE: u32 = TILE as u32;
        let (lane, all_rows) = (thread::lane(), table.rows as u32);
        let part = |standing, number, first: u32, end: u32| Self {
            standing,
            number,
            first_row: first.into(),
            first_row_of_plane: first.into(),
            rows: end.saturating_sub(first).min(SIDE),
        };
        let (mut groups_before, mut rows_before, mut parts_before) = (0, 0, 0);
        while groups_before < table.len {
            let group = groups_before + lane;
            // SAFETY: only an end that exists is loaded, and all lanes make the same turns.
            unsafe {
                let [given] =
                    memory::load32(table.address + 4 * u64::from(group), group < table.len);
                let end = ((given as i32).max(0) as u32).min(all_rows).max(rows_before);
                let end = up_to_own_lane(end, u32::max);
                let earlier = thread::from_lane(end, lane.wrapping_sub(1), WARP);
                let start = if lane == 0 { rows_before } else { earlier };
                let parts = (end - start).div_ceil(SIDE);
                let parts_so_far = parts_before + up_to_own_lane(parts, u32::wrapping_add);
                let passed = across((parts_so_far <= own).into(), 1, WARP, u32::wrapping_add);
                let of = |value: u32| thread::from_lane(value, passed.min(WARP - 1), WARP);
                if passed < WARP {
                    let first = of(start + own.wrapping_sub(parts_so_far - parts) * SIDE);
                    return part(Standing::Present, groups_before + passed, first, of(end));
                }
                (rows_before, parts_before) = (of(end), of(parts_so_far));
            }
            groups_before += WARP;
        }
        part(Standing::Absent, 0, rows_before + (own - parts_before) * SIDE, all_rows)
    }

    /// Whether a later row has this picked row's index too, and so is the one to be written.
    ///
    /// # Safety
    /// As for [`Self::of_thread_block`].
    pub unsafe fn is_overwritten(&self, table: &PartTable) -> bool {
        let (mut later, mut is_found) = (self.first_row as u32 + 1 + thread::lane(), false);
        // SAFETY: only indices that exist are loaded, and all lanes reach the shuffles.
        unsafe {
            while later < table.len {
                is_found |= index(table, later) as u64 == self.first_row_of_plane;
                later += WARP;
            }
            across(is_found.into(), 1, WARP, u32::max) != 0
        }
    }

    pub fn values(&self, constants: &Constants, all: Values) -> Values {
        let address = all.address + self.first_row * all.stride * constants.values.size() as u64;
        let rows = if constants.cut == Cut::Groups { self.rows.into() } else { all.rows };
        Values { address, rows, ..all }
    }

    /// The elements of the values before it, in rows of so many.
    pub fn elements_before(&self, cols: u64) -> u64 {
        self.first_row * cols
    }

    /// Its own `f32`, in an array that has one for each matrix or group. Zero stays zero.
    pub fn global_scale(&self, all: u64) -> u64 {
        all + 4 * u64::from(if all == 0 { 0 } else { self.number })
    }

    /// The address of its own importance, where each matrix's or group's is `pitch` bytes after the last.
    pub fn importance(&self, all: u64, pitch: u64) -> u64 {
        all + pitch * u64::from(self.number)
    }

    pub fn plane(&self, constants: &Constants, all: Plane) -> Plane {
        let (mut geometry, number) =
            (constants.block.in_geometry(all.geometry), u64::from(self.number));
        let (mut rows_before, mut scales_before) = (self.first_row_of_plane, 0);
        match constants.cut {
            Cut::Whole => return all,
            Cut::Stack => {
                rows_before = number * geometry.rows;
                scales_before = number * geometry.scale_rows * geometry.scale_cols;
            }
            Cut::Groups => {
                geometry.rows = self.rows.into();
                if geometry.row_shift == Geometry::ALL {
                    scales_before += number;
                } else if geometry.row_shift == 0 && geometry.swizzled == 0 {
                    scales_before = rows_before * geometry.scale_cols;
                    geometry.scale_rows = geometry.rows;
                } else {
                    // Each group is padded to whole tiles' rows, so each part has as many scales.
                    let per_part = geometry.scale_rows * geometry.scale_cols;
                    scales_before = u64::from(thread::grid_row()) * per_part;
                }
            }
            // In every order of scales, a row's place and a column's place add up.
            Cut::PickedRows => scales_before = geometry.scale_index_of(rows_before, 0),
        }
        let size = if constants.method == Method::Float { 4 } else { 1 };
        Plane {
            codes: all.codes + rows_before * geometry.code_row_bytes,
            scales: all.scales + scales_before * size,
            global_scale: self.global_scale(all.global_scale),
            geometry,
        }
    }
}

/// # Safety
/// The table must have this entry.
unsafe fn index(table: &PartTable, row: u32) -> i64 {
    let address = table.address + u64::from(row) * u64::from(table.entry_bytes);
    // SAFETY: by the caller's promise; an entry is aligned to its size.
    unsafe {
        match table.entry_bytes {
            4 => (memory::load32(address, true)[0] as i32).into(),
            _ => join_words(memory::load64(address, true)) as i64,
        }
    }
}

/// Combines the values of this lane and of all below it.
///
/// # Safety
/// The whole warp must call this.
unsafe fn up_to_own_lane(mut value: u32, combine: impl Fn(u32, u32) -> u32) -> u32 {
    unrolled::<(), 5>(|step| {
        // SAFETY: by the caller's promise.
        let below =
            unsafe { thread::from_lane(value, thread::lane().wrapping_sub(1 << step), WARP) };
        if thread::lane() >= 1 << step {
            value = combine(value, below);
        }
    });
    value
}
