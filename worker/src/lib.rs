//! The worker: claims jobs, calls providers and commits what they return.

mod batcher;
mod clock;
mod cycle;
mod error;
pub mod executor;
pub mod http;
pub mod job;
mod lease;
mod presence;
mod probes;
mod provider;
mod pulse;
mod shares;
mod worker;
pub mod write;

pub use self::{
    error::WorkerError,
    worker::{Options, run},
};
