//! Removes an unfinished file when a signal ends the program.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

static UNFINISHED: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

extern "C" fn remove_and_end(signal: c_int) {
    // SAFETY: all three calls are safe in a handler, and the path was set first and is never freed.
    unsafe {
        libc::unlink(UNFINISHED.load(Ordering::Acquire));
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

pub fn remove_on_signal(path: &Path) {
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return };
    UNFINISHED.store(path.into_raw(), Ordering::Release);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler has the right signature. A signal that was ignored, as under `nohup`,
        // is ignored again at once.
        unsafe {
            if libc::signal(signal, remove_and_end as *const () as libc::sighandler_t)
                == libc::SIG_IGN
            {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}
