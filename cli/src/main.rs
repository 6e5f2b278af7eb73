//! The `mxcast` command.

fn main() -> std::process::ExitCode {
    mxcast_cli::run(std::env::args_os().collect())
}
