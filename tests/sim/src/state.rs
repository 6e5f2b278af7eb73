//! The objects that the mock driver has handed out, and each thread's current context.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::memory::{Allocation, Memory};
use crate::parse::Kernel;
use crate::{DEVICES, MEMORY_BYTES, Result, code, fault, note};

/// A context's handle is its device's ordinal plus one. Other handles count up from above those.
pub type Handle = usize;

pub enum Object {
    Module(Vec<Arc<Kernel>>),
    Function { module: Handle, kernel: Arc<Kernel>, shared_limit: u32 },
    Stream,
    Event { launches: u64 },
}

pub struct State {
    pub references: [usize; DEVICES.len()],
    pub allocations: Vec<Arc<Allocation>>,
    /// Each object, with its device.
    pub objects: BTreeMap<Handle, (usize, Object)>,
    next_handle: Handle,
    next_address: u64,
}

static STATE: Mutex<State> = Mutex::new(State {
    references: [0; _],
    allocations: Vec::new(),
    objects: BTreeMap::new(),
    next_handle: 0x100,
    // Past 32 bits, so that a truncated address faults.
    next_address: 0x7f00_0000_0000,
});

thread_local! {
    pub static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

pub fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap()
}

pub fn current_context() -> Handle {
    CONTEXTS.with_borrow(|stack| stack.last().copied().unwrap_or(0))
}

impl State {
    pub fn device_of(&self, context: Handle) -> Result<usize> {
        match self.references.get(context.wrapping_sub(1)) {
            Some(1..) => Ok(context - 1),
            _ => fault(code::INVALID_CONTEXT, "no live context is current"),
        }
    }

    pub fn current_device(&self) -> Result<usize> {
        self.device_of(current_context())
    }

    /// The last release destroys all that the context holds, as the driver's does.
    pub fn release(&mut self, device: usize) -> Result<()> {
        self.device_of(device + 1)?;
        self.references[device] -= 1;
        if self.references[device] == 0 {
            self.allocations.retain(|allocation| allocation.device != device);
            self.objects.retain(|_, (owner, _)| *owner != device);
        }
        Ok(())
    }

    pub fn create(&mut self, object: Object) -> Result<Handle> {
        let device = self.current_device()?;
        self.next_handle += 1;
        self.objects.insert(self.next_handle, (device, object));
        Ok(self.next_handle)
    }

    /// An object of the current context.
    pub fn get(&mut self, handle: Handle) -> Result<&mut Object> {
        let device = self.current_device()?;
        match self.objects.get_mut(&handle) {
            Some((owner, object)) if *owner == device => Ok(object),
            _ => fault(code::INVALID_HANDLE, "the handle is dead, or of another context"),
        }
    }

    pub fn stream_device(&self, stream: Handle) -> Result<usize> {
        match self.objects.get(&stream) {
            Some((device, Object::Stream)) => Ok(*device),
            None if stream == 0 => self.current_device(),
            _ => fault(code::INVALID_HANDLE, "not a live stream"),
        }
    }

    pub fn destroy(&mut self, handle: Handle) -> Result<()> {
        self.objects.retain(|_, (_, object)| !matches!(object, Object::Function { module, .. } if *module == handle));
        self.objects
            .remove(&handle)
            .map_or_else(|| fault(code::INVALID_HANDLE, "the handle is dead"), |_| Ok(()))
    }

    pub fn allocate(&mut self, len: usize) -> Result<u64> {
        let device = self.current_device()?;
        let used: usize = self.memory()?.0.iter().map(|allocation| allocation.len).sum();
        if len == 0 {
            return fault(code::INVALID_VALUE, "an allocation of no bytes");
        } else if len > MEMORY_BYTES - used {
            return fault(code::OUT_OF_MEMORY, "the device is full");
        }
        let start = self.next_address;
        // The driver promises 256-byte alignment. The gap makes an overrun fault.
        self.next_address += len.next_multiple_of(256) as u64 + (1 << 20) + 256;
        self.allocations.push(Arc::new(Allocation::new(device, start, len)));
        Ok(start)
    }

    pub fn free(&mut self, address: u64) -> Result<()> {
        self.current_device()?;
        let Some(index) =
            self.allocations.iter().position(|allocation| allocation.start == address)
        else {
            return fault(code::INVALID_VALUE, "freeing what is not allocated");
        };
        self.allocations.swap_remove(index);
        Ok(())
    }

    /// The memory of the current context.
    pub fn memory(&self) -> Result<Memory> {
        let device = self.current_device()?;
        Ok(Memory(
            self.allocations
                .iter()
                .filter(|allocation| allocation.device == device)
                .cloned()
                .collect(),
        ))
    }

    /// [`Self::memory`], for work on a stream, which must be of the current context.
    pub fn memory_on(&self, stream: Handle) -> Result<Memory> {
        note(|record| record.streams.push(stream));
        if self.stream_device(stream)? != self.current_device()? {
            return fault(code::INVALID_HANDLE, "the stream is of another context");
        }
        self.memory()
    }

    pub fn live_objects(&self, device: usize) -> usize {
        self.references[device]
            + self.allocations.iter().filter(|allocation| allocation.device == device).count()
            + self.objects.values().filter(|(owner, _)| *owner == device).count()
    }
}
