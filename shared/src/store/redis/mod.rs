//! Redis: who works, and when.
//!
//! Each transition is one Lua file in `lua/`, with one typed function in `queue` or `budget`.

mod address;
mod budget;
mod check;
mod client;
mod error;
mod holder;
mod keys;
mod leases;
mod link;
mod queue;
mod reads;
mod script;
mod wakes;

pub use budget::{Admission, Ask, Budget, CallReport, Heard, QueueDepth, Snapshot, Spent};
pub use client::Redis;
pub use error::RedisError;
pub(crate) use holder::Holder;
pub(crate) use queue::BATCH;
pub use queue::{Claim, Claimed, Due, Settlement, Whereabouts};
pub use wakes::{Wake, Wakes};
