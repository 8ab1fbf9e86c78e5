//! PostgreSQL: what is owed and what happened.
//!
//! Every statement runs in a transaction of ours at READ COMMITTED, as an unnamed statement, so
//! neither the database's defaults nor a pooler in transaction mode makes a difference.

pub mod budgets;
pub mod entries;
mod error;
mod pool;
pub mod presence;
pub mod schema;

pub use error::PostgresError;
pub use pool::{Postgres, Tx};
