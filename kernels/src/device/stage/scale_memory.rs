//! Scales in global memory.

use crate::abi::{BlockShape, Constants, DequantizeArgs, OCTET, Plane, QuantizeArgs};
use crate::device::isa::{memory, thread};
use crate::device::partition::window::{Place, Rest};
use crate::geometry::Geometry;
use crate::scaler::Method;

/// The one `f32` scale of a matrix that is being quantized, which the first thread also writes to
/// the outputs. Junk if the scheme has none.
///
/// # Safety
/// The launch must keep the contract of [`QuantizeArgs`].
pub unsafe fn global(constants: &Constants, args: &QuantizeArgs) -> f32 {
    if !constants.method.is_nvfp4() && constants.block != BlockShape::WHOLE {
        return 0.0;
    }
    // SAFETY: by the launch's contract. The word that other threads load is not written.
    unsafe {
        let [loaded] = memory::load32(args.global_from, args.global_from != 0);
        let bits = constants.scaler(args.carry).given_scale(loaded | args.global_bits);
        if thread::block_index() | thread::thread_in_block() == 0 {
            core::hint::cold_path();
            let is_shared = args.has_global_of_columns == 0;
            for to in [
                args.by_rows.global_scale,
                if is_shared { args.by_columns.global_scale } else { 0 },
            ] {
                memory::store32(to, [bits], to != 0 && to != args.global_from);
            }
        }
        f32::from_bits(bits)
    }
}

/// The global scale of the output by columns, which is the rows' unless a rotation sets them apart.
///
/// # Safety
/// As for [`global`].
pub unsafe fn global_of_columns(constants: &Constants, args: &QuantizeArgs, of_rows: f32) -> f32 {
    match (constants.column_rotation != 0) & (args.has_global_of_columns != 0) {
        // SAFETY: by the launch's contract.
        true => unsafe { stored_global(constants.method, &args.by_columns) },
        false => of_rows,
    }
}

/// NVFP4's global scale as it is stored; junk for other schemes.
///
/// # Safety
/// The plane must be readable.
pub unsafe fn stored_global(method: Method, plane: &Plane) -> f32 {
    if !method.is_nvfp4() {
        return 0.0;
    }
    // SAFETY: by the caller's promise.
    f32::from_bits(unsafe { memory::load32(plane.global_scale, true) }[0])
}

/// The address of scale number `index`.
pub fn address(method: Method, scales: u64, index: u64) -> u64 {
    scales + index * if method == Method::Float { 4 } else { 1 }
}

/// Gives zero unless `enabled`.
///
/// # Safety
/// If `enabled`, the address must be that of a scale.
pub unsafe fn load(method: Method, address: u64, enabled: bool) -> u32 {
    // SAFETY: by the caller's promise.
    unsafe {
        match method {
            Method::Float => memory::load32(address, enabled)[0],
            _ => memory::load8(address, enabled)[0],
        }
    }
}

/// Scale number `index`, in a kernel that also decodes slices, which have one scale in the argument.
///
/// # Safety
/// That scale must exist, if there are any.
pub unsafe fn load_or_given(method: Method, args: &DequantizeArgs, index: u64) -> u32 {
    let (may_be_slice, scales) = (method == Method::PowerOfTwo, args.plane.scales);
    // SAFETY: by the caller's promise.
    let stored =
        unsafe { load(method, address(method, scales, index), !may_be_slice || scales != 0) };
    if may_be_slice { stored | args.scale } else { stored }
}

/// # Safety
/// If `enabled`, the address must be that of a writable scale.
pub unsafe fn store(method: Method, address: u64, scale: u32, enabled: bool) {
    // SAFETY: by the caller's promise.
    unsafe {
        match method {
            Method::Float => memory::store32(address, [scale], enabled),
            _ => memory::store8(address, [scale], enabled),
        }
    }
}

/// A plane's geometry, with all that is bound made constant.
pub fn geometry(constants: &Constants, plane: &Plane) -> Geometry {
    let geometry = constants.block.in_geometry(plane.geometry);
    match (constants.method == Method::Float, constants.block.is_short()) {
        (false, _) => Geometry { column_pitch: 0, ..geometry },
        (true, true) => Geometry { swizzled: 0, ..geometry },
        (true, false) => Geometry { swizzled: 0, column_pitch: 0, ..geometry },
    }
}

/// What a swizzled scale's index gains with each four columns, and loses with each 32 rows, over rows of 16.
const FOLD: u32 = 508;

/// A matrix's scales, from a corner on.
#[derive(Clone, Copy)]
pub struct ScaleWindow {
    /// The address of the corner's scale.
    pub address: u64,
    method: Method,
    shape: BlockShape,
    /// The scales from one row to the next.
    pitch: u64,
    /// The bytes from one column to the next if they are column-major, or else zero.
    column_pitch: u64,
    /// [`FOLD`], or zero unless they are swizzled.
    fold: u32,
    elements: Rest,
    /// The elements whose short blocks have a scale, padding included.
    padded: Rest,
}

impl ScaleWindow {
    pub fn new(constants: &Constants, plane: &Plane, elements: Rest) -> Self {
        let (method, geometry, corner) =
            (constants.method, geometry(constants, plane), elements.corner);
        let (pitch, fold) =
            if geometry.swizzled == 0 { (geometry.scale_cols, 0) } else { (16, FOLD) };
        let rows = if method == Method::Float { geometry.rows } else { geometry.scale_rows };
        Self {
            address: address(method, plane.scales, geometry.scale_index_of(corner.row, corner.col)),
            method,
            shape: constants.block,
            pitch,
            column_pitch: geometry.column_pitch,
            fold,
            elements,
            padded: corner.within(rows, geometry.scale_cols << geometry.col_shift),
        }
    }

    /// The scales' addresses for places within a tile, in fewer steps: swizzling pads to whole tiles' rows, and to
    /// four blocks.
    pub fn of_tile(constants: &Constants, plane: &Plane, elements: Rest) -> Self {
        let (window, width) =
            (Self::new(constants, plane, elements), constants.block.lanes() * OCTET as u32);
        let size = Place { row: u32::MAX, ..elements.padded(4 * width).size };
        let padded =
            if window.fold == 0 { elements.padded(width) } else { Rest { size, ..elements } };
        Self { padded, ..window }
    }

    /// The address of the scale of a place. Each of its coordinates must be below a power of two of
    /// which the corner's is a multiple, so that adding them carries nowhere; its row is below 128.
    ///
    /// This is `Geometry::scale_index` with no branch: `row % 32 * 16 + row / 32 * 4` is
    /// `row * 16 - row / 32 * 508`, and `col / 4 * 512 + col % 4` is `col + col / 4 * 508`.
    pub fn at(&self, place: Place) -> u64 {
        let shifted = |index: u32, shift: u32| (u64::from(index) >> shift) as u32;
        let (row, col) =
            (shifted(place.row, self.shape.row_shift), shifted(place.col, self.shape.col_shift));
        if self.column_pitch != 0 {
            let index = u64::from(col) * self.column_pitch + u64::from(row);
            return address(self.method, self.address, index);
        }
        let index = u64::from(row) * self.pitch + u64::from(col + col / 4 * self.fold);
        address(self.method, self.address, index - u64::from(row / 32 * self.fold))
    }

    /// Writes the scale of the short block at a place if this lane `stores`, or a zero in the padding.
    ///
    /// # Safety
    /// The plane must be writable.
    pub unsafe fn store(&self, place: Place, scale: u32, stores: bool) {
        let scale = if self.has_block(place) { scale } else { 0 };
        // SAFETY: the store is enabled only within the plane.
        unsafe { store(self.method, self.at(place), scale, stores & self.padded.has(place)) };
    }

    fn has_block(&self, place: Place) -> bool {
        let width = self.shape.lanes() * OCTET as u32;
        self.elements.has(Place { col: place.col & !(width - 1), ..place })
    }

    /// The scale of the elements at a place. A short block's comes from `choose`, and the lane that
    /// `stores` writes it, or a zero in the padding; any other was found beforehand.
    ///
    /// # Safety
    /// The plane must keep the contract of [`QuantizeArgs`].
    pub unsafe fn settle(
        &self,
        global: f32,
        place: Place,
        stores: bool,
        choose: impl FnOnce() -> u32,
    ) -> u32 {
        if self.shape == BlockShape::WHOLE {
            return global.to_bits();
        } else if !self.shape.is_short() {
            // SAFETY: a block that exists has a scale.
            return unsafe { load(self.method, self.at(place), self.has_block(place)) };
        }
        let scale = choose();
        // SAFETY: by the caller's promise.
        unsafe { self.store(place, scale, stores) };
        scale
    }
}
