//! The `mxcast` command. This is a library only so that its tests can turn `cuda` on by depending
//! on it; it has no public API.

#[cfg(target_endian = "big")]
compile_error!("mxcast reads and writes little-endian values in place");

mod checkpoint;
mod commands;
mod dtype;
mod engine;
mod output;
mod report;
mod selection;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
#[cfg(feature = "cuda")]
use mxcast_driver as _;

/// Converts tensors to and from narrow formats, with the same bits on every device.
#[derive(Parser)]
#[command(name = "mxcast", version)]
enum Command {
    /// Quantize the matrices of a safetensors file
    Quantize(commands::quantize::Args),
    /// Decode a file that `quantize` wrote
    Dequantize(commands::dequantize::Args),
    /// Measure the error between two safetensors files, either of them quantized
    Compare(commands::compare::Args),
    /// Time each operation on this machine, beside a plain copy
    Bench(commands::bench::Args),
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Quantize(args) => commands::quantize::run(&args),
        Command::Dequantize(args) => commands::dequantize::run(&args),
        Command::Compare(args) => commands::compare::run(&args),
        Command::Bench(args) => commands::bench::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has all that it wants.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
