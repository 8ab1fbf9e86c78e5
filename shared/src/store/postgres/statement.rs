//! The ways in which the store runs a statement.

use sqlx::{
    FromRow,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};

use super::{Postgres, Result, Tx};

/// A statement with its binds, `$1` first.
macro_rules! query {
    ($sql:expr $(, $value:expr)* $(,)?) => { sqlx::query_as($sql)$(.bind($value))* };
}
pub(super) use query;

pub type Query<'q, T> = QueryAs<'q, sqlx::Postgres, T, PgArguments>;

pub trait Row: for<'r> FromRow<'r, PgRow> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

/// One field of each item, as an array to bind.
pub fn array<'a, T, V>(items: &'a [T], field: impl Fn(&'a T) -> V) -> Vec<V> {
    items.iter().map(field).collect()
}

/// The values of rows that have one column.
pub fn column<T>(rows: Vec<(T,)>) -> Vec<T> {
    rows.into_iter().map(|(value,)| value).collect()
}

impl Postgres {
    pub(super) async fn fetch_one<'q, T: Row>(
        &self,
        query: impl Fn() -> Query<'q, T>,
    ) -> Result<T> {
        self.fetch(query).await?.pop().ok_or(sqlx::Error::RowNotFound.into())
    }

    /// Returns how many rows the statement gave.
    pub(super) async fn count<'q>(&self, query: impl Fn() -> Query<'q, ()>) -> Result<usize> {
        Ok(self.fetch(query).await?.len())
    }
}

impl Tx {
    pub(super) async fn execute(&mut self, query: Query<'_, ()>) -> Result<()> {
        self.fetch(query).await.map(drop)
    }

    /// Commits if the transaction's work succeeded, and abandons it if not.
    pub async fn conclude<T>(self, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => self.commit().await?,
            Err(error) => self.abandon(error).await,
        }
        outcome
    }
}
