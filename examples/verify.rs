//! Checks a GPU kernel of your own with `mxcast::verify`. It needs a GPU.
//!
//! The kernel divides by three by multiplying by a third. That is not always correctly rounded, and the
//! check finds out how far off it can be.

use std::num::NonZeroUsize;

use mxcast::cuda::cust::context::CurrentContext;
use mxcast::cuda::cust::prelude::*;
use mxcast::verify::{BoxError, Check, Inputs, Tolerance, each};
use mxcast_driver as _;

/// It could as well come from nvcc, Triton or, like `examples/kernel`, from Rust.
const PTX: &str = "
.version 6.3
.target sm_75
.address_size 64
.visible .entry third(.param .u64 values, .param .u64 results, .param .u32 count)
{
    .reg .pred %p<1>;
    .reg .b32 %r<5>;
    .reg .b64 %rd<3>;
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.u32 %r0, %r0, %r1, %r2;
    ld.param.u32 %r3, [count];
    setp.ge.u32 %p0, %r0, %r3;
    @%p0 bra DONE;
    mul.wide.u32 %rd0, %r0, 4;
    ld.param.u64 %rd1, [values];
    ld.param.u64 %rd2, [results];
    add.u64 %rd1, %rd1, %rd0;
    add.u64 %rd2, %rd2, %rd0;
    ld.global.b32 %r4, [%rd1];
    mul.rn.f32 %r4, %r4, 0f3EAAAAAB;
    st.global.b32 [%rd2], %r4;
DONE:
    ret;
}
";
const THREADS: u32 = 256;

fn main() -> Result<(), BoxError> {
    mxcast::cuda::cust::init(CudaFlags::empty())?;
    let device = Device::get_device(0)?;
    let context = Context::new(device)?;
    let module = Module::from_ptx(PTX, &[])?;

    // The harness calls this from several threads, with a batch at a time.
    let kernel = |values: &[f32], results: &mut [f32]| -> Result<(), BoxError> {
        CurrentContext::set_current(&context)?;
        let (input, output) =
            (DeviceBuffer::from_slice(values)?, DeviceBuffer::from_slice(results)?);
        let (count, stream) =
            (u32::try_from(values.len())?, Stream::new(StreamFlags::DEFAULT, None)?);
        // SAFETY: the arguments are the kernel's, and both buffers hold `count` values.
        unsafe {
            launch!(module.third<<<count.div_ceil(THREADS), THREADS, 0, stream>>>(
                input.as_device_ptr(), output.as_device_ptr(), count
            ))?;
        }
        stream.synchronize()?;
        Ok(output.copy_to(results)?)
    };
    let exact = each(|x: f32| (f64::from(x) / 3.0) as f32);

    // Leave out `sample` to walk all 2^32 inputs.
    let check =
        Check::new(Inputs::all().sample(1 << 20, 1)).batch_len(NonZeroUsize::try_from(1 << 18)?);
    let [rounded, close] =
        [0, 1].map(|ulps| check.clone().tolerance(Tolerance::Ulps(ulps)).run(&exact, kernel));
    let (rounded, close) = (rounded?, close?);
    println!("On {}\ncorrectly rounded: {rounded}\nwithin 1 ULP: {close}", device.name()?);
    assert!(!rounded.passed() && close.passed());
    Ok(())
}
