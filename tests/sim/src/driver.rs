//! The CUDA driver functions that mxcast and its tests call.

use std::ffi::{CStr, c_char, c_void};
use std::slice;
use std::sync::Arc;

use crate::state::{CONTEXTS, Handle, Object, current_context, lock};
use crate::stream::{Hazard, LAUNCHES, Work, submit};
use crate::{
    CONTROLS, DEVICES, MEMORY_BYTES, NEWEST_PTX, PLANTED_FAULT, Result, code, fault, grid, note,
    parse,
};

/// What fits a multiprocessor's 65536 registers if each thread takes the most that it can, 255.
const UNBOUNDED_MAX_THREADS: u32 = 256;

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)+) => {
        $(
            #[allow(non_snake_case, unused_unsafe, clippy::too_many_arguments)]
            unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
                // SAFETY: the caller passes pointers that are valid as the driver's manual asks.
                answer(stringify!($name), || unsafe {
                    $body;
                    Ok(())
                })
            }
        )+

        pub fn resolve(name: &str) -> Option<*const ()> {
            match name {
                $(stringify!($name) => Some($name as *const ()),)+
                _ => None,
            }
        }
    };
}

fn answer(name: &'static str, call: impl FnOnce() -> Result<()>) -> u32 {
    note(|record| record.calls.push(name));
    let injected = CONTROLS
        .with_borrow_mut(|controls| controls.failure.take_if(|(function, _)| *function == name));
    match injected.map_or_else(call, |(_, code)| fault(code, "a test asked for this failure")) {
        Ok(()) => 0,
        Err(fault) => {
            eprintln!("simulator: {name}: {}", fault.message);
            fault.code
        }
    }
}

fn capability(device: i32) -> Result<(u32, u32)> {
    DEVICES
        .get(device as usize)
        .copied()
        .map_or_else(|| fault(code::INVALID_DEVICE, "no such device"), Ok)
}

/// # Safety
/// `buffer` must have room for `capacity` bytes, at least one.
unsafe fn write_text(buffer: *mut u8, capacity: usize, text: &str) {
    let len = text.len().min(capacity - 1);
    // SAFETY: the text and its zero fit.
    unsafe {
        buffer.copy_from(text.as_ptr(), len);
        *buffer.add(len) = 0;
    }
}

fn allocate(bytes: usize) -> Result<u64> {
    let address = lock().allocate(bytes)?;
    if CONTROLS.with_borrow(|controls| controls.skips_kernels) {
        lock().memory()?.fill(address, bytes, 0)?;
    }
    Ok(address)
}

fn event_launches(event: Handle) -> Result<u64> {
    match lock().get(event)? {
        Object::Event { launches } => Ok(*launches),
        _ => fault(code::INVALID_HANDLE, "not an event"),
    }
}

fn graph_work(graph: Handle) -> Result<Vec<Work>> {
    match lock().get(graph)? {
        Object::Graph(work) => Ok(work.clone()),
        _ => fault(code::INVALID_HANDLE, "not a graph"),
    }
}

functions! {
    fn cuInit(_flags: u32) {}
    fn cuDriverGetVersion(version: *mut i32) {
        *version = 13_000;
    }
    fn cuGetErrorName(error: u32, name: *mut *const u8) {
        let Some(known) = code::name(error) else { return fault(code::INVALID_VALUE, "an unknown code") };
        *name = known.as_ptr();
    }
    fn cuDeviceGetCount(count: *mut i32) {
        *count = DEVICES.len() as i32;
    }
    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        capability(ordinal)?;
        *device = ordinal;
    }
    fn cuDeviceGetName(name: *mut u8, len: i32, device: i32) {
        let (major, minor) = capability(device)?;
        write_text(name, len as usize, &format!("PTX simulator posing as sm_{major}{minor}"));
    }
    fn cuDeviceGetAttribute(value: *mut u32, attribute: i32, device: i32) {
        *value = match attribute {
            75 => capability(device)?.0,
            76 => capability(device)?.1,
            // Memory pools, which Turing goes without so that both ways of freeing are run.
            115 => (capability(device)?.0 >= 8).into(),
            _ => return fault(code::INVALID_VALUE, "an unknown attribute"),
        };
    }
    fn cuDeviceTotalMem_v2(bytes: *mut usize, _device: i32) {
        *bytes = MEMORY_BYTES;
    }

    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32) {
        capability(device)?;
        lock().references[device as usize] += 1;
        *context = device as usize + 1;
    }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        lock().release(device as usize)?;
    }
    fn cuCtxGetCurrent(context: *mut Handle) {
        *context = current_context();
    }
    fn cuCtxSetCurrent(context: Handle) {
        CONTEXTS.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        });
    }
    fn cuCtxPushCurrent_v2(context: Handle) {
        lock().device_of(context)?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(context));
    }
    fn cuCtxPopCurrent_v2(context: *mut Handle) {
        lock().current_device()?;
        *context = CONTEXTS.with_borrow_mut(Vec::pop).unwrap_or(0);
    }
    fn cuCtxGetDevice(device: *mut i32) {
        *device = lock().current_device()? as i32;
    }
    fn cuCtxSynchronize() {
        let device = lock().current_device()?;
        lock().permit(Hazard::DeviceWait(device))?;
    }

    fn cuModuleLoadDataEx(module: *mut Handle, image: *const c_char, count: u32, options: *const i32, values: *const usize) {
        let device = lock().current_device()?;
        lock().permit(Hazard::Allocation)?;
        let mut text = CStr::from_ptr(image).to_string_lossy().into_owned();
        let (edit, newest, skips) = CONTROLS.with_borrow(|controls| (controls.edit, controls.newest_ptx, controls.skips_kernels));
        if let Some([right, wrong]) = edit.or(PLANTED_FAULT.get().copied()) {
            text = text.replace(right, wrong);
        }
        if skips {
            text = parse::without_instructions(&text);
        }
        let kernels = parse::module(&text, DEVICES[device], newest.unwrap_or(NEWEST_PTX));
        // An injected failure skips this function, so it has a name of its own for testing the log.
        let injected = CONTROLS.with_borrow_mut(|controls| controls.failure.take_if(|(name, _)| *name == "jit"));
        let kernels = injected.map_or(kernels, |(_, code)| fault(code, "line 1: a test asked for this failure"));
        let option = |wanted| (0..count as usize).find(|&index| *options.add(index) == wanted).map(|index| *values.add(index));
        if let (Err(fault), Some(log), Some(capacity)) = (&kernels, option(5), option(6)) {
            write_text(std::ptr::with_exposed_provenance_mut(log), capacity, &fault.message);
        }
        *module = lock().create(Object::Module(kernels?.into_iter().map(Arc::new).collect()))?;
    }
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
        let (mut state, name) = (lock(), CStr::from_ptr(name).to_string_lossy());
        let Object::Module(kernels) = state.get(module)? else { return fault(code::INVALID_HANDLE, "not a module") };
        let Some(kernel) = kernels.iter().find(|kernel| kernel.name == name).cloned() else {
            return fault(code::NOT_FOUND, format!("no kernel is named {name}"));
        };
        *function = state.create(Object::Function { module, kernel, shared_limit: 48 << 10 })?;
    }
    fn cuFuncSetAttribute(function: Handle, attribute: i32, value: u32) {
        match (lock().get(function)?, attribute, value) {
            // The limit is that of the smallest device, sm_75.
            (Object::Function { shared_limit, .. }, 8, ..=0x1_0000) => *shared_limit = value,
            _ => return fault(code::INVALID_VALUE, "an unknown attribute, or too much shared memory"),
        }
    }
    fn cuModuleUnload(module: Handle) {
        lock().get(module)?;
        lock().destroy(module)?;
    }
    fn cuLaunchKernel(
        function: Handle, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *const *const u8, extra: *const c_void,
    ) {
        let kernel = match lock().get(function)? {
            Object::Function { kernel, shared_limit, .. } if shared_bytes <= *shared_limit => Arc::clone(kernel),
            _ => return fault(code::INVALID_VALUE, "not a function, or more shared memory than it may have"),
        };
        let in_limits = (1..=i32::MAX as u32).contains(&grid_x) && (1..=0xffff).contains(&grid_y) && (1..=kernel.max_threads.unwrap_or(1024)).contains(&block_x);
        if !in_limits || [grid_z, block_y, block_z] != [1; 3] || !extra.is_null() {
            return fault(code::INVALID_VALUE, "the launch is out of limits, or has too many dimensions");
        }
        if kernel.max_threads.is_none() && block_x > UNBOUNDED_MAX_THREADS {
            return fault(code::LAUNCH_OUT_OF_RESOURCES, format!("with no .maxntid, {} may lack the registers for {block_x} threads", kernel.name));
        }
        let sizes = kernel.parameters.iter().enumerate();
        let arguments = sizes.map(|(index, (_, size))| slice::from_raw_parts(*arguments.add(index), *size).to_vec()).collect();
        let shape = grid::Shape { blocks: [grid_x, grid_y], threads: block_x, shared_bytes };
        submit(stream, Work::Launch { kernel, shape, arguments })?;
    }

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize) {
        *address = allocate(bytes)?;
    }
    fn cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle) {
        lock().stream_device(stream)?;
        *address = allocate(bytes)?;
    }
    fn cuMemFreeAsync(address: u64, stream: Handle) {
        lock().stream_device(stream)?;
        lock().free(address)?;
    }
    fn cuMemFree_v2(address: u64) {
        lock().free(address)?;
    }
    fn cuMemsetD8_v2(address: u64, byte: u8, count: usize) {
        lock().memory_after(0)?.fill(address, count, byte)?;
    }
    fn cuMemsetD8Async(address: u64, byte: u8, count: usize, stream: Handle) {
        submit(stream, Work::Fill { address, len: count, byte })?;
    }
    fn cuMemsetD32Async(address: u64, word: u32, count: usize, stream: Handle) {
        if !address.is_multiple_of(4) {
            return fault(code::INVALID_VALUE, "words must be aligned");
        }
        submit(stream, Work::FillWords { address, count, word })?;
    }
    fn cuMemcpyHtoD_v2(to: u64, from: *const u8, bytes: usize) {
        lock().memory_after(0)?.write(to, slice::from_raw_parts(from, bytes))?;
    }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle) {
        lock().memory_after(stream)?.write(to, slice::from_raw_parts(from, bytes))?;
    }
    fn cuMemcpyDtoH_v2(to: *mut u8, from: u64, bytes: usize) {
        lock().memory_after(0)?.read(from, slice::from_raw_parts_mut(to, bytes))?;
    }
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle) {
        lock().memory_after(stream)?.read(from, slice::from_raw_parts_mut(to, bytes))?;
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Handle) {
        submit(stream, Work::Copy { to, from, len: bytes })?;
    }
    fn cuPointerGetAttributes(count: u32, attributes: *const i32, values: *const *mut c_void, address: u64) {
        // The driver succeeds on an unknown address, and leaves the range attributes alone.
        let found = lock().allocations.iter().find(|allocation| allocation.contains(address, 1)).cloned();
        for index in 0..count as usize {
            let value = *values.add(index);
            match (*attributes.add(index), &found) {
                (1, _) => *value.cast() = found.as_ref().map_or(0, |allocation| allocation.device + 1),
                (9, _) => *value.cast() = found.as_ref().map_or(-2, |allocation| allocation.device as i32),
                (11, Some(allocation)) => *value.cast() = allocation.start,
                (12, Some(allocation)) => *value.cast() = allocation.len,
                (11 | 12, None) => {}
                _ => return fault(code::INVALID_VALUE, "an unknown attribute"),
            }
        }
    }

    fn cuStreamCreateWithPriority(stream: *mut Handle, flags: u32, _priority: i32) {
        *stream = lock().create_stream(current_context(), flags)?;
    }
    fn cuStreamCreate(stream: *mut Handle, flags: u32) {
        *stream = lock().create_stream(current_context(), flags)?;
    }
    fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: u32) {
        event_launches(event)?;
        lock().stream_device(stream)?;
    }
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle) {
        *context = lock().stream_context(stream)?;
    }
    fn cuStreamGetGreenCtx(stream: Handle, green: *mut Handle) {
        let context = lock().stream_context(stream)?;
        *green = if lock().is_green(context) { context } else { 0 };
    }
    fn cuStreamSynchronize(stream: Handle) {
        let device = lock().stream_device(stream)?;
        lock().permit(if stream == 0 { Hazard::DefaultStream(device) } else { Hazard::StreamWait(stream) })?;
    }
    fn cuStreamIsCapturing(stream: Handle, status: *mut u32) {
        *status = lock().capture_status(stream)?;
    }
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) {
        lock().begin_capture(stream, mode as usize)?;
    }
    fn cuStreamEndCapture(stream: Handle, graph: *mut Handle) {
        let work = lock().end_capture(stream)?;
        *graph = lock().create(Object::Graph(work))?;
    }
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, _flags: u64) {
        let work = graph_work(graph)?;
        *executable = lock().create(Object::Graph(work))?;
    }
    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        graph_work(executable)?.into_iter().try_for_each(|work| submit(stream, work))?;
    }
    fn cuGraphExecDestroy(executable: Handle) {
        lock().destroy(executable)?;
    }
    fn cuGraphDestroy(graph: Handle) {
        lock().destroy(graph)?;
    }
    fn cuStreamDestroy_v2(stream: Handle) {
        lock().destroy(stream)?;
    }
    fn cuEventCreate(event: *mut Handle, _flags: u32) {
        *event = lock().create(Object::Event { launches: 0 })?;
    }
    fn cuEventRecord(event: Handle, stream: Handle) {
        event_launches(event)?;
        // A captured event has no time, and time is all that these are for.
        lock().memory_after(stream)?;
        *lock().get(event)? = Object::Event { launches: LAUNCHES.get() };
    }
    fn cuCtxRecordEvent(context: Handle, event: Handle) {
        event_launches(event)?;
        let device = lock().device_of(context)?;
        lock().permit(Hazard::DeviceWait(device))?;
    }
    fn cuEventSynchronize(event: Handle) {
        event_launches(event)?;
    }
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle) {
        *milliseconds = (event_launches(end)? - event_launches(start)?) as f32;
    }
    fn cuEventDestroy_v2(event: Handle) {
        lock().destroy(event)?;
    }
}
