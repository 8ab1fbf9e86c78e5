//! Private Redis and PostgreSQL servers, run from the machine's own binaries.
//!
//! Each has a folder, usually a temporary one, and a loopback port of its own. Neither outlives this
//! process, however it ends. The integration tests include this module by path, so it uses nothing
//! else from the crate.

// Only the tests, which restart the servers, read some of the fields and exports.
#![allow(dead_code, unused_imports)]

mod binaries;
mod error;
mod folder;
mod port;
pub mod postgres;
mod process;
pub mod redis;

pub use self::{
    binaries::{find_program, redis_server},
    error::Error,
    folder::Folder,
    port::Port,
    postgres::Postgres,
    process::Process,
    redis::Redis,
};
