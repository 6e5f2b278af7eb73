//! A quantized matrix, as the tiles that fill it see it.

use mxcast_kernels::internal::Geometry;

use super::buffers::Shared;
use super::tiles::Tile;
use crate::{Layout, Quantized};

pub struct Output<'a> {
    pub layout: Layout,
    pub geometry: Geometry,
    pub codes: Shared<'a>,
    scales: Shared<'a>,
}

impl<'a> Output<'a> {
    pub fn new(Quantized { layout, codes, scales, .. }: Quantized<&'a mut [u8]>) -> Self {
        let (codes, scales) = (Shared::new(codes), Shared::new(scales));
        Self { layout, geometry: layout.geometry(), codes, scales }
    }

    /// Puts the scales of a padded tile in their places.
    ///
    /// # Safety
    /// No other thread may have a tile that shares scales with this one.
    pub unsafe fn store_scales(&self, tile: &Tile, stored: &[u8]) {
        let size = self.layout.bytes_per_scale();
        tile.scale_runs(&self.geometry, |run, index| {
            // SAFETY: by the caller's promise.
            let place = unsafe { self.scales.part(index * size..(index + run.len()) * size) };
            place.copy_from_slice(&stored[run.start * size..run.end * size]);
        });
    }
}
