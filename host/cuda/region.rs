//! Checking a call's device memory: that it is live, and that no output overlaps anything.

use std::ffi::{c_int, c_void};

use super::DeviceView;
use super::context::Entered;
use super::driver::{self, Handle, call};
use crate::call::{Memory, Role};
use crate::request::memory::lend;
use crate::request::rows::Split;
use crate::request::view::UNKNOWN_OWNER;
use crate::{Error, Result};

/// Memory that has been checked for one call.
#[derive(Clone, Copy, Default)]
pub struct Region {
    pub what: &'static str,
    pub address: u64,
    pub bytes: usize,
}

lend!(Region => |region| Memory::Device(DeviceView::new(region.address, region.bytes, UNKNOWN_OWNER)));

impl Split for Region {
    fn take_front(&mut self, bytes: usize) -> Self {
        assert!(bytes <= self.bytes);
        let front = Self { bytes, ..*self };
        (self.address, self.bytes) = (self.address + bytes as u64, self.bytes - bytes);
        front
    }
}

/// The address of a buffer, or zero for none.
pub(super) fn address_of(region: Option<Region>) -> u64 {
    region.map_or(0, |region| region.address)
}

impl Region {
    /// Checks that this is live memory of the entered context, and aligned for its role.
    pub fn of(entered: &Entered<'_>, role: Role, memory: Memory<'_>) -> Result<Self> {
        let (what, bytes) = (role.name, memory.len());
        let Memory::Device(view) = memory else {
            let empty = (bytes == 0).then_some(Self { what, address: 0, bytes });
            return empty.ok_or(Error::NotDeviceMemory { what });
        };
        let region = Self { what, address: view.address(), bytes };
        if bytes > 0 && view.owner != entered.context.handle.0.addr() {
            region.ask_driver(entered)?;
        }
        role.check_aligned(memory).map(|()| region)
    }

    fn end(self) -> u64 {
        self.address.saturating_add(self.bytes as u64)
    }

    fn ask_driver(self, entered: &Entered<'_>) -> Result<()> {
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

    /// Safe `cust` code can make two buffers alias, so borrows alone do not rule this out.
    pub fn check_apart(self, other: Self) -> Result<()> {
        if self.address.max(other.address) < self.end().min(other.end()) {
            return Err(Error::Overlap { first: self.what, second: other.what });
        }
        Ok(())
    }
}
