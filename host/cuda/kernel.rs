//! Which kernel serves a request, and launching it.

use mxcast_kernels::internal::{self, BLOCK_THREADS, Encoding, Method, Plane, Spec, Values};

use super::context::Entered;
use super::driver::{Handle, call};
use super::view::Region;
use super::{AsStream, DeviceView, Gpu};
use crate::value::ValueKind;
use crate::{Error, Format, Quantized, Result, Seed};

/// The dense kernels of one operation.
#[derive(Clone, Copy)]
pub enum Family {
    Quantize,
    QuantizeStochastic,
    Dequantize,
    Encode,
    EncodeStochastic,
}

/// A family of modules, and the entry points that would do, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    pub family: &'static str,
    pub entries: [&'static str; 2],
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub kernel: Kernel,
    pub threads: u64,
}

impl Launch {
    /// The format must be an element.
    pub fn dense(family: Family, format: Spec, blocks: u64) -> Self {
        let family = match family {
            Family::Quantize => "quantize",
            Family::QuantizeStochastic => "quantize_stochastic",
            Family::Dequantize => "dequantize",
            Family::Encode => "encode",
            Family::EncodeStochastic => "encode_stochastic",
        };
        let class = match (format.bits, format.encoding) {
            (4, Encoding::Integer) => "int4",
            (4, _) => "fp4",
            (6, _) => "fp6",
            (_, Encoding::Integer) => "int8",
            (_, Encoding::NanForNegativeZero) => "fnuz",
            _ => "fp8",
        };
        let own = Format::ALL
            .iter()
            .find(|known| known.spec() == format)
            .map_or(class, |known| known.name());
        Self { kernel: Kernel { family, entries: [own, class], shared_bytes: 0 }, threads: blocks }
    }

    /// The dense NVFP4 kernel of a family, if this is NVFP4 that it can take.
    pub fn nvfp4(
        family: &'static str,
        method: Method,
        values: &Values,
        plane: &Plane,
    ) -> Option<Self> {
        let entry = match method {
            Method::Multiplier => "multiplier",
            Method::Divisor => "divisor",
            Method::PowerOfTwo | Method::Float => return None,
        };
        let is_dense =
            values.rows == 1 && values.cols.is_multiple_of(32) && plane.geometry.swizzled == 0;
        let kernel = Kernel { family, entries: [entry; 2], shared_bytes: 0 };
        (is_dense && is_aligned(values.address, plane.codes, None))
            .then_some(Self { kernel, threads: values.cols / 32 })
    }

    pub fn general(entry: &'static str, threads: u64) -> Self {
        Self { kernel: Kernel { family: "general", entries: [entry; 2], shared_bytes: 0 }, threads }
    }

    pub fn rows(method: Method, threads: u64) -> Self {
        let entry = match method {
            Method::PowerOfTwo => "mx",
            Method::Multiplier | Method::Divisor => "nvfp4",
            Method::Float => "fp8",
        };
        Self { kernel: Kernel { family: "rows", entries: [entry; 2], shared_bytes: 0 }, threads }
    }

    pub fn columns(method: Method, tiles: u64) -> Self {
        let Self { kernel, threads } = Self::rows(method, tiles * u64::from(BLOCK_THREADS));
        Self {
            kernel: Kernel { family: "columns", shared_bytes: internal::TILE_BYTES, ..kernel },
            threads,
        }
    }
}

/// Whether a dense kernel can take these addresses, and this stream.
pub fn is_aligned(values: u64, codes: u64, seed: Option<Seed>) -> bool {
    values.is_multiple_of(internal::DENSE_VALUES_ALIGN)
        && codes.is_multiple_of(internal::DENSE_CODES_ALIGN)
        && seed.is_none_or(|seed| seed.offset().is_multiple_of(internal::DENSE_OFFSET_ALIGN))
}

/// One call's way to a stream, with the GPU's context current.
pub struct Queue<'a> {
    gpu: &'a Gpu,
    entered: Entered<'a>,
    stream: Handle,
    value: ValueKind,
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
        Launch { kernel, threads }: Launch,
        mut args: A,
    ) -> Result<()> {
        let grid = match i32::try_from(threads.div_ceil(BLOCK_THREADS.into())) {
            Ok(0) => return Ok(()),
            Ok(grid) => grid as u32,
            Err(_) => return Err(Error::TooLargeToLaunch { threads }),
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
                BLOCK_THREADS,
                1,
                1,
                kernel.shared_bytes,
                self.stream,
                pointers.as_mut_ptr(),
                extra
            ))
        }
    }
}
