//! The `syncfleet` command.

mod cli;
mod migrate;

fn main() -> std::process::ExitCode {
    cli::main()
}
