//! Checking a call's device memory: that it is live, and that no output overlaps anything.

use std::ffi::{c_int, c_void};

use super::context::Entered;
use super::driver::{self, Handle, call};
use crate::{Error, Result};

/// Memory that has been checked for one call.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub what: &'static str,
    pub address: u64,
    pub bytes: usize,
}

impl Region {
    fn end(self) -> u64 {
        self.address.saturating_add(self.bytes as u64)
    }

    pub fn ask_driver(self, entered: &Entered<'_>) -> Result<()> {
        let (what, expected) = (self.what, entered.context.device.ordinal);
        let (mut context, mut ordinal, mut start, mut size) =
            (Handle::NULL, -1 as c_int, 0_u64, 0_usize);
        let mut attributes = [
            driver::POINTER_CONTEXT,
            driver::POINTER_DEVICE_ORDINAL,
            driver::POINTER_RANGE_START,
            driver::POINTER_RANGE_SIZE,
        ];
        let mut values: [*mut c_void; 4] = [
            (&raw mut context).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut start).cast(),
            (&raw mut size).cast(),
        ];
        // SAFETY: each attribute has a local of its documented type. An unknown address is no error.
        unsafe {
            call!(cuPointerGetAttributes(
                4,
                attributes.as_mut_ptr(),
                values.as_mut_ptr(),
                self.address
            ))
        }?;

        let inside = start <= self.address && self.end() <= start.saturating_add(size as u64);
        match usize::try_from(ordinal) {
            Ok(given) if inside && given != expected => {
                Err(Error::WrongDevice { what, expected, given })
            }
            // Memory from a pool belongs to the device, and to no context.
            Ok(_) if inside && [Handle::NULL, entered.context.handle].contains(&context) => Ok(()),
            Ok(_) if inside => Err(Error::WrongContext { what, ordinal: expected }),
            _ => Err(Error::NotDeviceMemory { what }),
        }
    }

    pub fn check_holds_f32(self) -> Result<()> {
        if self.bytes == 0 || self.address.is_multiple_of(4) {
            Ok(())
        } else {
            Err(Error::Misaligned { what: self.what })
        }
    }

    /// Checks that nothing that is written shares memory with anything else.
    pub fn check_all_apart(read: &[Option<Self>], written: &[Option<Self>]) -> Result<()> {
        for (index, region) in
            written.iter().enumerate().filter_map(|(index, region)| Some((index, (*region)?)))
        {
            read.iter()
                .chain(&written[..index])
                .flatten()
                .try_for_each(|other| other.check_apart(region))?;
        }
        Ok(())
    }

    /// Safe `cust` code can make two buffers alias, so borrows alone do not rule this out.
    pub fn check_apart(self, other: Self) -> Result<()> {
        if self.address.max(other.address) < self.end().min(other.end()) {
            return Err(Error::Overlap { first: self.what, second: other.what });
        }
        Ok(())
    }
}
