//! A statement, its binds and its rows.

use sqlx::{
    FromRow,
    postgres::{PgArguments, PgRow},
    query::QueryAs,
};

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
