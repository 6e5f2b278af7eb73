//! A few open files that stand for any number, since a process may hold only so many.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Result;

/// Threads go through the files together and in order, so they need few at a time.
const MOST_OPEN: usize = 16;

#[derive(Default)]
pub struct OpenFiles {
    newest_first: Mutex<VecDeque<(PathBuf, Arc<File>)>>,
}

impl OpenFiles {
    /// The file at this path, from `open` unless it is open already.
    pub fn get(&self, path: &Path, open: impl FnOnce() -> Result<File>) -> Result<Arc<File>> {
        let mut files = self.newest_first.lock().unwrap_or_else(PoisonError::into_inner);
        let found = files.iter().find(|(other, _)| other.as_os_str() == path.as_os_str());
        if let Some((_, file)) = found {
            return Ok(file.clone());
        }
        files.truncate(MOST_OPEN - 1);
        let file = Arc::new(open()?);
        files.push_front((path.to_owned(), file.clone()));
        Ok(file)
    }
}
