//! The `labq` binary.

fn main() -> std::process::ExitCode {
    labq::commands::main()
}
