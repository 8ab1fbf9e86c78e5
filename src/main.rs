//! The `syncfleet` command.

mod cli;
mod dev;
mod terminal;

// Jobs allocate on one thread and free on another, which is slow with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
