//! What can go wrong.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its text names the file, the tensor and the cause; programs go by its [`kind`](Self::kind).
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The system could not read or write a file.
    Io(io::ErrorKind),
    /// A file breaks its format's rules or limits, or a model's files do not fit together.
    Malformed,
    /// A file ends early.
    Truncated,
    /// The input is in another format, or in a later version of mxcast's.
    OtherFormat,
    /// The input is quantized in a way that mxcast does not know.
    UnknownConvention,
    /// An input changed while it was being read.
    InputChanged,
    /// A run was killed while it replaced this folder's files, so some are old and some new.
    Unfinished,
    /// A file that a model needs is a link that leads out of its folder and its cache.
    LinkOutside,
    /// The checkpoint has no tensor of that name.
    NoSuchTensor,
    /// The request does not fit the tensor or the checkpoint.
    InvalidRequest,
    /// The calibration file has the statistics of another model.
    OtherModel,
    /// An engine that the model is meant for would run it wrongly, or not at all.
    EngineUnserved,
    /// The input is quantized already, and the options do not ask to requantize it.
    AlreadyQuantized,
    /// No tensor would change.
    NothingToConvert,
    /// A tensor to be quantized holds NaN or Inf.
    NonFinite,
    /// A value is too large for the type that it is decoded to.
    Overflow,
    /// A part of a quantized tensor would get the name of another tensor.
    NameTaken,
    /// The output exists, and the options do not ask to replace it.
    OutputExists,
    /// The output may not be replaced: it is an input, or would be left with weights of two models.
    OutputRefused,
    /// The conversion itself failed, as it does on a GPU that is out of memory.
    Conversion,
    /// A [`Canceller`](crate::Canceller) stopped the work.
    Cancelled,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io(error.kind()), error)
    }
}

impl From<mxcast::Error> for Error {
    fn from(error: mxcast::Error) -> Self {
        let is_shape = matches!(error, mxcast::Error::ShapeOverflow { .. });
        Self::new(if is_shape { ErrorKind::Malformed } else { ErrorKind::Conversion }, error)
    }
}

/// Says where an error arose, in front of what it says.
pub(crate) trait Context<T>: Sized {
    fn context<Place: Display>(self, place: impl FnOnce() -> Place) -> Result<T>;

    fn reading(self, path: &Path) -> Result<T> {
        self.context(|| format!("cannot read {}", path.display()))
    }

    fn creating(self, path: &Path) -> Result<T> {
        self.context(|| format!("cannot create {}", path.display()))
    }

    fn writing(self, path: &Path) -> Result<T> {
        self.context(|| format!("cannot write {}", path.display()))
    }

    fn in_tensor(self, name: &str) -> Result<T> {
        self.context(|| format!("tensor {name}"))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<Place: Display>(self, place: impl FnOnce() -> Place) -> Result<T> {
        self.map_err(|error| {
            let Error { kind, message } = error.into();
            Error { kind, message: format!("{}: {message}", place()) }
        })
    }
}

/// An error of a kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error::error!($($error)+))
    };
}

macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            $crate::error::bail!($($error)+);
        }
    }};
}

pub(crate) use {bail, ensure, error};
