//! The `mxcast` command.

fn main() -> std::process::ExitCode {
    mxcast_cli::main()
}
