//! What operators and applications ask of the fleet. The command line and the HTTP API share these.

mod audit;
mod cancel;
mod create;
pub mod offers;
mod pause;
mod retry;
mod route;

pub use cancel::{cancel, cancel_task, sweep};
pub use create::{Batch, Creation, NewRun, Origin, create};
pub use pause::{pause, resume};
pub use retry::{CallKey, doubtful_retries, retry, retry_task};
pub use route::route;

use crate::{StoreError, postgres::PostgresError, redis::RedisError};

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    /// No such task, provider or run.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{scope} is already active, as run {run}")]
    Active { scope: String, run: i64 },
    /// The run's state does not allow it.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl OperationError {
    fn no_run(run: i64) -> Self {
        Self::NotFound(format!("there is no run {run}"))
    }
}

impl From<PostgresError> for OperationError {
    fn from(error: PostgresError) -> Self {
        Self::Store(error.into())
    }
}

impl From<RedisError> for OperationError {
    fn from(error: RedisError) -> Self {
        Self::Store(error.into())
    }
}
