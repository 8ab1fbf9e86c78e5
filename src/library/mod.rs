//! The public library: thin fronts, so that the internal crates stay free to change.

pub mod enqueue;
pub mod error;
pub mod http;
pub mod job;
pub mod worker;
