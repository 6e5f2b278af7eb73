//! Long work, watched from Python's thread: its progress, its warnings, and Ctrl-C.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, panic, thread};

use mxcast_checkpoint::{Canceller, Observer, Warning};
use mxcast_cli::Terminal;
use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;

use crate::error::Result;
use crate::helpers;

const POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Watch {
    pub canceller: Canceller,
    /// Called with what a pass does, and its bytes that are done and in all. With none, a terminal gets a bar.
    progress: Option<Arc<Py<PyAny>>>,
    news: Arc<Mutex<News>>,
}

/// What Python has yet to hear.
#[derive(Default)]
struct News {
    warnings: Vec<String>,
    /// The latest of each pass.
    progress: Vec<(&'static str, u64, u64)>,
}

struct Pass {
    action: &'static str,
    bar: Option<Terminal>,
    done: AtomicU64,
    total: AtomicU64,
    news: Arc<Mutex<News>>,
}

fn lock(news: &Mutex<News>) -> MutexGuard<'_, News> {
    news.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watch {
    pub fn new(progress: Option<Py<PyAny>>) -> Self {
        Self {
            canceller: Canceller::default(),
            progress: progress.map(Arc::new),
            news: Arc::default(),
        }
    }

    pub fn observer(&self, action: &'static str) -> Arc<dyn Observer + Send> {
        let bar =
            (self.progress.is_none() && io::stderr().is_terminal()).then(|| Terminal::new(action));
        let (done, total) = Default::default();
        Arc::new(Pass { action, bar, done, total, news: self.news.clone() })
    }

    /// Runs the work on a thread of its own. An exception here, such as `KeyboardInterrupt`, cancels it. That
    /// removes what it has written, so there is no need to wait for a thread that a server may be holding up.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (finish, mut finished) = mpsc::channel::<()>();
        let worker = thread::Builder::new().spawn(move || {
            let _closes_on_exit = finish;
            work()
        });
        let worker = worker.map_err(PyErr::from)?;
        loop {
            let waiting = &mut finished;
            let is_done =
                py.detach(move || waiting.recv_timeout(POLL)) != Err(RecvTimeoutError::Timeout);
            if let Err(error) = py.check_signals().and_then(|()| self.give_news(py)) {
                py.detach(|| self.canceller.cancel());
                return Err(error.into());
            } else if is_done {
                return Ok(worker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)));
            }
        }
    }

    pub fn give_news(&self, py: Python<'_>) -> PyResult<()> {
        let News { warnings, progress } = mem::take(&mut *lock(&self.news));
        for warning in warnings {
            // The level names the line that called the public function.
            helpers::WARN.get(py)?.call1((warning, py.get_type::<PyUserWarning>(), 2))?;
        }
        let Some(tell) = &self.progress else { return Ok(()) };
        progress.into_iter().try_for_each(|pass| tell.call1(py, pass).map(drop))
    }
}

impl Pass {
    fn tell(&self, news: &mut News) {
        let [done, total] = [&self.done, &self.total].map(|bytes| bytes.load(Ordering::Relaxed));
        news.progress.pop_if(|(action, ..)| *action == self.action);
        news.progress.push((self.action, done, total));
    }
}

impl Observer for Pass {
    fn warn(&self, warning: Warning) {
        lock(&self.news).warnings.push(warning.to_string());
    }

    fn start(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.start(bytes));
        self.total.store(bytes, Ordering::Relaxed);
        self.done.store(0, Ordering::Relaxed);
        self.tell(&mut lock(&self.news));
    }

    fn advance(&self, bytes: u64) {
        self.bar.iter().for_each(|bar| bar.advance(bytes));
        self.done.fetch_add(bytes, Ordering::Relaxed);
        self.tell(&mut lock(&self.news));
    }

    fn fetched(&self, model: &str, done: u64, total: u64) {
        self.bar.iter().for_each(|bar| bar.fetched(model, done, total));
        self.total.store(total, Ordering::Relaxed);
        self.done.store(done, Ordering::Relaxed);
        self.tell(&mut lock(&self.news));
    }
}
