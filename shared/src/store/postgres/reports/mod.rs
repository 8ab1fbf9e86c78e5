//! The statements that reports read, and the rows that they give.

mod audit;
mod detail;
mod freshness;
mod progress;
mod read;
mod runs;
mod standing;
pub(crate) mod stuck;
mod syncs;
mod tasks;
mod ticks;
mod values;
mod workers;

pub use audit::{AuditEntry, audit};
pub use detail::{Attempt, Call, Job, RunDetail, find_detail};
pub use freshness::{Freshness, freshness};
pub use progress::{Progress, Totals, progress, totals};
pub use runs::{Parts, Run, RunFilter, RunState, runs, runs_by_id};
pub use standing::{Standing, standing};
pub use syncs::{FailedKey, SyncFilter, SyncScope, scopes};
pub use tasks::{FailedAction, Task, failed_actions, task_counts, unknown_runs};
pub use ticks::{FailedTick, failed_ticks};
pub use values::{Cause, ExactJson, Limit, List, Time};
pub use workers::{Lease, Worker, live_workers};
