//! PostgreSQL: what is owed and what happened.
//!
//! Every statement runs in a transaction of ours at READ COMMITTED, as an unnamed statement, so
//! neither the database's defaults nor a pooler in transaction mode makes a difference.

pub mod audit;
pub mod budgets;
pub mod cancel;
pub mod entries;
mod error;
pub(crate) mod identity;
pub mod offers;
pub mod pauses;
mod pool;
pub mod presence;
pub mod reports;
pub mod rescan;
pub mod retention;
pub mod retry;
pub mod routing;
pub mod runs;
pub mod samples;
pub mod schedules;
pub mod schema;
mod statement;

pub use error::{PostgresError, Result};
pub use pool::{Postgres, Tx};
use statement::{Query, Row, array, column, query};
