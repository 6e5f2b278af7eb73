//! What a kernel learns when its module loads, and so has as constants.

use super::parts::Cut;
use super::sizes::{LANES_ACROSS, OCTET, SLOTS, TILE};
use crate::geometry::Geometry;
use crate::scaler::{Method, Scaler};
use crate::spec::{Encoding, Spec};
use crate::{FloatType, Format};

/// The instructions that a kernel may use. Each has those before it, and is numbered by the first
/// `sm_` target that has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Generation {
    /// `f32` and integer arithmetic.
    Turing = 75,
    /// Arithmetic on two 16-bit floats in a register.
    Ampere = 80,
    /// FP8 conversion.
    Ada = 89,
    /// Minima of two 16-bit integers in a register.
    Hopper = 90,
    /// FP4 and FP6 conversion.
    Blackwell = 100,
}

/// The elements that share a scale: 2^`row_shift` rows of 2^`col_shift`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockShape {
    /// [`Geometry::ALL`] for every row.
    pub row_shift: u32,
    /// [`Geometry::ALL`] for every column.
    pub col_shift: u32,
}

impl BlockShape {
    /// One block for the whole matrix.
    pub const WHOLE: Self = Self { row_shift: Geometry::ALL, col_shift: Geometry::ALL };

    /// The shape of a quantized matrix's blocks.
    #[inline(always)]
    pub const fn of(geometry: &Geometry) -> Self {
        Self { row_shift: geometry.row_shift, col_shift: geometry.col_shift }
    }

    /// A matrix's geometry, with blocks of this shape.
    #[inline(always)]
    pub const fn in_geometry(self, geometry: Geometry) -> Geometry {
        Geometry { row_shift: self.row_shift, col_shift: self.col_shift, ..geometry }
    }

    /// Whether neighbouring lanes hold a block between them, so that its scale is found where it is
    /// used. It is then part of one row.
    #[inline(always)]
    pub const fn is_short(self) -> bool {
        self.row_shift == 0 && self.col_shift != Geometry::ALL
    }

    /// The lanes whose octets make up a short block, which has from 16 to [`TILE`] elements.
    #[inline(always)]
    pub const fn lanes(self) -> u32 {
        let shift = if self.col_shift < TILE.ilog2() { self.col_shift } else { TILE.ilog2() };
        1 << (shift.wrapping_sub(OCTET.ilog2()) % u32::BITS)
    }
}

/// The rectangle that a thread block of a patch kernel holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum PatchShape {
    /// Part of one row.
    Row,
    /// Several rows, [`LANES_ACROSS`] lanes wide.
    Stack,
}

impl PatchShape {
    /// Its rows and columns, when a lane has `per_slot` elements in each slot.
    #[inline(always)]
    pub const fn size(self, threads: u32, per_slot: u32) -> (u32, u32) {
        match self {
            Self::Row => (1, SLOTS * threads * per_slot),
            Self::Stack => (SLOTS * threads / LANES_ACROSS, LANES_ACROSS * per_slot),
        }
    }
}

/// What is done to values after they are loaded, and before any scale is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Transform {
    /// Nothing.
    None,
    /// NaN and Inf become zero, so that a largest magnitude is that of the finite values.
    ZeroNonFinite,
}

/// A kernel's constants. One that does not concern a kernel stays as [`Constants::new`] makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constants {
    /// The instructions that it may use.
    pub generation: Generation,
    /// The type of the wide values.
    pub values: FloatType,
    /// The format of the codes.
    pub format: Spec,
    /// How scales work. A slice has MX's.
    pub method: Method,
    /// The elements that share a scale.
    pub block: BlockShape,
    /// How many scales a search tries, which also tells whether it is weighted; 0 if there is no search.
    pub candidates: u32,
    /// Whether elements are rounded stochastically.
    pub is_stochastic: bool,
    /// What a thread block of a patch kernel holds.
    pub patch: PatchShape,
    /// What is done to the loaded values.
    pub transform: Transform,
    /// The rows of x that a thread block of a product takes, which is a power of two; 0 in other kernels.
    pub batch: u32,
    /// Whether a row may end within an octet, or its values, FP8 codes or random words be misaligned.
    /// General kernels assume so unasked.
    pub is_irregular: bool,
    /// What the rows of the grid take.
    pub cut: Cut,
    /// The logarithm of the size of the rotation along rows; 0 if there is none.
    pub row_rotation: u32,
    /// The rotation of the output by columns.
    pub column_rotation: u32,
    /// Whether a fake quantization's short blocks are the rows of squares.
    pub is_square: bool,
    /// Whether the seed or its offset is read from memory, and so is not known to the plan.
    pub has_seed_in_memory: bool,
}

impl Constants {
    /// With no narrow format, one block, and no option.
    #[inline(always)]
    pub const fn new(generation: Generation, values: FloatType) -> Self {
        Self {
            generation,
            values,
            format: Format::F32.spec(),
            method: Method::PowerOfTwo,
            block: BlockShape::WHOLE,
            candidates: 0,
            is_stochastic: false,
            patch: PatchShape::Row,
            transform: Transform::None,
            batch: 0,
            is_irregular: false,
            cut: Cut::Whole,
            row_rotation: 0,
            column_rotation: 0,
            is_square: false,
            has_seed_in_memory: false,
        }
    }

    /// The elements to a multiple of which a row of codes is padded.
    #[inline(always)]
    pub const fn row_padding(&self) -> u32 {
        if matches!(self.method, Method::Float) { 1 } else { self.block.lanes() * OCTET as u32 }
    }

    /// Whether there are no parts and no rotation, either of which takes more registers.
    #[inline(always)]
    pub fn is_one_plain_matrix(&self) -> bool {
        self.cut == Cut::Whole && self.row_rotation | self.column_rotation == 0
    }

    /// Whether a tile's random words are kept in shared memory beside its values, so that columns need
    /// not make them again. Older GPUs, and `f32`, would have room for too few thread blocks.
    #[inline(always)]
    pub fn keeps_random_words(&self) -> bool {
        self.is_stochastic
            & (self.generation >= Generation::Hopper)
            & (self.values != FloatType::F32)
    }

    /// The scheme's formulas, under the MX rule that has this carry.
    #[inline(always)]
    pub const fn scaler(&self, carry: u32) -> Scaler {
        let Self { format, method, candidates, .. } = *self;
        Scaler { format, method, carry, candidates, infinite_from: self.values.infinite_from() }
    }
}

/// Calls a macro with each constant's field, and the name that stands for it in a template.
macro_rules! with_placeholders {
    ($callback:ident) => {
        $callback! {
            generation = generation;
            values = values;
            max_code = format.max_code;
            bits = format.bits;
            sign_bits = format.sign_bits;
            mantissa_bits = format.mantissa_bits;
            bias = format.bias;
            encoding = format.encoding;
            method = method;
            row_shift = block.row_shift;
            col_shift = block.col_shift;
            candidates = candidates;
            is_stochastic = is_stochastic;
            patch = patch;
            transform = transform;
            batch = batch;
            is_irregular = is_irregular;
            cut = cut;
            row_rotation = row_rotation;
            column_rotation = column_rotation;
            is_square = is_square;
            has_seed_in_memory = has_seed_in_memory;
        }
    };
}
#[cfg(mxcast_ptx)]
pub(crate) use with_placeholders;

macro_rules! look_up_by_name {
    ($($name:ident = $($field:ident).+;)+) => {
        impl Constants {
            /// What the loader puts in the place of `#name` in a template.
            pub fn placeholder(&self, name: &str) -> Option<u32> {
                match name {
                    $(stringify!($name) => Some(self.$($field).+.to_word()),)+
                    _ => None,
                }
            }
        }
    };
}
with_placeholders!(look_up_by_name);

/// A constant, which reaches the device as 32 bits.
pub(crate) trait Word {
    fn to_word(self) -> u32;
    #[cfg(mxcast_ptx)]
    fn from_word(word: u32) -> Self;
}

macro_rules! words {
    ($($type:ty: |$word:ident| $from:expr;)+) => {$(
        impl Word for $type {
            fn to_word(self) -> u32 {
                self as u32
            }

            #[cfg(mxcast_ptx)]
            fn from_word($word: u32) -> Self {
                $from
            }
        }
    )+};
}

macro_rules! enum_words {
    ($($type:ty),+) => {
        // SAFETY: the type is a `repr(u32)` enum, and the loader made the word from one of its values.
        words! { $($type: |word| unsafe { core::mem::transmute::<u32, Self>(word) };)+ }
    };
}

words! {
    u32: |word| word;
    i32: |word| word as i32;
    // The largest code of a narrow format fits.
    u64: |word| word.into();
    bool: |word| word != 0;
}
enum_words!(Generation, FloatType, Encoding, Method, PatchShape, Transform, Cut);
