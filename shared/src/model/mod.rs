//! The words that everything else uses: jobs' entries, failures, limits and retry policies.

pub mod entry;
pub mod failure;
pub mod limits;
pub mod retry;
