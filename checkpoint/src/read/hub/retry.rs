//! Trying again after a failure that may pass.

use std::thread;
use std::time::Duration;

use anyhow::{Error, Result};

use crate::observer::warning;
use crate::read::Opener;

/// The waits between the attempts are this, doubled each time: 0.5, 1, 2, 4 and 8 s.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const MOST_RETRIES: u32 = 5;
/// A server that asks for more patience than this is not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// A shorter wait passes without a word.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(4);

pub struct Failure {
    pub error: Error,
    pub retry: Retry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    Never,
    Soon,
    /// The server said when.
    After(Duration),
    /// The attempt took its whole time limit, so it counts as two.
    AfterStall,
    /// The attempt got further than any before it, so the count starts again.
    AfterProgress,
}

impl Failure {
    pub fn new(retry: Retry, error: impl Into<Error>) -> Self {
        Self { error: error.into(), retry }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(Retry::Never, error)
    }
}

pub fn retrying<T>(opener: &Opener, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let mut retries = 0;
    loop {
        opener.canceller.check()?;
        let Failure { error, retry } = match attempt() {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        let (wait, cost) = match retry {
            Retry::Never => return Err(error),
            Retry::AfterProgress => {
                retries = 0;
                continue;
            }
            Retry::After(wait) if wait > LONGEST_WAIT => {
                return Err(error.context(format!("try again in {} s", wait.as_secs())));
            }
            Retry::After(wait) => (wait, 1),
            Retry::Soon => (FIRST_WAIT * (1 << retries), 1),
            Retry::AfterStall => (FIRST_WAIT, 2),
        };
        retries += cost;
        if retries > MOST_RETRIES {
            return Err(error);
        }
        if wait >= NOTICEABLE_WAIT {
            warning!(opener.observer, Waiting, "{error:#}; trying again in {} s", wait.as_secs());
        }
        thread::sleep(wait);
    }
}
