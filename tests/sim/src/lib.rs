//! A strict PTX interpreter behind a mock CUDA driver, so that tests with no GPU run the real host
//! code on the shipped PTX. It shares no code with the kernels, and is never used for a timing.
//!
//! It knows only the instructions that mxcast emits, and refuses a module with any other. A launch
//! fails on an access that is out of bounds or misaligned, on a read of unwritten memory, on a data race, and
//! on a shuffle or barrier that a named lane does not reach. Where the PTX ISA leaves a NaN's bits open, they are
//! scrambled; registers start as junk.

mod alu;
mod banks;
mod collective;
mod double;
mod driver;
mod float;
mod grid;
mod memory;
mod parse;
mod races;
mod registers;
mod state;
mod stream;
#[cfg(test)]
mod tests;
mod variables;
mod warp;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

/// The simulated devices' compute capabilities, by ordinal.
pub const DEVICES: [(u32, u32); 11] =
    [(9, 0), (7, 5), (8, 9), (12, 0), (7, 0), (10, 3), (11, 0), (8, 0), (10, 1), (10, 0), (12, 1)];

/// The last version of PTX that CUDA 13.0 knows.
const NEWEST_PTX: (u32, u32) = (9, 0);

/// Each device's memory. It is only backed where it is written.
pub const MEMORY_BYTES: usize = 80 << 30;

/// Makes the simulator this process's CUDA driver, for good.
pub fn install() {
    // SAFETY: `driver` declares each function with the driver's signature, and answers a handle or
    // an address that it did not make with an error.
    unsafe { mxcast_driver::replace(driver::resolve) };
}

/// What a test has asked of the calls on its own thread.
#[derive(Default)]
struct Controls {
    failure: Option<(&'static str, u32)>,
    last_blocks: Option<u32>,
    skips_kernels: bool,
    edit: Option<[&'static str; 2]>,
    newest_ptx: Option<(u32, u32)>,
    record: Option<Record>,
}

/// What some work did on one thread.
#[derive(Debug, Default)]
pub struct Record {
    /// The driver functions that it called, in order.
    pub calls: Vec<&'static str>,
    /// The stream of each launch, copy and fill.
    pub streams: Vec<usize>,
    /// The bytes that its kernels loaded from global memory.
    pub bytes_loaded: usize,
    /// Its launches, in order.
    pub launches: Vec<Launch>,
}

/// One run of a kernel.
#[derive(Debug, Default)]
pub struct Launch {
    /// The entry point's name.
    pub kernel: String,
    /// The text of its module, as the driver was given it.
    pub module: Arc<str>,
    /// For each warp, the 32-byte sectors of global memory that it touched: the address of each, and
    /// how many of its bytes were used.
    pub sectors: Vec<Vec<(u64, u32)>>,
    /// The sectors of which some warp touched a byte more than once.
    pub loaded_again: BTreeSet<u64>,
    /// For each warp, each 128-byte line that it loaded, and how many of its loads before that it had prefetched
    /// the line, if it had.
    pub leads: Vec<(u64, Option<usize>)>,
    /// The turns that its accesses to shared memory took beyond the least.
    pub bank_conflicts: usize,
}

fn note(add: impl FnOnce(&mut Record)) {
    CONTROLS.with_borrow_mut(|controls| controls.record.as_mut().map(add));
}

thread_local! {
    static CONTROLS: RefCell<Controls> = RefCell::default();
}

/// Makes this thread's next call of a driver function return `code`, and do nothing. The
/// name `jit` fails the next load of a module, with a log.
pub fn fail_next(function: &'static str, code: u32) {
    CONTROLS.with_borrow_mut(|controls| controls.failure = Some((function, code)));
}

/// Makes this thread's launches run only their last thread blocks.
pub fn run_only_last_blocks(blocks: u32) {
    CONTROLS.with_borrow_mut(|controls| controls.last_blocks = Some(blocks));
}

/// Makes this thread neither read nor run the instructions of kernels, for a test of which are launched.
/// Its new memory then holds zeros, since no kernel will write it.
pub fn skip_kernels() {
    run_only_last_blocks(0);
    CONTROLS.with_borrow_mut(|controls| controls.skips_kernels = true);
}

static PLANTED_FAULT: OnceLock<[&str; 2]> = OnceLock::new();

/// [`with_planted_fault`] for every thread, from now on. Only the first call counts.
pub fn plant_fault(right: &'static str, wrong: &'static str) {
    _ = PLANTED_FAULT.set([right, wrong]);
}

/// Does some work, in which each module that this thread loads has `wrong` in the place of `right`.
pub fn with_planted_fault<T>(
    right: &'static str,
    wrong: &'static str,
    work: impl FnOnce() -> T,
) -> T {
    CONTROLS.with_borrow_mut(|controls| controls.edit = Some([right, wrong]));
    let result = work();
    CONTROLS.with_borrow_mut(|controls| controls.edit = None);
    result
}

/// [`with_newest_ptx`] from now on, for a test that loads the simulator as a library.
#[unsafe(no_mangle)]
pub extern "C" fn mxcast_sim_set_newest_ptx(major: u32, minor: u32) {
    CONTROLS.with_borrow_mut(|controls| controls.newest_ptx = Some((major, minor)));
}

/// Does some work, in which this thread's driver knows no later version of PTX.
pub fn with_newest_ptx<T>(version: (u32, u32), work: impl FnOnce() -> T) -> T {
    CONTROLS.with_borrow_mut(|controls| controls.newest_ptx = Some(version));
    let result = work();
    CONTROLS.with_borrow_mut(|controls| controls.newest_ptx = None);
    result
}

/// A stream of a new context on the current device. It lasts as long as the primary context.
pub fn stream_of_new_context(is_green: bool) -> usize {
    let mut state = state::lock();
    let context = state.create(state::Object::Context { is_green });
    context.and_then(|context| state.create_stream(context, 1)).expect("a context is current")
}

/// Records what `work` does on this thread.
pub fn record(work: impl FnOnce()) -> Record {
    CONTROLS.with_borrow_mut(|controls| controls.record = Some(Record::default()));
    work();
    CONTROLS.with_borrow_mut(|controls| controls.record.take()).unwrap_or_default()
}

/// How many context references, allocations, modules, streams and events a device holds.
pub fn live_objects(ordinal: usize) -> usize {
    state::lock().live_objects(ordinal)
}

/// A failed call or launch: the driver's code for it, and an explanation.
#[derive(Debug)]
struct Fault {
    code: u32,
    message: String,
}

type Result<T> = std::result::Result<T, Fault>;

fn fault<T>(code: u32, message: impl Into<String>) -> Result<T> {
    Err(Fault { code, message: message.into() })
}

macro_rules! codes {
    ($($name:ident = $code:literal,)+) => {
        mod code {
            $(pub const $name: u32 = $code;)+

            /// The name ends in a zero.
            pub fn name(code: u32) -> Option<&'static str> {
                match code {
                    $($name => Some(concat!("CUDA_ERROR_", stringify!($name), "\0")),)+
                    _ => None,
                }
            }
        }
    };
}

codes! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_IMPLICIT = 906,
    STREAM_CAPTURE_WRONG_THREAD = 908,
}
