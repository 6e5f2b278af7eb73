//! The hidden folder in which an output is made. An error or a signal removes it; after a kill, the
//! next run for the same output does.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use signal_hook::iterator::Signals;

static UNFINISHED: Mutex<Option<PathBuf>> = Mutex::new(None);

/// A signal waits while this is held.
fn unfinished() -> MutexGuard<'static, Option<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Staging {
    path: PathBuf,
    /// Locked for as long as this process lives, which tells other runs that it does.
    _folder: File,
}

impl Staging {
    /// The staging folder's name for an output's. A hash keeps it short.
    pub fn name(output: &OsStr) -> String {
        let mut hasher = DefaultHasher::new();
        output.hash(&mut hasher);
        format!(".mxcast-{:016x}.partial", hasher.finish())
    }

    pub fn create(path: PathBuf) -> io::Result<Self> {
        static WATCH: Once = Once::new();
        WATCH.call_once(remove_on_signal);
        let mut unfinished = unfinished();
        remove_abandoned(&path)?;
        fs::create_dir(&path)?;
        let folder = lock(&path)?;
        *unfinished = Some(path.clone());
        Ok(Self { path, _folder: folder })
    }

    /// Changes the folder's entries, with no signal handled midway.
    pub fn change<T>(&self, change: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let _held = unfinished();
        change(&self.path)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let mut unfinished = unfinished();
        let _ = fs::remove_dir_all(&self.path);
        *unfinished = None;
    }
}

/// Removes a staging folder that a killed run has left, and fails if its run is alive.
pub fn remove_abandoned(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|status| status.is_dir()) {
        let _abandoned = lock(path)?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another mxcast is writing it")),
        // Some network file systems have no locks.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(folder),
    }
}

fn remove_on_signal() {
    // SAFETY: ignoring a signal installs no code. Writes past a size limit now fail like any other.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    let ending = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
    let Ok(mut signals) = Signals::new(ending.into_iter().filter(|&signal| !is_ignored(signal)))
    else {
        return;
    };
    std::thread::spawn(move || {
        for signal in &mut signals {
            let unfinished = unfinished();
            let _ = unfinished.as_ref().map(fs::remove_dir_all);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
}

/// As SIGHUP is under `nohup`.
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and without a new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
