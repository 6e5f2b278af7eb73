//! A warp's registers. A kernel declares thousands, and most warps write few, so each gets its row of
//! lanes when it is first written. Until then it reads as junk.

use std::cell::RefCell;
use std::ops::{Index, IndexMut};

use crate::alu::{LANES, Lanes, lanes};
use crate::parse::Slot;

const JUNK_ROW: u32 = 0;

thread_local! {
    static SPARE_ROWS: RefCell<Vec<Vec<Lanes>>> = const { RefCell::new(Vec::new()) };
}

pub struct Registers {
    row_of: Vec<u32>,
    rows: Vec<Lanes>,
    is_copy: bool,
}

impl Registers {
    /// With each slot's value, if it is a constant.
    pub fn new(slots: &[Option<u64>]) -> Self {
        let junk = |lane: usize| (lane as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut registers = Self {
            row_of: vec![JUNK_ROW; slots.len()],
            rows: vec![std::array::from_fn(junk)],
            is_copy: false,
        };
        for (slot, constant) in slots.iter().enumerate() {
            if let Some(value) = *constant {
                registers[slot] = [value; LANES];
            }
        }
        registers
    }

    /// A clone, in memory that an earlier warp has already grown.
    pub fn copy(&self) -> Self {
        let mut rows = SPARE_ROWS.with_borrow_mut(Vec::pop).unwrap_or_default();
        rows.clone_from(&self.rows);
        Self { row_of: self.row_of.clone(), rows, is_copy: true }
    }

    /// Writes the active lanes.
    #[inline]
    pub fn set(&mut self, slot: Slot, values: &Lanes, active: u32) {
        match self.row_of[slot] {
            _ if active != u32::MAX => {
                let row = &mut self[slot];
                lanes(active).for_each(|lane| row[lane] = values[lane]);
            }
            JUNK_ROW => self.add_row(slot, values),
            row => self.rows[row as usize] = *values,
        }
    }

    fn add_row(&mut self, slot: Slot, values: &Lanes) {
        self.row_of[slot] = self.rows.len() as u32;
        self.rows.extend_from_slice(std::slice::from_ref(values));
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        if self.is_copy {
            SPARE_ROWS.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.rows)));
        }
    }
}

impl Index<Slot> for Registers {
    type Output = Lanes;

    fn index(&self, slot: Slot) -> &Lanes {
        &self.rows[self.row_of[slot] as usize]
    }
}

impl IndexMut<Slot> for Registers {
    fn index_mut(&mut self, slot: Slot) -> &mut Lanes {
        if self.row_of[slot] == JUNK_ROW {
            self.add_row(slot, &{ self.rows[JUNK_ROW as usize] });
        }
        &mut self.rows[self.row_of[slot] as usize]
    }
}
