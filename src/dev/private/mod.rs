//! Private Redis and PostgreSQL servers, run from the machine's own binaries.
//!
//! Each lives in a temporary folder and on a loopback port of its own, and neither outlives this
//! process, however it ends. The integration tests include this module by path, so it uses nothing
//! else from the crate.

// Restarts and signals serve the tests alone.
#![allow(dead_code, unused_imports)]

mod binaries;
mod folder;
mod port;
mod postgres;
mod process;
mod redis;

use std::io;

pub use self::{
    binaries::{find_program, redis_server},
    folder::Folder,
    port::Port,
    postgres::Postgres,
    process::Process,
    redis::Redis,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{what} is not installed: run `sudo apt-get install {apt}` (Debian, Ubuntu) or \
         `brew install {brew}` (macOS)"
    )]
    NotInstalled { what: &'static str, apt: &'static str, brew: &'static str },
    #[error("cannot {step}: {source}")]
    Io { step: String, source: io::Error },
    #[error("{program} did not start; it said:\n{log}")]
    DidNotStart { program: String, log: String },
}

impl Error {
    fn io(step: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { step: step.into(), source }
    }
}
