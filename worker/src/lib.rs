//! The worker: claims jobs, calls providers and commits what they return.

pub mod write;
