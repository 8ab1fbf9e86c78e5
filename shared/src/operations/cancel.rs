//! Cancelling runs.

use super::{OperationError, audit};
use crate::{StoreError, Stores, postgres::entries};

/// Cancels a run. One that is already cancelled, or being cancelled, is no error.
pub async fn cancel(stores: &Stores, run: i64, actor: &str) -> Result<(), OperationError> {
    let sql = "select task, outcome from syncfleet.jobs where id = $1 and run_id is null";
    let read = async || {
        let rows =
            stores.postgres.fetch(|| sqlx::query_as::<_, (String, Option<String>)>(sql).bind(run));
        rows.await?.pop().ok_or_else(|| OperationError::no_run(run))
    };
    let (task, _) = read().await?;
    if cancel_all(stores, &task, &[run], actor).await?.is_empty()
        && let (_, Some(outcome)) = read().await?
        && outcome != "cancelled"
    {
        return Err(OperationError::Conflict(format!("run {run} has already ended: {outcome}")));
    }
    Ok(())
}

/// Cancels the runs that a task has open now, known to this config or not. Returns their ids.
pub async fn cancel_task(
    stores: &Stores,
    task: &str,
    actor: &str,
) -> Result<Vec<i64>, OperationError> {
    // Newest first, so that a follower does not take the slot of the run cancelled before it.
    let sql = "select id from syncfleet.jobs
               where task = $1 and outcome is null and (routed or not routed) and run_id is null and stop is null
               order by id desc";
    let open: Vec<(i64,)> = stores.postgres.fetch(|| sqlx::query_as(sql).bind(task)).await?;
    let mut cancelled = Vec::new();
    for batch in open.chunks(200) {
        let runs: Vec<_> = batch.iter().map(|(id,)| *id).collect();
        cancelled.extend(cancel_all(stores, task, &runs, actor).await?);
    }
    if let Err(unknown) = stores.config.task(task) {
        // A mistyped task has no worker to find out that it has no `on_failure` either.
        let sql = "update syncfleet.jobs set outcome = 'cancelled', finished_at = now()
                   where task = $1 and outcome is null and routed and role = 'on_failure' and token = 0
                     and not exists (select from syncfleet.workers where $1 = any(tasks) and expires_at > now())
                   returning id";
        let dropped = stores.postgres.fetch(|| sqlx::query_as::<_, ()>(sql).bind(task)).await?;
        if open.is_empty() && dropped.is_empty() {
            return Err(OperationError::NotFound(unknown.to_string()));
        }
    }
    cancelled.reverse();
    Ok(cancelled)
}

async fn cancel_all(
    stores: &Stores,
    task: &str,
    runs: &[i64],
    actor: &str,
) -> Result<Vec<i64>, StoreError> {
    let sql = "select id, syncfleet.cancel_run(id) from (
                   select id from syncfleet.jobs where id = any($1) order by scope nulls first, id desc
               ) run";
    let mut tx = stores.postgres.begin().await?;
    let answers: Vec<(i64, Option<Vec<i64>>)> = tx.fetch(sqlx::query_as(sql).bind(runs)).await?;
    let (cancelled, touched): (Vec<_>, Vec<_>) =
        answers.into_iter().filter_map(|(run, touched)| Some((run, touched?))).unzip();
    if !cancelled.is_empty() {
        audit::record(&mut tx, actor, "cancel", task, &cancelled).await?;
    }
    let entries = entries::within(&mut tx, &touched.concat()).await?;
    tx.commit().await?;
    stores.announce(&entries).await;
    Ok(cancelled)
}

/// Ends one batch of the waiting jobs of stopped runs, and returns how many.
pub async fn sweep(stores: &Stores) -> Result<usize, StoreError> {
    let sql = "select unnest(syncfleet.sweep_run(run_id, 1000))
               from (select run_id from syncfleet.sweeps order by run_id limit 1) stopped";
    let swept: Vec<(i64,)> = stores.postgres.fetch(|| sqlx::query_as(sql)).await?;
    stores.announce_jobs(&swept.iter().map(|(id,)| *id).collect::<Vec<_>>()).await;
    Ok(swept.len())
}
