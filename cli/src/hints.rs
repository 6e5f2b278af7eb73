//! The library's errors name no flags. This adds the one that gets past each.

use anyhow::{Error, anyhow};
use mxcast_checkpoint::ErrorKind;

pub fn kind(error: &Error) -> Option<ErrorKind> {
    error.downcast_ref().map(mxcast_checkpoint::Error::kind)
}

pub fn explain(error: Error) -> Error {
    let hint = match kind(&error) {
        Some(ErrorKind::OutputExists) if error.to_string().ends_with("not empty") => {
            "pass --force to write into it"
        }
        Some(ErrorKind::OutputExists) => "pass --force to overwrite it",
        Some(ErrorKind::NonFinite) => {
            "leave it out with --exclude, or go on with --allow-non-finite"
        }
        Some(ErrorKind::Overflow) if !error.to_string().ends_with("f32") => "pass --dtype f32",
        Some(ErrorKind::NameTaken) => "--exclude the one that is to be quantized",
        _ => return error,
    };
    anyhow!("{error:#}; {hint}")
}
