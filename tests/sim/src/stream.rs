//! Work on streams. It is done at once, unless the stream is capturing: it then goes to a graph.

use std::cell::Cell;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use crate::memory::Memory;
use crate::parse::Kernel;
use crate::state::{Handle, Object, State, lock};
use crate::{Result, code, fault, grid};

thread_local! {
    /// The simulator has no clock: an event counts a millisecond for each launch or copy before it.
    pub static LAUNCHES: Cell<u64> = const { Cell::new(0) };
}

/// What a graph can hold. Addresses are looked up when it is done, so a replay finds freed memory.
#[derive(Clone)]
pub enum Work {
    Launch { kernel: Arc<Kernel>, shape: grid::Shape, arguments: Vec<Vec<u8>> },
    Fill { address: u64, len: usize, byte: u8 },
    FillWords { address: u64, count: usize, word: u32 },
    Copy { to: u64, from: u64, len: usize },
}

impl Work {
    fn run(&self, memory: &Memory) -> Result<()> {
        match *self {
            Self::Launch { ref kernel, shape, ref arguments } => {
                grid::launch(kernel, shape, arguments, memory)?
            }
            Self::Fill { address, len, byte } => return memory.fill(address, len, byte),
            Self::FillWords { address, count, word } => {
                return memory.write(address, &word.to_le_bytes().repeat(count));
            }
            Self::Copy { to, from, len } => {
                let mut copy = vec![0; len];
                memory.read(from, &mut copy)?;
                memory.write(to, &copy)?;
            }
        }
        LAUNCHES.set(LAUNCHES.get() + 1);
        Ok(())
    }
}

pub fn submit(stream: Handle, work: Work) -> Result<()> {
    let mut state = lock();
    let memory = state.memory_on(stream)?;
    match state.capture_of(stream) {
        Some(Capture { work: Some(graph), .. }) => graph.push(work),
        Some(_) => return fault(code::STREAM_CAPTURE_INVALIDATED, "the capture has failed"),
        None => {
            drop(state);
            work.run(&memory)?;
        }
    }
    Ok(())
}

/// Whose calls a capture restricts: `CUstreamCaptureMode`.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    EveryThread,
    OwnThread,
    Relaxed,
}

pub struct Capture {
    mode: Mode,
    thread: ThreadId,
    /// `None` once a forbidden call has spoiled it.
    work: Option<Vec<Work>>,
}

/// A call that a capture can forbid.
#[derive(Clone, Copy)]
pub enum Hazard {
    /// Allocating, freeing or loading a module, which the driver's manual calls potentially unsafe.
    Allocation,
    /// Waiting for all the streams of a device, or recording their work in an event.
    DeviceWait(usize),
    /// Waiting for one stream, or copying to or from pageable host memory on it.
    StreamWait(Handle),
    /// Using a device's default stream, which waits for its blocking streams.
    DefaultStream(usize),
}

impl State {
    fn capture_of(&mut self, stream: Handle) -> Option<&mut Capture> {
        match self.objects.get_mut(&stream) {
            Some((_, Object::Stream(stream))) => stream.capture.as_mut(),
            _ => None,
        }
    }

    /// A stream's `CUstreamCaptureStatus`.
    pub fn capture_status(&mut self, stream: Handle) -> Result<u32> {
        self.stream_device(stream)?;
        Ok(self.capture_of(stream).map_or(0, |capture| if capture.work.is_some() { 1 } else { 2 }))
    }

    pub fn begin_capture(&mut self, stream: Handle, mode: usize) -> Result<()> {
        let Some(&mode) = [Mode::EveryThread, Mode::OwnThread, Mode::Relaxed].get(mode) else {
            return fault(code::INVALID_VALUE, "an unknown mode");
        };
        if stream == 0 {
            return fault(code::STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot capture");
        }
        let capture = &mut self.stream(stream)?.capture;
        if capture.is_some() {
            return fault(code::ILLEGAL_STATE, "the stream is capturing already");
        }
        *capture = Some(Capture { mode, thread: thread::current().id(), work: Some(Vec::new()) });
        self.capturing.insert(stream);
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Vec<Work>> {
        let Some(Capture { mode, thread, work }) = self.stream(stream)?.capture.take() else {
            return fault(code::ILLEGAL_STATE, "the stream is not capturing");
        };
        self.capturing.remove(&stream);
        if mode != Mode::Relaxed && thread != thread::current().id() {
            return fault(code::STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        }
        work.map_or_else(|| fault(code::STREAM_CAPTURE_INVALIDATED, "the capture has failed"), Ok)
    }

    /// Fails if any capture forbids the call, and spoils each one that does.
    pub fn permit(&mut self, hazard: Hazard) -> Result<()> {
        let mut is_forbidden = false;
        for &handle in &self.capturing {
            let Some((owner, Object::Stream(stream))) = self.objects.get_mut(&handle) else {
                continue;
            };
            let Some(capture) = &mut stream.capture else { continue };
            let forbids = match (hazard, capture.mode) {
                (Hazard::Allocation, Mode::OwnThread) => capture.thread == thread::current().id(),
                (Hazard::Allocation, mode) => mode == Mode::EveryThread,
                (Hazard::DeviceWait(device), _) => device == *owner,
                (Hazard::StreamWait(waited), _) => waited == handle,
                (Hazard::DefaultStream(device), _) => device == *owner && stream.is_blocking,
            };
            if forbids {
                (capture.work, is_forbidden) = (None, true);
            }
        }
        match (is_forbidden, hazard) {
            (false, _) => Ok(()),
            (_, Hazard::DefaultStream(_)) => {
                fault(code::STREAM_CAPTURE_IMPLICIT, "the default stream would wait for a capture")
            }
            _ => fault(code::STREAM_CAPTURE_UNSUPPORTED, "a capture forbids this call"),
        }
    }
}
