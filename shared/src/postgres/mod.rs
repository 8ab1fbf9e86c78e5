//! PostgreSQL: what is owed and what happened.
//!
//! Every statement runs in a transaction of ours at READ COMMITTED, and no named statement
//! outlives it, so neither the database's defaults nor a pooler in transaction mode makes a difference.

mod address;
pub mod budgets;
pub mod entries;
mod error;
mod pool;
pub mod presence;
mod tls;
mod tunnel;

pub use error::PostgresError;
pub use pool::{Postgres, Tx};
