//! Launching a kernel.

use mxcast_kernels::internal::{Cut, Key, MAX_PARTS, PartTable, Plane};

use super::Gpu;
use super::context::Entered;
use super::driver::{Handle, call};
use super::plan::{AmaxPass, GlobalScalePlan, Launch, PartPlan, Planner, QuantizeRequest};
use super::region::{Region, address_of};
use super::stream::{RawStream, refuse_capture};
use crate::call::{Memory, Role};
use crate::request::layout::TILE_ROWS;
use crate::request::parts::Parts;
use crate::{Error, FloatType, Layout, Quantized, Result};

/// One call's way to a stream, with the GPU's context current.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    entered: Held<'a>,
    stream: Handle,
    pub planner: Planner,
}

/// The current context, which a queue for parts borrows from the call's own.
enum Held<'a> {
    Own(Entered<'a>),
    Borrowed(&'a Entered<'a>),
}

impl Gpu {
    pub(super) fn queue<'a>(
        &'a self,
        stream: &'a dyn RawStream,
        values: FloatType,
    ) -> Result<Queue<'a>> {
        let (entered, stream) = self.enter_on(stream)?;
        let planner = Planner {
            generation: self.tier().generation(),
            values,
            block_threads: self.block_threads,
            parts: PartPlan::WHOLE,
        };
        Ok(Queue { gpu: self, entered: Held::Own(entered), stream, planner })
    }
}

impl Queue<'_> {
    fn entered(&self) -> &Entered<'_> {
        match &self.entered {
            Held::Own(entered) => entered,
            Held::Borrowed(entered) => entered,
        }
    }

    fn over(&self, parts: PartPlan) -> Queue<'_> {
        let (entered, planner) =
            (Held::Borrowed(self.entered()), Planner { parts, ..self.planner });
        Queue { gpu: self.gpu, entered, stream: self.stream, planner }
    }

    /// This queue, for launches that take each matrix or row group of a layout. `ends` are the groups'.
    pub fn over_parts(&self, layout: &Layout, ends: Option<Region>) -> Result<Queue<'_>> {
        let (rows, count) = (layout.rows(), layout.parts.count());
        let (cut, grid_rows) = match layout.parts {
            Parts::One => (Cut::Whole, 1),
            Parts::Stack(_) => (Cut::Stack, count as u64),
            Parts::Groups(_) => (Cut::Groups, (rows.div_ceil(TILE_ROWS) + count) as u64),
        };
        if grid_rows > MAX_PARTS {
            return Err(Error::TooManyParts { most: MAX_PARTS, given: grid_rows });
        }
        let table = PartTable {
            address: address_of(ends),
            rows: rows as u64,
            len: count as u32,
            entry_bytes: 4,
        };
        Ok(self.over(PartPlan {
            cut,
            grid_rows: grid_rows as u32,
            global_scales: count as u64,
            table,
        }))
    }

    /// This queue, for the rows that some indices pick, of which there are at most [`MAX_PARTS`].
    pub fn over_picked_rows(
        &self,
        layout: &Layout,
        indices: Region,
        entry_bytes: usize,
    ) -> Queue<'_> {
        let (len, entry_bytes) = ((indices.bytes / entry_bytes) as u32, entry_bytes as u32);
        let table =
            PartTable { address: indices.address, rows: layout.rows() as u64, len, entry_bytes };
        self.over(PartPlan { cut: Cut::PickedRows, grid_rows: len, global_scales: 1, table })
    }

    pub fn region(&self, role: Role, memory: Memory<'_>) -> Result<Region> {
        Region::of(self.entered(), role, memory)
    }

    /// # Safety
    /// The request's buffers must be live, apart, and of the sizes that it describes.
    pub unsafe fn launch_quantize(&self, request: &QuantizeRequest) -> Result<()> {
        let plan = self.planner.quantize(request)?;
        // SAFETY: by the caller's promise, each launch keeps its contract.
        unsafe {
            self.global_scales(&plan.scales)?;
            plan.quantize.iter().try_for_each(|launch| self.launch(launch))
        }
    }

    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn global_scales(&self, plan: &GlobalScalePlan) -> Result<()> {
        // SAFETY: by the caller's promise.
        unsafe {
            plan.amax.iter().try_for_each(|pass| self.amax_pass(pass))?;
            plan.scales.iter().flatten().try_for_each(|launch| self.launch(launch))
        }
    }

    /// Repeats a word, which unless it is zero needs whole, aligned words.
    ///
    /// # Safety
    /// The region must be this call's to write.
    pub unsafe fn fill(&self, Region { address, bytes, .. }: Region, word: u32) -> Result<()> {
        // SAFETY: by the caller's promise; the stream is borrowed.
        unsafe {
            match (bytes, word) {
                (0, _) => Ok(()),
                (_, 0) => call!(cuMemsetD8Async(address, 0, bytes, self.stream)),
                _ => call!(cuMemsetD32Async(address, word, bytes / 4, self.stream)),
            }
        }
    }

    /// # Safety
    /// Both sides must be live and apart, and the second this call's to write.
    pub unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        match bytes {
            0 => Ok(()),
            // SAFETY: by the caller's promise; the stream is borrowed.
            _ => unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream)) },
        }
    }

    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn amax_pass(&self, AmaxPass { zeroed_bytes, launch }: &AmaxPass) -> Result<()> {
        // SAFETY: by the caller's promise, the scales are the launch's to write; the stream is borrowed.
        unsafe {
            for address in [launch.args.plane.scales, launch.args.of_columns] {
                let bytes = if address == 0 { 0 } else { *zeroed_bytes as usize };
                self.fill(Region { what: "the scales", address, bytes }, 0)?;
            }
            self.launch(launch)
        }
    }

    #[cold]
    fn load(&self, key: Key) -> Result<Handle> {
        // SAFETY: the stream is borrowed.
        unsafe { refuse_capture(self.stream) }?;
        self.gpu.loader.load(self.entered(), self.gpu.target(), key)
    }

    /// Queues a kernel, unless it has nothing to do.
    ///
    /// # Safety
    /// The launch must keep the contract of its argument.
    pub unsafe fn launch<A>(&self, launch: &Launch<A>) -> Result<()> {
        let Launch { blocks, threads, shared_bytes, .. } = *launch;
        let grid_rows =
            if launch.constants.cut == Cut::Whole { 1 } else { self.planner.parts.grid_rows };
        let grid = match i32::try_from(blocks) {
            _ if blocks == 0 || grid_rows == 0 => return Ok(()),
            Ok(grid) => grid as u32,
            Err(_) => {
                return Err(Error::TooLargeToLaunch {
                    threads: blocks.saturating_mul(threads.into()),
                });
            }
        };
        let key = launch.key()?;
        let function = self.gpu.loader.find(&key).map_or_else(|| self.load(key), Ok)?;
        let (mut pointers, extra) =
            ([(&raw const launch.args).cast_mut().cast()], std::ptr::null_mut());
        // SAFETY: by the caller's promise; the stream is borrowed. The driver only copies the argument.
        unsafe {
            call!(cuLaunchKernel(
                function,
                grid,
                grid_rows,
                1,
                threads,
                1,
                1,
                shared_bytes,
                self.stream,
                pointers.as_mut_ptr(),
                extra
            ))
        }
    }
}

impl Quantized<Region> {
    /// Its buffers, as a kernel takes them.
    pub(super) fn plane(&self) -> Plane {
        let (global_scale, geometry) = (address_of(self.global_scale), self.layout.part_geometry());
        Plane { codes: self.codes.address, scales: self.scales.address, global_scale, geometry }
    }

    /// Its buffers as an output, whose global scale is per-tensor FP8's one scale.
    pub(super) fn output_plane(&self) -> Plane {
        let plane = self.plane();
        if self.layout.is_per_tensor() {
            Plane { global_scale: plane.scales, ..plane }
        } else {
            plane
        }
    }
}
