//! The `mxcast` command. This is a library only so that its tests can turn `cuda` on by depending
//! on it, and the Python package can run it; it has no public API.

#[cfg(target_endian = "big")]
compile_error!("mxcast reads and writes little-endian values in place");
#[cfg(not(unix))]
compile_error!("the mxcast command needs a Unix system; on Windows, use WSL");

mod codec_options;
mod commands;
mod device;
mod hints;
mod names;
mod output;
mod patterns;
mod progress;
mod report;
mod selection;
mod session;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

#[doc(hidden)]
pub use self::{progress::Terminal, session::Session};

/// Converts tensors to and from narrow formats, with the same bits on every device.
#[derive(Parser)]
#[command(name = "mxcast", version)]
enum Command {
    /// Quantize a model, a GGUF file, or the matrices of a safetensors file
    Quantize(commands::quantize::Args),
    /// Decode a quantized model or file: mxcast's, or another tool's
    Dequantize(commands::dequantize::Args),
    /// List the tensors of a model or file
    Inspect(commands::inspect::Args),
    /// Measure the error between two models or files, either of them quantized
    Compare(commands::compare::Args),
    /// List the number formats and their limits
    Formats(commands::formats::Args),
    /// Print the code of each value
    Encode(commands::scalar::EncodeArgs),
    /// Print the value of each code
    Decode(commands::scalar::DecodeArgs),
    /// Convert a raw stream from one format to another
    Cast(commands::cast::Args),
    /// Check every conversion and math function on this machine against a reference
    Verify(commands::verify::Args),
    /// Time each operation on this machine, beside a plain copy
    Bench(commands::bench::Args),
}

/// The arguments, with a space before each negative number of the commands that take numbers. clap
/// would read `-inf` and `-1e-7` as flags.
fn guarded(arguments: Vec<OsString>) -> impl Iterator<Item = OsString> {
    let takes_numbers =
        arguments.get(1).is_some_and(|command| command == "encode" || command == "decode");
    arguments.into_iter().map(move |argument| match argument.to_str() {
        Some(text) if takes_numbers && text.starts_with('-') && text.parse::<f64>().is_ok() => {
            format!(" {text}").into()
        }
        _ => argument,
    })
}

/// Why [`convert`] failed.
#[doc(hidden)]
pub enum Failure {
    /// The arguments were at fault.
    Usage(String),
    /// The conversion failed.
    Other(String),
}

/// Runs `quantize` or `dequantize` for another program, and returns the report. It neither prints nor exits.
#[doc(hidden)]
pub fn convert(arguments: Vec<OsString>, session: &Session) -> Result<Vec<u8>, Failure> {
    let mut report = Vec::new();
    let result = match Command::try_parse_from(arguments) {
        Ok(Command::Quantize(args)) => commands::quantize::run(&args, session, &mut report),
        Ok(Command::Dequantize(args)) => commands::dequantize::run(&args, session, &mut report),
        Ok(_) => Err(codec_options::usage_error("that command converts no checkpoint")),
        Err(usage) => Err(usage.into()),
    };
    result.map(|()| report).map_err(|error| match hints::explain(error).downcast::<clap::Error>() {
        Ok(usage) => {
            let text = usage.to_string();
            Failure::Usage(
                text.trim_start_matches("error: ")
                    .split("\n\n")
                    .next()
                    .unwrap_or("")
                    .trim()
                    .to_owned(),
            )
        }
        Err(other) => Failure::Other(format!("{other:#}")),
    })
}

#[doc(hidden)]
pub fn run(arguments: Vec<OsString>) -> ExitCode {
    let result = match Command::parse_from(guarded(arguments)) {
        Command::Quantize(args) => {
            commands::quantize::run(&args, &Session::terminal(), &mut io::stdout())
        }
        Command::Dequantize(args) => {
            commands::dequantize::run(&args, &Session::terminal(), &mut io::stdout())
        }
        Command::Inspect(args) => commands::inspect::run(&args),
        Command::Compare(args) => commands::compare::run(&args),
        Command::Formats(args) => commands::formats::run(&args),
        Command::Encode(args) => commands::scalar::encode(&args),
        Command::Decode(args) => commands::scalar::decode(&args),
        Command::Cast(args) => commands::cast::run(&args),
        Command::Verify(args) => commands::verify::run(&args),
        Command::Bench(args) => commands::bench::run(&args),
    };
    output::wait_if_signalled();
    match result.map_err(|error| {
        let error = hints::explain(error);
        error.downcast::<clap::Error>().map_or_else(|other| other, |usage| usage.exit())
    }) {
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
            let _ = writeln!(io::stderr(), "error: {}", report::plain(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
