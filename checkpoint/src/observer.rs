//! How a caller hears of progress and warnings.

use std::fmt::{self, Display};

/// Hears what the work finds on its way, possibly from several threads at once. `()` ignores it all.
pub trait Observer: Sync {
    /// Something that does not stop the work, but that a user should know.
    fn warn(&self, warning: Warning) {
        let _ = warning;
    }

    /// A pass over this many bytes of input starts.
    fn start(&self, bytes: u64) {
        let _ = bytes;
    }

    /// This many more of them are done.
    fn advance(&self, bytes: u64) {
        let _ = bytes;
    }

    /// Reports how many of the bytes that a model needs have come from the Hub. This is not public API.
    #[doc(hidden)]
    fn fetched(&self, model: &str, done: u64, total: u64) {
        let _ = (model, done, total);
    }
}

impl Observer for () {}

/// A sentence for a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    kind: WarningKind,
    message: String,
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WarningKind {
    /// The input can be read in two ways, and the likelier was taken.
    Ambiguous,
    /// An engine will refuse the output.
    EngineRefuses,
    /// An engine will quantize activations, though the config does not ask it to.
    EngineQuantizesActivations,
    /// The model's type is not among those whose layers mxcast has been checked against.
    UnknownArchitecture,
    /// Tensors get another scheme than was asked for, which cannot hold their values.
    OtherScheme,
    /// Much of the model stays as it is.
    MuchKept,
    /// Blocks that hold NaN or Inf were quantized, as the options allowed.
    NonFinite,
    /// Files stay in the output, or go there, that do not fit the new weights.
    OtherFiles,
    /// Some weights are quantized without statistics, though there is a calibration file.
    Uncalibrated,
    /// A download waits for the server, or for another process.
    Waiting,
    /// The Hub's cache is used in the Hub's place, or is damaged or lacks files.
    Cache,
    /// A GPU runs slower kernels than it should.
    SlowerKernels,
    /// Tensors are of a type that mxcast cannot decode, and are passed over.
    Undecodable,
}

impl Warning {
    #[doc(hidden)]
    pub fn new(kind: WarningKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What it is about.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }
}

impl Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Gives an observer a warning of a kind, with a formatted message.
macro_rules! warning {
    ($observer:expr, $kind:ident, $($message:tt)+) => {
        $observer.warn($crate::Warning::new($crate::WarningKind::$kind, format_args!($($message)+)))
    };
}

pub(crate) use warning;
