//! Launching a kernel.

use mxcast_kernels::internal::Plane;

use super::context::Entered;
use super::driver::{Handle, call};
use super::launch::Launch;
use super::region::Region;
use super::{AsStream, DeviceView, Gpu};
use crate::value::ValueKind;
use crate::{Error, Quantized, Result};

/// One call's way to a stream, with the GPU's context current.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    entered: Entered<'a>,
    stream: Handle,
    pub value: ValueKind,
}

impl Gpu {
    pub(super) fn queue<'a>(
        &'a self,
        stream: &'a impl AsStream,
        value: ValueKind,
    ) -> Result<Queue<'a>> {
        let (entered, stream) = self.enter_on(stream)?;
        Ok(Queue { gpu: self, entered, stream, value })
    }
}

impl Queue<'_> {
    /// The size of a thread block, where a kernel leaves that open.
    pub fn block_threads(&self) -> u32 {
        self.gpu.block_threads
    }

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
    /// The bytes must be live, and the caller's to write.
    pub unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: by the caller's promise; the stream is borrowed.
        unsafe { call!(cuMemsetD8Async(address, 0, bytes, self.stream)) }
    }

    /// Queues a kernel, unless it has nothing to do.
    ///
    /// # Safety
    /// `args` must be the kernel's argument type, and keep its contract.
    pub unsafe fn launch<A: Copy>(
        &self,
        Launch { kernel, blocks, threads, shared_bytes }: Launch,
        mut args: A,
    ) -> Result<()> {
        let grid = match i32::try_from(blocks) {
            Ok(0) => return Ok(()),
            Ok(grid) => grid as u32,
            Err(_) => {
                return Err(Error::TooLargeToLaunch {
                    threads: blocks.saturating_mul(threads.into()),
                });
            }
        };
        let function =
            self.gpu.modules.function(&self.entered, self.gpu.tier(), kernel, self.value)?;
        let (mut pointers, extra) = ([(&raw mut args).cast()], std::ptr::null_mut());
        // SAFETY: by the caller's promise; the stream is borrowed. The driver copies the argument.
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
