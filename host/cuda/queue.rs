//! Launching a kernel.

use mxcast_kernels::internal::Plane;

use super::context::Entered;
use super::driver::{Handle, call};
use super::plan::{AmaxPass, Launch, Planner};
use super::region::Region;
use super::{AsStream, DeviceView, Gpu};
use crate::value::ValueKind;
use crate::{Error, Quantized, Result};

/// One call's way to a stream, with the GPU's context current.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    entered: Entered<'a>,
    stream: Handle,
    pub planner: Planner,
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
        };
        Ok(Queue { gpu: self, entered, stream, planner })
    }
}

impl Queue<'_> {
    pub fn region<T>(&self, view: &DeviceView<'_, T>, what: &'static str) -> Result<Region> {
        view.region(&self.entered, what)
    }

    /// Checks a quantized matrix's buffers, and describes them for a kernel.
    pub fn plane(
        &self,
        buffers: &Quantized<DeviceView<'_, u8>>,
    ) -> Result<(Plane, [Option<Region>; 3])> {
        let (codes, scales) = (
            self.region(&buffers.codes, "the codes")?,
            self.region(&buffers.scales, "the scales")?,
        );
        let global = buffers
            .global_scale
            .map(|scale| self.region(&scale, "the global scale"))
            .transpose()?;
        let floats = global.or((buffers.layout.bytes_per_scale() == 4).then_some(scales));
        floats.map(Region::check_holds_f32).transpose()?;
        let (global_scale, geometry) =
            (global.map_or(0, |global| global.address), buffers.layout.geometry());
        Ok((
            Plane { codes: codes.address, scales: scales.address, global_scale, geometry },
            [Some(codes), Some(scales), global],
        ))
    }

    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn amax_pass(&self, AmaxPass { zeroed_bytes, launch }: &AmaxPass) -> Result<()> {
        // SAFETY: by the caller's promise, the scales are the launch's to write; the stream is borrowed.
        unsafe {
            if *zeroed_bytes > 0 {
                call!(cuMemsetD8Async(
                    launch.args.plane.scales,
                    0,
                    *zeroed_bytes as usize,
                    self.stream
                ))?;
            }
            self.launch(launch)
        }
    }

    /// Queues a kernel, unless it has nothing to do.
    ///
    /// # Safety
    /// The launch must keep the contract of its argument.
    pub unsafe fn launch<A>(&self, launch: &Launch<A>) -> Result<()> {
        let Launch { blocks, threads, shared_bytes, .. } = *launch;
        let grid = match i32::try_from(blocks) {
            Ok(0) => return Ok(()),
            Ok(grid) => grid as u32,
            Err(_) => {
                return Err(Error::TooLargeToLaunch {
                    threads: blocks.saturating_mul(threads.into()),
                });
            }
        };
        let function = self.gpu.loader.function(&self.entered, self.gpu.tier(), &launch.key())?;
        let (mut pointers, extra) =
            ([(&raw const launch.args).cast_mut().cast()], std::ptr::null_mut());
        // SAFETY: by the caller's promise; the stream is borrowed. The driver only copies the argument.
        unsafe {
            call!(cuLaunchKernel(
                function,
                grid,
                1,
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
