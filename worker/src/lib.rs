//! The worker: claims jobs, calls providers and commits what they return.

pub mod call;
pub mod write;
