//! A warp's registers. A kernel declares thousands, and most warps write few, so each gets its row of
//! lanes when it is first written. Until then it reads as junk.

use std::ops::{Index, IndexMut};

use crate::alu::{LANES, Lanes};
use crate::parse::Slot;

const JUNK_ROW: u32 = 0;

#[derive(Clone)]
pub struct Registers {
    row_of: Vec<u32>,
    rows: Vec<Lanes>,
}

impl Registers {
    /// With each slot's value, if it is a constant.
    pub fn new(slots: &[Option<u64>]) -> Self {
        let junk = |lane: usize| (lane as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut registers =
            Self { row_of: vec![JUNK_ROW; slots.len()], rows: vec![std::array::from_fn(junk)] };
        for (slot, constant) in slots.iter().enumerate() {
            if let Some(value) = *constant {
                registers[slot] = [value; LANES];
            }
        }
        registers
    }

    #[inline(never)]
    fn add_row(&mut self, slot: Slot) {
        self.row_of[slot] = self.rows.len() as u32;
        self.rows.push(self.rows[JUNK_ROW as usize]);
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
            self.add_row(slot);
        }
        &mut self.rows[self.row_of[slot] as usize]
    }
}
