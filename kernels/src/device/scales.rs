//! Scales in global memory.

use super::place::{Corner, Place, remaining};
use super::{GROUP, ptx};
use crate::MX_BLOCK;
use crate::internal::{DequantizeArgs, Geometry, Method, Plane, QuantizeArgs, Scaler, TILE};

/// The lanes whose groups make up a short block.
pub fn lanes(scaler: &Scaler) -> u32 {
    let block = match scaler.method {
        Method::PowerOfTwo => MX_BLOCK as u32,
        Method::Multiplier | Method::Divisor => 16,
        Method::Float => TILE as u32,
    };
    block / GROUP as u32
}

/// The one `f32` scale of a matrix that is being quantized, which the first thread also writes to
/// the outputs. Junk if the scheme has none.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`].
pub unsafe fn global(args: &QuantizeArgs, scaler: &Scaler) -> f32 {
    if scaler.method == Method::PowerOfTwo {
        return 0.0;
    }
    // SAFETY: by the launch's contract. The word that other threads load is not written.
    unsafe {
        let [loaded] = ptx::load32(args.global_from, args.global_from != 0);
        let bits = scaler.given_scale(loaded | args.global_bits);
        if ptx::block_index() | ptx::thread_in_block() == 0 {
            core::hint::cold_path();
            for to in [args.by_rows.global_scale, args.by_columns.global_scale] {
                ptx::store32(to, [bits], to != 0 && to != args.global_from);
            }
        }
        f32::from_bits(bits)
    }
}

/// NVFP4's global scale as it is stored; junk for other schemes.
///
/// # Safety
/// The plane must be readable.
pub unsafe fn stored_global(plane: &Plane, scaler: &Scaler) -> f32 {
    let exists = matches!(scaler.method, Method::Multiplier | Method::Divisor);
    // SAFETY: by the caller's promise.
    f32::from_bits(unsafe { ptx::load32(plane.global_scale, exists) }[0])
}

/// The bytes of one scale.
pub fn bytes(scaler: &Scaler) -> u64 {
    if scaler.method == Method::Float { 4 } else { 1 }
}

/// Gives zero unless `enabled`.
///
/// # Safety
/// If `enabled`, the address must be that of a scale.
pub unsafe fn load(scaler: &Scaler, address: u64, enabled: bool) -> u32 {
    // SAFETY: by the caller's promise.
    unsafe {
        match scaler.method {
            Method::Float => ptx::load32(address, enabled)[0],
            _ => ptx::load8(address, enabled)[0],
        }
    }
}

/// [`load`] for a kernel that also decodes slices, which have one scale in the argument.
///
/// # Safety
/// The address must be that of a scale, if there are any.
pub unsafe fn load_or_given(args: &DequantizeArgs, scaler: &Scaler, address: u64) -> u32 {
    let may_be_slice = scaler.method == Method::PowerOfTwo;
    // SAFETY: by the caller's promise.
    let stored = unsafe { load(scaler, address, !may_be_slice || args.plane.scales != 0) };
    if may_be_slice { stored | args.scale } else { stored }
}

/// # Safety
/// If `enabled`, the address must be that of a writable scale.
pub unsafe fn store(scaler: &Scaler, address: u64, scale: u32, enabled: bool) {
    // SAFETY: by the caller's promise.
    unsafe {
        match scaler.method {
            Method::Float => ptx::store32(address, [scale], enabled),
            _ => ptx::store8(address, [scale], enabled),
        }
    }
}

/// A matrix's scales, from a corner on.
#[derive(Clone, Copy)]
pub struct ScaleWindow {
    /// That of the corner's scale.
    pub address: u64,
    geometry: Geometry,
    /// The elements that are left, and the short blocks, padding included.
    elements: Place,
    blocks: Place,
}

impl ScaleWindow {
    pub fn new(scaler: &Scaler, plane: &Plane, corner: Corner) -> Self {
        let (block, given) = (lanes(scaler) * GROUP as u32, plane.geometry);
        // All that the method fixes becomes a constant.
        let geometry = match scaler.method {
            Method::Float => Geometry { swizzled: 0, ..given },
            _ => Geometry { row_shift: 0, col_shift: block.ilog2(), ..given },
        };
        let left = |rows: u64, cols: u64, col: u64| Place {
            row: remaining(rows, corner.row),
            col: remaining(cols, col),
        };
        Self {
            address: plane.scales + geometry.scale_index_of(corner.row, corner.col) * bytes(scaler),
            geometry,
            elements: left(geometry.rows, geometry.cols, corner.col),
            blocks: left(geometry.scale_rows, geometry.scale_cols, corner.col / u64::from(block)),
        }
    }

    /// The address of the scale of a place. Each of its coordinates must be below a power of two of
    /// which the corner's is a multiple, so that adding them carries nowhere; its row is below 128.
    pub fn at(&self, scaler: &Scaler, place: Place) -> u64 {
        let row = u64::from(place.row % TILE as u32);
        self.address + self.geometry.scale_index_of(row, place.col.into()) * bytes(scaler)
    }

    /// The scale of the elements at a place. A short block's comes from `choose`, and the lane that
    /// `stores` writes it, or a zero in the padding; any other was found beforehand.
    ///
    /// # Safety
    /// The plane must keep the contract of [`QuantizeArgs`].
    pub unsafe fn settle(
        &self,
        scaler: &Scaler,
        global: f32,
        place: Place,
        stores: bool,
        choose: impl FnOnce() -> u32,
    ) -> u32 {
        let (address, block) = (self.at(scaler, place), lanes(scaler) * GROUP as u32);
        let exists =
            (place.row < self.elements.row) & (place.col / block * block < self.elements.col);
        if scaler.method == Method::Float && !self.geometry.has_short_blocks() {
            let is_global = self.geometry.row_shift == Geometry::ALL;
            // SAFETY: a block that exists has a scale.
            let stored = unsafe { load(scaler, address, exists & !is_global) };
            return if is_global { global.to_bits() } else { stored };
        }
        let in_plane = (place.row < self.blocks.row) & (place.col / block < self.blocks.col);
        let scale = choose();
        // SAFETY: the store is enabled only within the plane.
        unsafe { store(scaler, address, if exists { scale } else { 0 }, stores & in_plane) };
        scale
    }
}
