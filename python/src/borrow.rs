//! Rust's borrowing rules, checked for the arrays of one call.
//!
//! As in NumPy, it is the caller's job to keep other threads from writing to them meanwhile.

use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};

use bytemuck::Pod;
use mxcast::cuda::{DeviceView, DeviceViewMut};

use crate::error::{Result, value_error};
use crate::tensor::{Device, Tensor};

/// Lends arrays that are on one device, and of which no output shares memory with another.
pub struct Lender {
    device: Device,
    lent: Vec<Loan>,
}

struct Loan {
    what: &'static str,
    addresses: Range<usize>,
    is_exclusive: bool,
}

impl Lender {
    pub fn on(device: Device) -> Self {
        Self { device, lent: Vec::new() }
    }

    /// Lends a matrix, with any gaps between its rows.
    pub fn matrix<'a>(&mut self, tensor: &'a Tensor, what: &'static str) -> Result<Input<'a>> {
        self.lend(tensor, what, false)
    }

    pub fn input<'a>(&mut self, tensor: &'a Tensor, what: &'static str) -> Result<Input<'a>> {
        check_dense(tensor, what)?;
        self.lend(tensor, what, false)
    }

    pub fn output<'a>(&mut self, tensor: &'a Tensor, what: &'static str) -> Result<Output<'a>> {
        check_dense(tensor, what)?;
        if !tensor.is_writable() {
            return Err(value_error(format!("the array for {what} is read-only")));
        }
        self.lend(tensor, what, true).map(Output)
    }

    fn lend<'a>(
        &mut self,
        tensor: &'a Tensor,
        what: &'static str,
        is_exclusive: bool,
    ) -> Result<Input<'a>> {
        let (expected, given) = (self.device, tensor.device);
        if given != expected {
            return Err(value_error(format!(
                "the array for {what} is on {given}, but the call is for {expected}"
            )));
        }
        let memory = tensor.memory.as_ref().ok_or_else(|| not_contiguous(what))?;
        let Range { start, end } = memory.addresses;
        let clashes = |loan: &&Loan| {
            (is_exclusive || loan.is_exclusive)
                && start.max(loan.addresses.start) < end.min(loan.addresses.end)
        };
        if let Some(loan) = self.lent.iter().find(clashes) {
            return Err(value_error(format!("the buffers for {} and {what} overlap", loan.what)));
        }
        self.lent.push(Loan { what, addresses: start..end, is_exclusive });
        Ok(Input { tensor, start, bytes: end - start, stride: memory.stride })
    }
}

fn not_contiguous(what: &str) -> crate::error::Exception {
    value_error(format!("the array for {what} is not contiguous"))
}

fn check_dense(tensor: &Tensor, what: &str) -> Result<()> {
    if tensor.is_dense() { Ok(()) } else { Err(not_contiguous(what)) }
}

/// Memory that the call does not write.
pub struct Input<'a> {
    pub tensor: &'a Tensor,
    pub stride: usize,
    start: usize,
    bytes: usize,
}

/// Writable memory that no other array of the call shares.
pub struct Output<'a>(Input<'a>);

impl<'a> Input<'a> {
    /// The number of `T` that the memory holds, if that is what it holds and where it is.
    fn len<T>(&self, on_host: bool) -> Result<usize> {
        let is_readable = [1, self.tensor.item_bytes].contains(&size_of::<T>());
        if is_readable && on_host == (self.tensor.device == Device::Cpu) {
            Ok(self.bytes / size_of::<T>())
        } else {
            Err(value_error("an array does not have the type or device that was named for it"))
        }
    }

    fn host_pointer<T>(&self) -> Result<NonNull<[T]>> {
        let start = NonNull::new(with_exposed_provenance_mut(self.start));
        Ok(NonNull::slice_from_raw_parts(
            start.unwrap_or(NonNull::dangling()),
            self.len::<T>(true)?,
        ))
    }

    pub fn host<T: Pod>(&self) -> Result<&'a [T]> {
        // SAFETY: the tensor keeps this host memory alive, and aligned to its items, which are `T` or
        // are read as bytes. Any bits are a `T`, and the lender gives no output that overlaps it.
        Ok(unsafe { self.host_pointer()?.as_ref() })
    }

    pub fn device<T: Pod>(&self) -> Result<DeviceView<'a, T>> {
        // SAFETY: as in `host`. The array's library frees memory in the order of the call's stream,
        // or else the call waits for the stream.
        Ok(unsafe { DeviceView::from_raw_parts(self.start as u64, self.len::<T>(false)?) })
    }
}

impl<'a> Output<'a> {
    pub fn host<T: Pod>(self) -> Result<&'a mut [T]> {
        // SAFETY: as for an input; it is writable, lent once, and overlaps nothing else in the call.
        Ok(unsafe { self.0.host_pointer()?.as_mut() })
    }

    pub fn device<T: Pod>(self) -> Result<DeviceViewMut<'a, T>> {
        // SAFETY: as in `host`, and in `Input::device`.
        Ok(unsafe { DeviceViewMut::from_raw_parts(self.0.start as u64, self.0.len::<T>(false)?) })
    }
}
