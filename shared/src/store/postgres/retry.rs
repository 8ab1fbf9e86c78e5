//! Starting a new run from one that failed.

use sqlx::AssertSqlSafe;

use super::{Postgres, Result, Tx, column, query, reports::RunFilter};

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

/// Those that have not been retried. With each comes whether it is an action's, or else the latest
/// failure of its scope.
pub async fn failed_runs(
    postgres: &Postgres,
    task: &str,
    only: &RunFilter,
) -> Result<Vec<(i64, bool)>> {
    let only = only.condition();
    let sql = format!(
        "select id, (scope is null or id = (select max(run_id) from syncfleet.failures where scope = job.scope)) is true
        from syncfleet.jobs job
        where outcome = 'failed' and run_id is null and task = $1 and {}
          and not exists (select from syncfleet.jobs where retry_of = job.id)
        order by scope collate \"C\", id",
        only.sql
    );
    postgres.fetch(|| query!(AssertSqlSafe(sql.as_str()), task, &only.values)).await
}

/// Of these runs, the actions that can be retried although a call may have taken effect.
pub async fn in_doubt(postgres: &Postgres, runs: &[i64]) -> Result<Vec<i64>> {
    let sql = "
        select id from syncfleet.jobs job
        where id = any($1) and scope is null and uncertain and outcome in ('failed', 'cancelled')
          and not exists (select from syncfleet.jobs where retry_of = job.id)
        order by id";
    postgres.fetch(|| query!(sql, runs)).await.map(column)
}

pub async fn renew_key(tx: &mut Tx, run: i64) -> Result<()> {
    tx.execute(query!("update syncfleet.jobs set call_key = gen_random_uuid() where id = $1", run))
        .await
}

pub async fn share_a_key(tx: &mut Tx, run: i64, other: i64) -> Result<bool> {
    let sql = "select count(distinct call_key) = 1 from syncfleet.jobs where id in ($1, $2)";
    tx.fetch_one(query!(sql, run, other)).await.map(|(shared,)| shared)
}

/// Of these runs of actions, those that are `uncertain`, or else those that the provider refused.
pub async fn uncertain_or_refused(
    postgres: &Postgres,
    runs: &[i64],
    uncertain: bool,
) -> Result<Vec<i64>> {
    let sql = "
        select id from syncfleet.jobs
        where id = any($1) and scope is null and case when $2 then uncertain
            else not uncertain and error ->> 'category' = 'request' and error ->> 'status' is not null end
        order by id";
    postgres.fetch(|| query!(sql, runs, uncertain)).await.map(column)
}
