//! The Hadamard rotation of neighbouring lanes' octets.
//!
//! A butterfly replaces two values `u` and `v` with `u + v` and `u - v`. With 32 values:
//!
//! ```text
//! value      0 .. 7     8 .. 15    16 .. 23   24 .. 31
//! lane         0           1           2          3
//! distances 1, 2 and 4 are within a lane; 8 pairs lanes 0-1 and 2-3; 16 pairs lanes 0-2 and 1-3
//! ```

use crate::abi::{Constants, FloatType, LANES_ACROSS, WARP};
use crate::device::isa::arithmetic::{fma, permute};
use crate::device::isa::thread;
use crate::device::lane::narrow;
use crate::device::lane::octet::Octet;
use crate::device::unroll::{OCTET, in_turn, unrolled};
use crate::f32_bits::SIGN;
use crate::rotation::{Signs, rotation_factor};

/// A rotation, or none, as one lane sees it.
#[derive(Clone, Copy)]
pub struct Rotation {
    /// The size's logarithm by rows and by columns. Each is bound, and is 0 for none.
    shifts: [u32; 2],
    is_transposed: bool,
    /// The signs of this lane's values, in the low byte.
    signs: u32,
}

impl Rotation {
    /// The rotation of the rows or, if `is_transposed`, of the columns.
    pub fn new(
        constants: &Constants,
        [of_rows, of_columns]: [Signs; 2],
        is_transposed: bool,
    ) -> Self {
        let [a, b, c, d] = if is_transposed { of_columns } else { of_rows };
        let byte = thread::lane() % LANES_ACROSS;
        let signs = if byte < 8 { permute(a, b, byte) } else { permute(c, d, byte - 8) };
        Self { shifts: [constants.row_rotation, constants.column_rotation], is_transposed, signs }
    }

    /// Whether it has butterflies at a distance of 2^`step`. Written so, it is a constant wherever both
    /// orientations agree.
    fn reaches(self, step: u32) -> bool {
        let [of_rows, of_columns] = self.shifts.map(|shift| shift > step);
        of_rows & !self.is_transposed | of_columns & self.is_transposed
    }

    pub fn is_some(self) -> bool {
        self.reaches(0)
    }

    /// Rotates each octet, and rounds it to its own type.
    ///
    /// # Safety
    /// The whole warp must call this, with consecutive octets in neighbouring lanes.
    pub unsafe fn apply<const N: usize>(
        self,
        constants: &Constants,
        octets: [Octet; N],
    ) -> [Octet; N] {
        if !self.is_some() {
            return octets;
        }
        let kind = octets[0].kind;
        let rotated = in_turn(octets.map(|octet| octet.words), |_, words| {
            // SAFETY: by the caller's promise.
            let sums = unsafe { self.butterflies(self.negated(Octet { kind, words }).widen()) };
            narrow::octet(constants.generation, kind, self.normalized(sums)).words
        });
        rotated.map(|words| Octet { kind, words })
    }

    /// The opposite, with no rounding at the end.
    ///
    /// # Safety
    /// As for [`Self::apply`], and there must be a rotation.
    pub unsafe fn undo(self, values: [f32; OCTET]) -> [f32; OCTET] {
        // SAFETY: by the caller's promise.
        let sums = Octet::of_f32(unsafe { self.butterflies(values) });
        self.normalized(self.negated(sums).widen())
    }

    fn negated(self, Octet { kind, words }: Octet) -> Octet {
        if kind == FloatType::F32 {
            return Octet {
                kind,
                words: unrolled(|at| words[at] ^ self.signs << (31 - at) & SIGN),
            };
        }
        // The copy has each bit 15 higher. So when an even bit is at 15, the next one is at 31.
        let twice = (self.signs & 0xff) * 0x8001;
        Octet::of_pairs(kind, unrolled(|at| words[at] ^ twice << (15 - 2 * at) & 0x8000_8000))
    }

    /// # Safety
    /// As for [`Self::apply`].
    unsafe fn butterflies(self, mut values: [f32; OCTET]) -> [f32; OCTET] {
        unrolled::<(), 3>(|step| {
            values = unrolled(|at| match at >> step & 1 {
                0 => values[at] + values[at ^ 1 << step],
                _ => values[at ^ 1 << step] - values[at],
            });
        });
        unrolled::<(), 4>(|step| {
            if step == 0 || self.reaches(3 + step as u32) {
                let own_sign = if thread::lane() >> step & 1 == 0 { 1.0 } else { -1.0 };
                values = values.map(|value| {
                    // SAFETY: by the caller's promise.
                    let other = unsafe { thread::lane_xor(value.to_bits(), 1 << step, WARP) };
                    fma(value, own_sign, f32::from_bits(other))
                });
            }
        });
        values
    }

    fn normalized(self, sums: [f32; OCTET]) -> [f32; OCTET] {
        let [of_rows, of_columns] = self.shifts.map(rotation_factor);
        let factor = if self.is_transposed { of_columns } else { of_rows };
        // Adding zero takes -0 to 0.
        sums.map(|sum| fma(sum, factor, 0.0))
    }
}
