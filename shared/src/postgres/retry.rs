//! Starting a new run from one that failed.

use super::{Postgres, Result, Tx, column, query};

#[derive(sqlx::FromRow)]
pub struct Retried {
    /// `created`, `seen`, `active`, `refused` or `unknown`.
    pub verdict: String,
    /// The new run, or the active one.
    pub other: Option<i64>,
    /// The task, the active scope, or why it is refused.
    pub detail: String,
}

pub async fn run(tx: &mut Tx, run: i64) -> Result<Retried> {
    let sql = "select verdict, run_id as other, coalesce(detail, '') as detail from syncfleet.retry_run($1)";
    tx.fetch_one(query!(sql, run)).await
}

pub async fn failed_runs(postgres: &Postgres, task: &str) -> Result<Vec<i64>> {
    let sql = "
        select id from syncfleet.jobs run
        where outcome = 'failed' and run_id is null and task = $1
          and not exists (select from syncfleet.jobs where retry_of = run.id)
          and (scope is null or id = (select max(run_id) from syncfleet.failures where scope = run.scope))
        order by scope, id";
    postgres.fetch(|| query!(sql, task)).await.map(column)
}
