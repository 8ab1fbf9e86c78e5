//! The `syncfleet` command.

mod cli;
mod demo;
mod migrate;
mod private;

fn main() -> std::process::ExitCode {
    cli::main()
}
