//! Why a write failed.

use syncfleet_shared::{
    model::{Category, Failure, clipped},
    store::postgres::PostgresError,
    user_sql::SqlError,
    value::json,
};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub enum WriteError {
    Postgres(#[from] PostgresError),
    Failed(#[from] Failure),
    /// More rows would vanish than `at_most` allows.
    TooManyVanish(Failure),
}

impl From<SqlError> for WriteError {
    fn from(error: SqlError) -> Self {
        match error {
            SqlError::Database(error) => Self::Postgres(error.into()),
            SqlError::Failed(failure) => Self::Failed(failure),
        }
    }
}

/// `write` if the SQL is wrong, and `transient` if it may pass next time.
pub fn write_failure(error: &PostgresError) -> Failure {
    Failure::new(
        if error.may_pass() { Category::Transient } else { Category::Write },
        error.to_string(),
    )
}

/// Enough of a value's JSON to recognise it by.
pub fn excerpt(value: &serde_json::Value) -> String {
    const MAX_BYTES: usize = 300;
    clipped(&json::to_json(value), MAX_BYTES).into()
}
