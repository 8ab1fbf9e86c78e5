//! Why a write failed.

use syncfleet_shared::{
    model::failure::{Category, Failure},
    store::postgres::PostgresError,
    user_sql::SqlError,
};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub enum WriteError {
    Postgres(#[from] PostgresError),
    Failed(#[from] Failure),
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

pub fn wrong(message: impl Into<String>) -> Failure {
    Failure::new(Category::Write, message)
}

/// Enough of a value's JSON to recognise it by.
pub fn excerpt(value: &serde_json::Value) -> String {
    const MAX_BYTES: usize = 300;
    let mut text = syncfleet_shared::value::json::to_json(value);
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push('…');
    }
    text
}
