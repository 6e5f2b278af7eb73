//! Who hears of a command's progress and warnings, and what stops it: a terminal, or a program that runs a
//! conversion in its own process.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mxcast_checkpoint::internal::{Need, Opener};
use mxcast_checkpoint::{Canceller, Checkpoint, Observer, Tensor, Warning, WarningKind};

use crate::progress::Terminal;

/// Makes the observer of one pass, given what the pass does, such as "converting".
pub type Observe = dyn Fn(&'static str) -> Arc<dyn Observer + Send> + Send + Sync;

/// What a command reports to.
pub struct Session {
    /// Makes each pass's observer.
    pub observe: Box<Observe>,
    /// Stops the command, and removes what it has half written.
    pub canceller: Canceller,
}

impl Session {
    /// Standard error, and signals.
    pub(crate) fn terminal() -> Self {
        let observe = Box::new(|action| Arc::new(Terminal::new(action)) as _);
        Self { observe, canceller: crate::output::canceller().clone() }
    }

    /// Reads the headers of a file, a folder or a model on the Hub. The rest is fetched once it is needed.
    pub(crate) fn open(&self, name: &Path, need: Need) -> Result<Checkpoint> {
        let opener =
            Opener { observer: (self.observe)("fetching"), canceller: self.canceller.clone() };
        Ok(opener.open(name, need)?)
    }

    pub(crate) fn warn(&self, kind: WarningKind, message: impl Display) {
        (self.observe)("").warn(Warning::new(kind, message));
    }

    /// Names GGUF's quantized types among these tensors, and says what becomes of them.
    pub(crate) fn warn_of_undecodable<'a>(
        &self,
        tensors: impl Iterator<Item = Tensor<'a>>,
        consequence: &str,
    ) {
        let types = tensors
            .map(|tensor| tensor.dtype())
            .filter(|&dtype| dtype.is_ggml_block() && dtype != mxcast_checkpoint::Dtype::Q8_0);
        let types = Vec::from_iter(types.map(|dtype| dtype.to_string()).collect::<BTreeSet<_>>())
            .join(", ");
        if !types.is_empty() {
            let message =
                format_args!("mxcast cannot decode {types}, so such tensors {consequence}");
            self.warn(WarningKind::Undecodable, message);
        }
    }
}
