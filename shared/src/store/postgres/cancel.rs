//! Cancelling runs, and ending the jobs that they leave waiting.

use sqlx::AssertSqlSafe;

use super::{Postgres, Result, Tx, column, locks, query, reports::RunFilter};

#[derive(sqlx::FromRow)]
pub struct Target {
    pub id: i64,
    pub task: String,
    pub outcome: Option<String>,
    pub is_stopping: bool,
}

/// Those of these ids that are runs.
pub async fn targets(tx: &mut Tx, runs: &[i64]) -> Result<Vec<Target>> {
    let sql = "select id, task, outcome, stop is not null as is_stopping from syncfleet.jobs where id = any($1) and run_id is null";
    tx.fetch(query!(sql, runs)).await
}

/// Newest first, so that a follower does not take the turn of the run cancelled before it.
pub async fn open_runs(postgres: &Postgres, task: &str, only: &RunFilter) -> Result<Vec<i64>> {
    let only = only.condition();
    let sql = format!(
        "select id from syncfleet.jobs job
         where task = $1 and outcome is null and (routed or not routed) and run_id is null and stop is null and {}
         order by id desc",
        only.sql
    );
    postgres.fetch(|| query!(AssertSqlSafe(sql.as_str()), task, &only.values)).await.map(column)
}

/// Each run that was still open, with the jobs that cancelling it changed.
pub async fn runs(tx: &mut Tx, runs: &[i64]) -> Result<Vec<(i64, Vec<i64>)>> {
    let sql = "select id, syncfleet.cancel_run(id) from (
                   select id from syncfleet.jobs where id = any($1) order by scope collate \"C\" nulls first, id desc
               ) run";
    let answers: Vec<(i64, Option<_>)> = tx.fetch(query!(sql, runs)).await?;
    Ok(answers.into_iter().filter_map(|(run, touched)| Some((run, touched?))).collect())
}

/// Ends one batch of the waiting jobs of stopped runs, and returns them.
pub async fn sweep(postgres: &Postgres) -> Result<Vec<i64>> {
    // At random, so that a run with a locked part is not always first. Its scope may have been forgotten.
    let sql = "
        select unnest(syncfleet.sweep_run(run_id, 1000)) from (
            select run_id from (select run_id from syncfleet.sweeps order by random() offset 0) sweep
            where not exists (select from syncfleet.jobs join syncfleet.scopes using (scope) where id = sweep.run_id)
               or (select true from syncfleet.jobs run join syncfleet.scopes using (scope)
                   where run.id = sweep.run_id for no key update of scopes, run skip locked)
            limit 1
        ) stopped";
    locks::unless_blocked(postgres, query!(sql)).await.map(column)
}
