//! Elementary functions on the GPU.

use mxcast_kernels::internal::{
    BLOCK_THREADS, Kernel, LookUpArgs, MathArgs, SLOTS, TABLE_BYTES, kernels,
    look_up_bytes_per_thread,
};

use super::plan::Launch;
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::call::{Op, Output};
use crate::math::{CodeTable, Function};
use crate::{Format, Result, f16};

/// With the `math` feature. Each gives the bits that the function of its name in [`cpu`](crate::cpu) does.
impl Gpu {
    /// Allocates the results, and queues a function of each value.
    pub fn apply(
        &self,
        function: Function,
        input: &impl AsDeviceView<f32>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<f32>> {
        self.allocate_and_run(&Op::Apply { function, values: input.view().into() }, stream)
    }

    /// Queues a function of each value, into a buffer of the input's length.
    pub fn apply_into(
        &self,
        function: Function,
        input: &impl AsDeviceView<f32>,
        out: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::Apply { function, values: input.view().into() };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }

    /// Allocates the sines and the cosines of angles in radians, and queues their computation.
    pub fn sincos(
        &self,
        input: &impl AsDeviceView<f32>,
        stream: &impl AsStream,
    ) -> Result<(DeviceVec<f32>, DeviceVec<f32>)> {
        let input = input.view();
        let (mut sines, mut cosines) = (self.allocate(input.len())?, self.allocate(input.len())?);
        self.sincos_into(&input, &mut sines, &mut cosines, stream)?;
        Ok((sines, cosines))
    }

    /// Queues [`sincos`](Self::sincos) into two buffers of the input's length.
    pub fn sincos_into(
        &self,
        input: &impl AsDeviceView<f32>,
        sines: &mut impl AsDeviceViewMut<f32>,
        cosines: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let out = Output::Pair([sines.view_mut().into(), cosines.view_mut().into()]);
        self.run(&Op::Sincos { values: input.view().into() }, out, None, stream)
    }

    /// Allocates the results, and queues [`hypot_f16`](crate::math::hypot_f16) of each pair from two buffers of
    /// one length.
    pub fn hypot_f16(
        &self,
        x: &impl AsDeviceView<f16>,
        y: &impl AsDeviceView<f16>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<f16>> {
        self.allocate_and_run(&Op::HypotF16 { x: x.view().into(), y: y.view().into() }, stream)
    }

    /// Queues [`hypot_f16`](Self::hypot_f16) into a buffer of the inputs' length.
    pub fn hypot_f16_into(
        &self,
        x: &impl AsDeviceView<f16>,
        y: &impl AsDeviceView<f16>,
        out: &mut impl AsDeviceViewMut<f16>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::HypotF16 { x: x.view().into(), y: y.view().into() };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }

    /// Allocates the results, and queues a function of `len` packed codes of a signed 4-, 6- or 8-bit
    /// float, by table look-up.
    pub fn apply_codes(
        &self,
        function: Function,
        format: Format,
        codes: &impl AsDeviceView<u8>,
        len: usize,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<u8>> {
        self.allocate_and_run(
            &Op::ApplyCodes { function, format, codes: codes.view().into(), len },
            stream,
        )
    }

    /// Queues [`apply_codes`](Self::apply_codes) into a buffer of as many bytes as the input.
    pub fn apply_codes_into(
        &self,
        function: Function,
        format: Format,
        codes: &impl AsDeviceView<u8>,
        len: usize,
        out: &mut impl AsDeviceViewMut<u8>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let op = Op::ApplyCodes { function, format, codes: codes.view().into(), len };
        self.run(&op, Output::plain(out.view_mut()), None, stream)
    }
}

/// # Safety
/// The buffers must be as [`Gpu::run`] checks them.
pub unsafe fn run(queue: &Queue<'_>, op: Op<Region>, out: Output<Region>) -> Result<()> {
    let (kernel, input, out, second) = match (op, out) {
        (Op::Apply { function, values }, Output::Plain(out)) => {
            (kernels::computing(function), values, out, 0)
        }
        (Op::Sincos { values }, Output::Pair([sines, cosines])) => {
            (kernels::SINCOS, values, sines, cosines.address)
        }
        (Op::HypotF16 { x, y }, Output::Plain(out)) => (kernels::HYPOT, x, out, y.address),
        (Op::ApplyCodes { function, format, codes, len }, Output::Plain(out)) => {
            let launch = looking_up(queue, &CodeTable::new(function, format, len), codes, out);
            // SAFETY: by the caller's promise; the table has its shared memory.
            return unsafe { queue.launch(&launch) };
        }
        _ => unreachable!("the outputs have been checked"),
    };
    let len = (input.bytes / queue.planner.values.size()) as u64;
    let args = MathArgs { input: input.address, out: out.address, second, len };
    // Thread blocks are whole warps, so the last elements have all the lanes that they are spread over.
    let launch = covering(queue, kernel, len.div_ceil(SLOTS.into()), args);
    // SAFETY: by the caller's promise.
    unsafe { queue.launch(&launch) }
}

fn looking_up(
    queue: &Queue<'_>,
    table: &CodeTable,
    codes: Region,
    out: Region,
) -> Launch<LookUpArgs> {
    let args = LookUpArgs {
        codes: codes.address,
        out: out.address,
        bytes: codes.bytes as u64,
        table: bytemuck::cast(table.entries),
        last_mask: table.last_mask.into(),
    };
    let kernel = if table.index_bits == 6 { kernels::LOOK_UP_FP6 } else { kernels::LOOK_UP_BYTES };
    let threads = args.bytes.div_ceil(look_up_bytes_per_thread(table.index_bits));
    Launch { shared_bytes: TABLE_BYTES, ..covering(queue, kernel, threads, args) }
}

fn covering<A>(queue: &Queue<'_>, kernel: Kernel<A>, threads: u64, args: A) -> Launch<A> {
    Launch::covering(kernel, queue.planner.constants(), threads, BLOCK_THREADS, args)
}
