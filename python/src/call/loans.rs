//! Rust's borrowing rules, checked among the arrays of one call.
//!
//! As in NumPy, it is the caller's job to keep other threads from writing to them meanwhile.

use std::{ptr, slice};

use mxcast::call::{Memory, MemoryMut};
use mxcast::cuda::{DeviceView, DeviceViewMut};

use super::{Array, Call};
use crate::device::Place;
use crate::dlpack::Span;
use crate::error::{Result, refuse};

pub struct Loan {
    what: &'static str,
    span: Span,
    is_exclusive: bool,
}

impl Call<'_> {
    /// A copy of a few bytes that are on the host, which binds no other array.
    pub fn peek<const N: usize>(&self, array: &Array<'_>) -> Option<[u8; N]> {
        let Span { place, start, bytes, .. } = array.span;
        // SAFETY: the call keeps this host memory alive, and writes nothing before it runs.
        let read = || unsafe { ptr::with_exposed_provenance::<[u8; N]>(start).read() };
        (place == Place::Cpu && bytes == N).then(read)
    }

    pub fn read(&self, array: &Array<'_>) -> Result<Memory<'_>> {
        let Span { place, start, bytes, .. } = self.lend(array, false)?;
        Ok(match place {
            Place::Nowhere => Memory::Absent(bytes),
            Place::Cpu if bytes == 0 => Memory::Host(&[]),
            // SAFETY: the call keeps this host memory alive, and lends none of it to be written.
            Place::Cpu => Memory::Host(unsafe {
                slice::from_raw_parts(ptr::with_exposed_provenance(start), bytes)
            }),
            // SAFETY: as on the host. The array's library frees memory in the order of the call's stream, or
            // else the call waits for the stream.
            _ => Memory::Device(unsafe { DeviceView::from_raw_parts(start as u64, bytes) }),
        })
    }

    /// The array must have been taken for writing.
    pub fn write(&self, array: &Array<'_>) -> Result<MemoryMut<'_>> {
        if !array.span.is_writable {
            return refuse!(ValueError, "{} is read-only", array.what);
        }
        let Span { place, start, bytes, .. } = self.lend(array, true)?;
        Ok(match place {
            Place::Cpu if bytes == 0 => MemoryMut::Host(&mut []),
            // SAFETY: as in `read`; it is writable, and overlaps nothing else that the call lends.
            Place::Cpu => MemoryMut::Host(unsafe {
                slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), bytes)
            }),
            // SAFETY: as on the host, and in `read`. A call whose arrays are nowhere runs nothing.
            _ => MemoryMut::Device(unsafe { DeviceViewMut::from_raw_parts(start as u64, bytes) }),
        })
    }

    /// Has the call run where this array is. Fails if an earlier one is elsewhere.
    pub fn settle_on(&self, &Array { what, span, .. }: &Array<'_>) -> Result<Place> {
        let place = self.place.get().unwrap_or(span.place);
        self.place.set(Some(place));
        match span.place == place {
            true => Ok(place),
            false => {
                refuse!(ValueError, "{what} is on {}, but the call is for {place}", span.place)
            }
        }
    }

    fn lend(&self, array: &Array<'_>, is_exclusive: bool) -> Result<Span> {
        let (place, &Array { what, span, .. }) = (self.settle_on(array)?, array);
        let clashes = |Loan { span: other, is_exclusive: is_taken, .. }: &&Loan| {
            let end = (span.start + span.bytes).min(other.start + other.bytes);
            (is_exclusive || *is_taken) && span.start.max(other.start) < end
        };
        let mut loans = self.loans.borrow_mut();
        if let Some(loan) = loans.iter().find(clashes).filter(|_| place != Place::Nowhere) {
            return refuse!(ValueError, "the buffers for {} and {what} overlap", loan.what);
        }
        loans.push(Loan { what, span, is_exclusive });
        Ok(span)
    }
}
