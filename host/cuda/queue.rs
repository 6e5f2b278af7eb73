//! Launching a kernel.

use mxcast_kernels::internal::{Cut, Key, MAX_PARTS, PartTable, Plane};

use super::context::Entered;
use super::driver::{Handle, call};
use super::plan::{AmaxPass, GlobalScalePlan, Launch, PartPlan, Planner, QuantizeRequest};
use super::region::Region;
use super::stream::refuse_capture;
use super::{AsStream, DeviceView, Gpu};
use crate::layout::TILE_ROWS;
use crate::parts::Parts;
use crate::value::ValueKind;
use crate::{Error, Layout, Quantized, Recipe, Result};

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
        stream: &'a impl AsStream,
        values: ValueKind,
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

    /// The same, for launches that take each matrix or row group of a layout. `ends` is the address of the
    /// groups' ends.
    pub fn over_parts(&self, layout: &Layout, ends: u64) -> Result<Queue<'_>> {
        let (rows, count) = (layout.rows(), layout.parts.count());
        let (cut, grid_rows) = match layout.parts {
            Parts::One => (Cut::Whole, 1),
            Parts::Stack(_) => (Cut::Stack, count as u64),
            Parts::Groups(_) => (Cut::Groups, (rows.div_ceil(TILE_ROWS) + count) as u64),
        };
        if grid_rows > MAX_PARTS {
            return Err(Error::TooManyParts { most: MAX_PARTS, given: grid_rows });
        }
        let table =
            PartTable { address: ends, rows: rows as u64, len: count as u32, entry_bytes: 4 };
        Ok(self.over(PartPlan {
            cut,
            grid_rows: grid_rows as u32,
            global_scales: count as u64,
            table,
        }))
    }

    /// The same for the rows that some indices pick, of which there are at most [`MAX_PARTS`].
    pub fn over_picked_rows<I>(&self, layout: &Layout, indices: DeviceView<'_, I>) -> Queue<'_> {
        let (len, entry_bytes) = (indices.len() as u32, size_of::<I>() as u32);
        let table =
            PartTable { address: indices.address(), rows: layout.rows() as u64, len, entry_bytes };
        self.over(PartPlan { cut: Cut::PickedRows, grid_rows: len, global_scales: 1, table })
    }

    pub fn region<T>(&self, view: &DeviceView<'_, T>, what: &'static str) -> Result<Region> {
        view.region(self.entered(), what)
    }

    /// Checks a quantized matrix's buffers, and describes them for a kernel.
    pub fn plane(
        &self,
        buffers: &Quantized<DeviceView<'_, u8>>,
    ) -> Result<(Plane, [Option<Region>; 4])> {
        let (codes, scales) = (
            self.region(&buffers.codes, "the codes")?,
            self.region(&buffers.scales, "the scales")?,
        );
        let global = buffers
            .global_scale
            .map(|scale| self.region(&scale, "the global scale"))
            .transpose()?;
        let floats = global.or((buffers.layout.bytes_per_scale() == 4).then_some(scales));
        let ends =
            buffers.group_ends.map(|ends| self.region(&ends, "the groups' ends")).transpose()?;
        [floats, ends].into_iter().flatten().try_for_each(Region::check_holds_f32)?;
        let (global_scale, geometry) =
            (global.map_or(0, |global| global.address), buffers.layout.part_geometry());
        Ok((
            Plane { codes: codes.address, scales: scales.address, global_scale, geometry },
            [Some(codes), Some(scales), global, ends],
        ))
    }

    /// [`Self::plane`] for an output of a recipe, which takes per-tensor FP8's scale as a global one.
    pub fn output(
        &self,
        recipe: &Recipe,
        buffers: &Quantized<DeviceView<'_, u8>>,
    ) -> Result<(Plane, [Option<Region>; 4])> {
        let (mut plane, regions) = self.plane(buffers)?;
        if recipe.has_one_scale() && !recipe.scheme.has_global_scale() {
            plane.global_scale = plane.scales;
        }
        Ok((plane, regions))
    }

    /// # Safety
    /// The request's buffers must be live, apart, and of the sizes that it describes.
    pub unsafe fn quantize(&self, request: &QuantizeRequest) -> Result<()> {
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
