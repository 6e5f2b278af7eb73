//! One launch, and the shapes that it can have.

use mxcast_kernels::internal::{
    BlockShape, Bounds, Constants, Geometry, Kernel, Key, Method, PatchShape, TILE, Values,
};

/// A kernel, with an argument of its own type.
#[derive(Clone, Copy, Debug)]
pub struct Launch<A> {
    pub kernel: Kernel<A>,
    pub constants: Constants,
    /// The thread blocks. With none, there is nothing to do.
    pub blocks: u64,
    /// The threads in each.
    pub threads: u32,
    pub shared_bytes: u32,
    pub args: A,
}

/// No kernel has these constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoKernel(pub Key);

impl<A> Launch<A> {
    /// At least `all_threads`, in thread blocks of `threads`.
    pub fn covering(
        kernel: Kernel<A>,
        constants: Constants,
        all_threads: u64,
        threads: u32,
        args: A,
    ) -> Self {
        Self {
            kernel,
            constants,
            blocks: all_threads.div_ceil(threads.into()),
            threads,
            shared_bytes: 0,
            args,
        }
    }

    /// The key of the module that runs this launch. No module runs one that exceeds its kernel's bounds.
    pub fn key(&self) -> Result<Key, NoKernel> {
        let key = Key { kernel: self.kernel.id(), constants: self.constants };
        let Bounds { threads, shared_bytes } = key.kernel.bounds();
        match self.threads <= threads && self.shared_bytes <= shared_bytes {
            true => Ok(key),
            false => Err(NoKernel(key)),
        }
    }
}

/// A thread block whose threads hold one patch.
#[derive(Clone, Copy)]
pub struct Patch {
    pub shape: PatchShape,
    pub threads: u32,
}

impl Patch {
    /// [`cover`], when a lane has `per_slot` elements in each slot.
    pub fn cover(self, values: &mut Values, per_slot: u64) -> u64 {
        let (rows, cols) = self.shape.size(self.threads, per_slot as u32);
        cover(values, rows.into(), cols.into())
    }
}

/// Counts the rectangles of this size that cover the values, which are told how many lie side by side.
pub fn cover(values: &mut Values, rows: u64, cols: u64) -> u64 {
    values.per_row = values.cols.div_ceil(cols);
    values.rows.div_ceil(rows) * values.per_row
}

/// Refuses a matrix whose codes or blocks the kernels cannot divide among their lanes. It is named
/// as a request for `kernel`.
pub fn check_scheme<A>(kernel: Kernel<A>, constants: Constants) -> Result<(), NoKernel> {
    const TILE_SHIFT: u32 = TILE.ilog2();
    let Constants { format, method, block: BlockShape { row_shift, col_shift }, .. } = constants;
    let has_shape = match (row_shift, col_shift) {
        (0, 4..=TILE_SHIFT) => true,
        // The amax pass finds these scales beforehand, and it makes only `f32`s.
        (0 | Geometry::ALL, Geometry::ALL) | (TILE_SHIFT, TILE_SHIFT) => method == Method::Float,
        _ => false,
    };
    match has_shape && format.is_element() && has_packing(format.bits) {
        true => Ok(()),
        false => Err(NoKernel(Key { kernel: kernel.id(), constants })),
    }
}

/// Whether a lane can pack codes of this width.
pub fn has_packing(bits: u32) -> bool {
    matches!(bits, 4 | 6 | 8)
}
