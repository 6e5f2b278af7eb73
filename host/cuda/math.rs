//! Elementary functions on the GPU.

use mxcast_kernels::internal::{
    BLOCK_THREADS, Kernel, LookUpArgs, MathArgs, SLOTS, TABLE_BYTES, kernels,
    look_up_bytes_per_thread,
};

use super::plan::Launch;
use super::queue::Queue;
use super::region::Region;
use super::{AsDeviceView, AsDeviceViewMut, AsStream, DeviceVec, Gpu};
use crate::error::check_length;
use crate::math::{CodeTable, Function};
use crate::value::ValueKind;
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
        let input = input.view();
        let mut out = self.allocate(input.len())?;
        self.apply_into(function, &input, &mut out, stream)?;
        Ok(out)
    }

    /// Queues a function of each value, into a buffer of the input's length.
    pub fn apply_into(
        &self,
        function: Function,
        input: &impl AsDeviceView<f32>,
        out: &mut impl AsDeviceViewMut<f32>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (input, out) = (input.view(), out.view_mut());
        let len = input.len();
        check_length("the results", len, out.len())?;
        let queue = self.queue(stream, ValueKind::F32)?;
        let (input, out) =
            (queue.region(&input, "the values")?, queue.region(&out.view(), "the results")?);
        input.check_apart(out)?;

        let args = MathArgs { input: input.address, out: out.address, second: 0, len: len as u64 };
        // SAFETY: the regions are live, apart, and of `len` aligned values.
        unsafe { queue.launch(&computing(&queue, kernels::computing(function), args)) }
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
        let (input, sines, cosines) = (input.view(), sines.view_mut(), cosines.view_mut());
        let len = input.len();
        check_length("the sines", len, sines.len())?;
        check_length("the cosines", len, cosines.len())?;
        let queue = self.queue(stream, ValueKind::F32)?;
        let input = queue.region(&input, "the values")?;
        let sines = queue.region(&sines.view(), "the sines")?;
        let cosines = queue.region(&cosines.view(), "the cosines")?;
        Region::check_all_apart(&[Some(input)], &[Some(sines), Some(cosines)])?;

        let [input, out, second] = [input, sines, cosines].map(|region| region.address);
        let args = MathArgs { input, out, second, len: len as u64 };
        // SAFETY: the regions are live, apart, and of `len` aligned values.
        unsafe { queue.launch(&computing(&queue, kernels::SINCOS, args)) }
    }

    /// Allocates the results, and queues [`hypot_f16`](crate::math::hypot_f16) of each pair from two buffers of
    /// one length.
    pub fn hypot_f16(
        &self,
        x: &impl AsDeviceView<f16>,
        y: &impl AsDeviceView<f16>,
        stream: &impl AsStream,
    ) -> Result<DeviceVec<f16>> {
        let x = x.view();
        let mut out = self.allocate(x.len())?;
        self.hypot_f16_into(&x, y, &mut out, stream)?;
        Ok(out)
    }

    /// Queues [`hypot_f16`](Self::hypot_f16) into a buffer of the inputs' length.
    pub fn hypot_f16_into(
        &self,
        x: &impl AsDeviceView<f16>,
        y: &impl AsDeviceView<f16>,
        out: &mut impl AsDeviceViewMut<f16>,
        stream: &impl AsStream,
    ) -> Result<()> {
        let (x, y, out) = (x.view(), y.view(), out.view_mut());
        let len = x.len();
        check_length("the second operands", len, y.len())?;
        check_length("the results", len, out.len())?;
        let queue = self.queue(stream, ValueKind::F16)?;
        let x = queue.region(&x, "the first operands")?;
        let y = queue.region(&y, "the second operands")?;
        let out = queue.region(&out.view(), "the results")?;
        Region::check_all_apart(&[Some(x), Some(y)], &[Some(out)])?;

        let args =
            MathArgs { input: x.address, out: out.address, second: y.address, len: len as u64 };
        // SAFETY: the regions are live and of `len` aligned values, and the output is apart.
        unsafe { queue.launch(&computing(&queue, kernels::HYPOT, args)) }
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
        let codes = codes.view();
        let mut out = self.allocate(codes.len())?;
        self.apply_codes_into(function, format, &codes, len, &mut out, stream)?;
        Ok(out)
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
        let (codes, out) = (codes.view(), out.view_mut());
        let table = CodeTable::new(function, format, len, [codes.len(), out.len()])?;
        // These kernels are the same for any value type.
        let queue = self.queue(stream, ValueKind::F32)?;
        let (codes, out) =
            (queue.region(&codes, "the codes")?, queue.region(&out.view(), "the results")?);
        codes.check_apart(out)?;

        let args = LookUpArgs {
            codes: codes.address,
            out: out.address,
            bytes: codes.bytes as u64,
            table: bytemuck::cast(table.entries),
            last_mask: table.last_mask.into(),
        };
        let kernel =
            if table.index_bits == 6 { kernels::LOOK_UP_FP6 } else { kernels::LOOK_UP_BYTES };
        let threads = args.bytes.div_ceil(look_up_bytes_per_thread(table.index_bits));
        let launch =
            Launch { shared_bytes: TABLE_BYTES, ..covering(&queue, kernel, threads, args) };
        // SAFETY: the regions are live, apart and of that length, and the table has its shared memory.
        unsafe { queue.launch(&launch) }
    }
}

fn computing(queue: &Queue<'_>, kernel: Kernel<MathArgs>, args: MathArgs) -> Launch<MathArgs> {
    // Thread blocks are whole warps, so the last elements have all the lanes that they are spread over.
    covering(queue, kernel, args.len.div_ceil(SLOTS.into()), args)
}

fn covering<A>(queue: &Queue<'_>, kernel: Kernel<A>, threads: u64, args: A) -> Launch<A> {
    Launch::covering(kernel, queue.planner.constants(), threads, BLOCK_THREADS, args)
}
