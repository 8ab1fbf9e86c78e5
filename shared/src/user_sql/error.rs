//! Why the user's SQL failed.

use crate::model::{Category, Failure};

/// Why a statement or an upsert failed. Its transaction must be rolled back.
#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    /// PostgreSQL refused it or could not be reached. The SQLSTATE says whether to try again.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    /// The statement or a value is wrong, and the failure says which.
    #[error(transparent)]
    Failed(#[from] Failure),
}

pub fn wrong(message: impl Into<String>) -> Failure {
    Failure::new(Category::Write, message)
}
