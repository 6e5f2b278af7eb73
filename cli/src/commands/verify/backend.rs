//! A SIMD level or a PTX tier, and what the suites share to run an operation on one.

use bytemuck::Pod;
use mxcast::call::{Device, Memory, Op, Output};
use mxcast::{Buffers, Layout, Quantized, Result};

use crate::device::AnyDevice;

/// What packed outputs start as, so that a byte that is never written shows.
pub const JUNK: u8 = 0xa5;

pub struct Backend {
    pub name: String,
    pub device: AnyDevice,
}

/// Runs an operation that makes one array.
pub fn fill<T: Pod>(device: &dyn Device, op: &Op<Memory<'_>>, out: &mut [T]) -> Result<()> {
    device.run_staged(op, Output::plain(out))
}

/// Runs an operation that makes a quantized matrix, into junk.
pub fn quantized(device: &dyn Device, op: &Op<Memory<'_>>) -> Result<Quantized> {
    let Output::Quantized(extents) = op.outputs()? else { unreachable!("it quantizes") };
    let mut out = extents.try_map(|_, extent| Ok(vec![JUNK; extent.bytes()]))?;
    device.run_staged(op, Output::Quantized(out.lend_mut())).map(|()| out)
}

/// The global scale is dropped if the scheme has none.
pub fn assemble(
    layout: Layout,
    codes: Vec<u8>,
    scales: Vec<u8>,
    global_scale: f32,
) -> Result<Quantized> {
    let global_scale =
        layout.scheme().has_global_scale().then(|| global_scale.to_le_bytes().into());
    Quantized::from_buffers(layout, Buffers { codes, scales, global_scale, group_ends: None })
}
