//! One module for each command.

pub mod bench;
pub mod cast;
pub mod compare;
pub mod dequantize;
pub mod formats;
pub mod inspect;
pub mod quantize;
mod rewrite;
pub mod scalar;
pub mod verify;
