//! The words that everything else uses: jobs' entries, failures, limits and retry policies.

mod entry;
mod failure;
mod limits;
mod priority;
mod retry;

pub use self::{entry::*, failure::*, limits::*, priority::*, retry::*};
