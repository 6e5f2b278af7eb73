//! A GPU as a [`Device`]: one check of a call's memory, and then its launches.

use std::borrow::Borrow;
use std::time::Duration;

use bytemuck::Pod;

use super::region::Region;
use super::stream::RawStream;
use super::{
    AsDeviceViewMut, AsStream, DeviceVec, Gpu, cast, dequantize, fake, matmul, quantize, rows,
};
use crate::call::{Buffer, Device, Memory, MemoryMut, Op, Output, Role};
use crate::request::error::check_length;
use crate::request::memory::Lend;
use crate::{FloatType, Result};

/// The most buffers that a call writes: those of two quantized matrices, and a scratch.
const MOST_WRITTEN: usize = 9;

/// A [`Device`] that queues its work on one stream of a GPU. Each may be owned or borrowed.
///
/// [`run_staged`](Device::run_staged) uses streams of its own, so that threads do not wait for each other.
#[derive(Debug)]
pub struct OnStream<G, S> {
    /// The GPU.
    pub gpu: G,
    /// The stream.
    pub stream: S,
}

impl<G: Borrow<Gpu>, S: AsStream> Device for OnStream<G, S> {
    fn name(&self) -> String {
        format!("{} ({} kernels)", self.gpu.borrow().name(), self.gpu.borrow().tier())
    }

    fn run(
        &self,
        op: &Op<Memory<'_>>,
        out: Output<MemoryMut<'_>>,
        scratch: Option<MemoryMut<'_>>,
    ) -> Result<()> {
        self.gpu.borrow().run(op, out, scratch, &self.stream)
    }

    fn run_staged(&self, op: &Op<Memory<'_>>, out: Output<MemoryMut<'_>>) -> Result<()> {
        self.gpu.borrow().run_staged(op, out)
    }

    fn scratch_len(&self, op: &Op<Memory<'_>>) -> Result<usize> {
        scratch_len(op)
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.gpu.borrow().allocate::<u8>(bytes).map(Buffer::new)
    }

    fn copy(&self, from: Memory<'_>, to: MemoryMut<'_>) -> Result<()> {
        self.gpu.borrow().copy(from, to, &self.stream)
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.gpu.borrow().time(&self.stream, work)
    }
}

pub(super) fn scratch_len(op: &Op<Memory<'_>>) -> Result<usize> {
    match op {
        Op::Fake { recipe, input } => {
            Ok(Gpu::fake_quantize_scratch_len(recipe, recipe.layout_of(input.form())?))
        }
        Op::Matmul { x, layer } => op.outputs().and_then(|_| matmul::scratch_len(x, layer)),
        _ => Ok(0),
    }
}

/// The type that an operation's kernels are bound for.
fn bound_type(op: &Op<Memory<'_>>) -> FloatType {
    match *op {
        Op::Matmul { ref layer, .. } => layer.dtype,
        Op::Dequantize { dtype, .. }
        | Op::DequantizeRows { dtype, .. }
        | Op::Encode { dtype, .. }
        | Op::Decode { dtype, .. } => dtype,
        #[cfg(feature = "math")]
        Op::HypotF16 { .. } => FloatType::F16,
        _ => op.tensor().map_or(FloatType::F32, |input| input.dtype),
    }
}

impl Gpu {
    /// Allocates an operation's one array and its scratch, and queues it.
    pub(super) fn allocate_and_run<T: Pod>(
        &self,
        op: &Op<Memory<'_>>,
        stream: &dyn RawStream,
    ) -> Result<DeviceVec<T>> {
        let mut out = self.allocate::<T>(op.outputs()?.plain_bytes() / size_of::<T>())?;
        let mut scratch = self.allocate::<u8>(scratch_len(op)?)?;
        self.run(op, Output::plain(out.view_mut()), Some(scratch.view_mut().into()), stream)?;
        Ok(out)
    }

    pub(super) fn run(
        &self,
        op: &Op<Memory<'_>>,
        out: Output<MemoryMut<'_>>,
        scratch: Option<MemoryMut<'_>>,
        stream: &dyn RawStream,
    ) -> Result<()> {
        out.check_is(&op.outputs()?)?;
        let (needed, scratch) =
            (scratch_len(op)?, scratch.as_ref().map_or(Memory::Absent(0), Lend::lend));
        check_length("the scratch", needed, scratch.len().min(needed))?;
        let queue = &self.queue(stream, bound_type(op))?;

        let (mut written, mut count) = ([Region::default(); MOST_WRITTEN], 0);
        let mut claim = |role, memory| {
            let region = queue.region(role, memory)?;
            written[..count].iter().try_for_each(|earlier| earlier.check_apart(region))?;
            (written[count], count) = (region, count + 1);
            Ok(region)
        };
        let out = out.try_map(|role, memory| claim(role, memory.lend()))?;
        let scratch = claim(Role::items("the scratch", 1), scratch)?;
        // A round trip's output, which is claimed first, may be exactly its values.
        let replaceable = match op {
            Op::Fake { input, .. } if input.shape.stride == input.cols() => Some(input.role()),
            _ => None,
        };
        let op = op.try_map(|role, &memory| {
            let region = queue.region(role, memory)?;
            let is_replaced = replaceable == Some(role) && region.address == written[0].address;
            written[is_replaced.into()..count]
                .iter()
                .try_for_each(|&out| region.check_apart(out))?;
            Ok(region)
        })?;

        // SAFETY: every buffer is live, aligned and of the size that the operation needs. The outputs and the
        // scratch are borrowed exclusively, and are apart from all else.
        unsafe {
            match (op, out) {
                (Op::Quantize { recipe, input }, Output::Quantized(out)) => {
                    quantize::quantize(queue, &recipe, &input, recipe.oriented(out))
                }
                (Op::QuantizeBoth { recipe, input }, Output::Both(outs)) => {
                    quantize::quantize(queue, &recipe, &input, outs.map(Some))
                }
                (Op::QuantizeRows { recipe, input, indices, .. }, Output::Quantized(out)) => {
                    rows::quantize(queue, &recipe, &input, indices, &out)
                }
                (Op::Fake { recipe, mut input }, Output::Plain(out)) => {
                    input.values.get_or_insert(out);
                    fake::fake(queue, &recipe, &input, out, scratch)
                }
                (Op::Amax { input }, Output::Plain(out)) => quantize::amax(queue, &input, out),
                (Op::Dequantize { input, .. }, Output::Plain(out)) => {
                    dequantize::dequantize(queue, &input, out)
                }
                (Op::DequantizeRows { input, indices, .. }, Output::Plain(out)) => {
                    rows::dequantize(queue, &input, indices, out)
                }
                (Op::ReorderScales { input, scale_layout }, Output::Plain(out)) => {
                    dequantize::reorder_scales(queue, &input, scale_layout, out)
                }
                (Op::Encode { codec, values, .. }, Output::Plain(codes)) => {
                    cast::encode(queue, &codec, values, codes)
                }
                (Op::Decode { codec, codes, .. }, Output::Plain(values)) => {
                    cast::decode(queue, &codec, codes, values)
                }
                (Op::Matmul { x, layer }, Output::Plain(out)) => {
                    matmul::matmul(queue, &x, &layer, [out, scratch], self.uses_tensor_cores())
                }
                #[cfg(feature = "math")]
                (op, out) => super::math::run(queue, op, out),
                #[cfg(not(feature = "math"))]
                _ => unreachable!("the outputs have been checked"),
            }
        }
    }
}
