//! What the fleet looks like from outside. The HTTP API, the dashboard and the command line show
//! these same models.
//!
//! Every report needs PostgreSQL. While Redis is out, what only Redis knows is null.

mod audit;
mod detail;
mod providers;
mod runs;
mod syncs;
mod tasks;
mod values;
mod waiting;
mod workers;

pub use audit::{AuditEntry, audit};
pub use detail::{Attempt, Call, Job, RunDetail, run_detail};
pub use providers::{Backlog, Breaker, BreakerState, Hold, Provider, Quota, Rate, providers};
pub use runs::{Parts, Run, RunFilter, RunState, run, runs, runs_by_id};
use serde::de::DeserializeOwned;
use sqlx::{postgres::PgArguments, query::QueryAs, types::Json};
pub use syncs::{FailedKey, SyncFilter, SyncScope, syncs};
pub use tasks::{Task, tasks};
pub use values::{Cause, ExactJson, Limit, List, Time};
pub use waiting::{Reason, Waiting};
pub use workers::{Lease, Worker, workers};

use crate::postgres::{Postgres, PostgresError};

/// Runs a query whose rows are each one JSON value.
async fn read<T: DeserializeOwned + Send + Unpin + 'static>(
    postgres: &Postgres,
    query: QueryAs<'_, sqlx::Postgres, (Json<T>,), PgArguments>,
) -> Result<Vec<T>, PostgresError> {
    // On a long history the planner's estimates ask for compilation, which takes far longer than
    // the query. A client that has given up must not leave its query running.
    let settings = "select set_config('jit', 'off', true)";
    let mut tx = postgres.begin_with(postgres.patience(), Some(postgres.patience())).await?;
    tx.fetch(sqlx::query_as::<_, ()>(settings)).await?;
    let rows = tx.fetch(query).await?;
    tx.commit().await?;
    Ok(rows.into_iter().map(|(Json(row),)| row).collect())
}
