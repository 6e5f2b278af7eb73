//! The objects that the mock driver has handed out, and each thread's current context.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::memory::{Allocation, Memory};
use crate::parse::Kernel;
use crate::stream::{Capture, Hazard, Work};
use crate::{DEVICES, MEMORY_BYTES, Result, code, fault, note};

/// A primary context's handle is its device's ordinal plus one. Other handles count up from above those.
pub type Handle = usize;

pub enum Object {
    Module(Vec<Arc<Kernel>>),
    Function {
        module: Handle,
        kernel: Arc<Kernel>,
        shared_limit: u32,
    },
    Stream(Stream),
    Event {
        launches: u64,
    },
    /// A graph, or one that is ready to launch.
    Graph(Vec<Work>),
    /// A context other than the primary one. Only its streams can be used.
    Context {
        is_green: bool,
    },
}

pub struct Stream {
    pub context: Handle,
    /// Whether it is ordered with the default stream.
    pub is_blocking: bool,
    pub capture: Option<Capture>,
}

pub struct State {
    pub references: [usize; DEVICES.len()],
    pub allocations: Vec<Arc<Allocation>>,
    /// Each object, with its device.
    pub objects: BTreeMap<Handle, (usize, Object)>,
    /// The streams that may be capturing. Most calls ask for them, and there are thousands of objects.
    pub capturing: BTreeSet<Handle>,
    next_handle: Handle,
    next_address: u64,
}

static STATE: Mutex<State> = Mutex::new(State {
    references: [0; _],
    allocations: Vec::new(),
    objects: BTreeMap::new(),
    capturing: BTreeSet::new(),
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
            _ => match self.objects.get(&context) {
                Some(&(device, Object::Context { .. })) => Ok(device),
                _ => fault(code::INVALID_CONTEXT, "no live context is current"),
            },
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

    pub fn create_stream(&mut self, context: Handle, flags: u32) -> Result<Handle> {
        self.create(Object::Stream(Stream { context, is_blocking: flags == 0, capture: None }))
    }

    pub fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        match self.objects.get_mut(&handle) {
            Some((_, Object::Stream(stream))) => Ok(stream),
            _ => fault(code::INVALID_HANDLE, "not a live stream"),
        }
    }

    pub fn stream_context(&mut self, stream: Handle) -> Result<Handle> {
        match stream {
            0 => self.current_device().map(|_| current_context()),
            _ => Ok(self.stream(stream)?.context),
        }
    }

    pub fn is_green(&self, context: Handle) -> bool {
        matches!(self.objects.get(&context), Some((_, Object::Context { is_green: true })))
    }

    pub fn stream_device(&self, stream: Handle) -> Result<usize> {
        match self.objects.get(&stream) {
            Some((device, Object::Stream(_))) => Ok(*device),
            None if stream == 0 => self.current_device(),
            _ => fault(code::INVALID_HANDLE, "not a live stream"),
        }
    }

    pub fn destroy(&mut self, handle: Handle) -> Result<()> {
        let Some((_, object)) = self.objects.remove(&handle) else {
            return fault(code::INVALID_HANDLE, "the handle is dead");
        };
        if let Object::Module(_) = object {
            self.objects.retain(|_, (_, object)| !matches!(object, Object::Function { module, .. } if *module == handle));
        }
        Ok(())
    }

    pub fn allocate(&mut self, len: usize) -> Result<u64> {
        let device = self.current_device()?;
        self.permit(Hazard::Allocation)?;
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
        self.permit(Hazard::Allocation)?;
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

    /// [`Self::memory`], for work on a stream, which must be of the current device.
    pub fn memory_on(&mut self, stream: Handle) -> Result<Memory> {
        note(|record| record.streams.push(stream));
        if self.stream_device(stream)? != self.current_device()? {
            return fault(code::INVALID_HANDLE, "the stream is of another context");
        }
        if stream == 0 {
            self.permit(Hazard::DefaultStream(self.current_device()?))?;
        }
        self.memory()
    }

    /// The same for work that the host waits for, which no graph can hold.
    pub fn memory_after(&mut self, stream: Handle) -> Result<Memory> {
        self.permit(Hazard::StreamWait(stream))?;
        self.memory_on(stream)
    }

    pub fn live_objects(&self, device: usize) -> usize {
        self.references[device]
            + self.allocations.iter().filter(|allocation| allocation.device == device).count()
            + self.objects.values().filter(|(owner, _)| *owner == device).count()
    }
}
