//! What the command adds to writing a file: `--force`, and tidying up on a signal.

use std::sync::OnceLock;

use mxcast_checkpoint::{Canceller, Existing};
use signal_hook::iterator::Signals;

#[derive(clap::Args)]
pub struct Force {
    /// Replace the output if it exists; in a folder, only the files that mxcast writes
    #[arg(long)]
    force: bool,
}

impl Force {
    pub fn existing(&self) -> Existing {
        if self.force { Existing::Replace } else { Existing::Refuse }
    }
}

static CANCELLER: OnceLock<Canceller> = OnceLock::new();

/// The canceller of every output. A signal that ends the program cancels it first.
pub fn canceller() -> &'static Canceller {
    CANCELLER.get_or_init(|| {
        // SAFETY: ignoring a signal installs no code. Writes past a size limit now fail like any other.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let ending = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
        let canceller = Canceller::default();
        if let Ok(mut signals) =
            Signals::new(ending.into_iter().filter(|&signal| !is_ignored(signal)))
        {
            let canceller = canceller.clone();
            std::thread::spawn(move || {
                for signal in &mut signals {
                    canceller.cancel();
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
            });
        }
        canceller
    })
}

/// Lets a signal that has cancelled the work end the program, so that the shell sees the cause.
pub fn wait_if_signalled() {
    while CANCELLER.get().is_some_and(Canceller::is_cancelled) {
        std::thread::park();
    }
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
