//! One module for each command.

pub mod bench;
pub mod compare;
pub mod dequantize;
pub mod quantize;
mod rewrite;
