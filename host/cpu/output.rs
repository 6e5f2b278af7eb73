//! A quantized matrix, as the tiles that fill it see it.

use mxcast_kernels::internal::Geometry;

use super::buffers::Shared;
use super::tiles::{Area, Tile};
use crate::Quantized;

pub struct Output<'a> {
    pub geometry: Geometry,
    pub codes: Shared<'a>,
    /// The bits of a code, and the bytes of a scale. A short tile has no time to work them out.
    pub bits: usize,
    pub scale_bytes: usize,
    scales: Shared<'a>,
}

impl<'a> Output<'a> {
    pub fn new(Quantized { layout, codes, scales, .. }: Quantized<&'a mut [u8]>) -> Self {
        let (codes, scales) = (Shared::new(codes), Shared::new(scales));
        let (bits, scale_bytes) =
            (layout.scheme().element_bits() as usize, layout.bytes_per_scale());
        Self { geometry: layout.geometry(), codes, bits, scale_bytes, scales }
    }

    pub fn codes_of(&self, tile: &Tile) -> Area {
        let row_bytes = self.geometry.code_row_bytes as usize;
        tile.area(self.bits, row_bytes, row_bytes)
    }

    /// Asks for the memory of a tile's codes and scales. The hardware does not foresee short runs.
    pub fn prefetch(&self, tile: &Tile) {
        self.codes_of(tile).prefetch(&self.codes);
        tile.scale_runs(&self.geometry, |run, index| {
            self.scales.prefetch(index * self.scale_bytes..(index + run.len()) * self.scale_bytes);
        });
    }

    /// Puts the scales of a padded tile in their places.
    ///
    /// # Safety
    /// No other thread may have a tile that shares scales with this one.
    pub unsafe fn store_scales(&self, tile: &Tile, stored: &[u8]) {
        let size = self.scale_bytes;
        tile.scale_runs(&self.geometry, |run, index| {
            // SAFETY: by the caller's promise.
            let place = unsafe { self.scales.part(index * size..(index + run.len()) * size) };
            place.copy_from_slice(&stored[run.start * size..run.end * size]);
        });
    }
}
