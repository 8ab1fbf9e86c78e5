//! Why an operation was refused, or failed.

use crate::{StoreError, store::postgres::PostgresError};

pub type Result<T, E = OperationError> = std::result::Result<T, E>;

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
    /// Nothing was done to it, and asking again later may help.
    #[error("{0} is locked by another transaction in PostgreSQL")]
    Locked(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl OperationError {
    /// Whether the transaction gave way to another.
    pub(super) fn is_blocked(&self) -> bool {
        matches!(self, Self::Store(StoreError::Postgres(it)) if it.is_impatience() || it.is_conflict())
    }

    pub(crate) fn no_run(run: i64) -> Self {
        Self::NotFound(format!("there is no run {run}"))
    }
}

impl From<PostgresError> for OperationError {
    fn from(error: PostgresError) -> Self {
        Self::Store(error.into())
    }
}
