//! Cancelling runs.

use super::{
    OperationError, Result,
    each_run::{self, Change},
    removed,
};
use crate::{
    StoreError, Stores,
    store::postgres::{Tx, audit, cancel, reports::RunFilter},
};

/// Cancels a run. One that is already cancelled, or being cancelled, is no error.
pub async fn cancel(stores: &Stores, run: i64, actor: &str) -> Result<()> {
    let read = async || {
        cancel::target(&stores.postgres, run).await?.ok_or_else(|| OperationError::no_run(run))
    };
    let task = read().await?.task;
    if each_run::one(stores, &Cancel { task: &task, actor }, run).await?.is_none()
        && let Some(outcome) = read().await?.outcome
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
    only: &RunFilter,
    actor: &str,
) -> Result<Vec<i64>> {
    let open = cancel::open_runs(&stores.postgres, task, only).await?;
    let mut cancelled = each_run::many(stores, &Cancel { task, actor }, &open).await?;
    if let Err(unknown) = stores.config.task(task)
        && !only.narrows_a_task()
        && !removed::clear_away(stores, task).await?
        && open.is_empty()
    {
        return Err(OperationError::NotFound(unknown.to_string()));
    }
    cancelled.sort_unstable();
    Ok(cancelled)
}

struct Cancel<'a> {
    task: &'a str,
    actor: &'a str,
}

impl Change for Cancel<'_> {
    type Done = i64;

    async fn apply(&self, tx: &mut Tx, runs: &[i64]) -> Result<(Vec<i64>, Vec<i64>)> {
        let (cancelled, touched): (Vec<_>, Vec<_>) =
            cancel::runs(tx, runs).await?.into_iter().unzip();
        if !cancelled.is_empty() {
            audit::record(tx, self.actor, "cancel", self.task, &cancelled).await?;
        }
        Ok((cancelled, touched.concat()))
    }
}

/// Ends one batch of the waiting jobs of stopped runs, and returns how many.
pub async fn sweep(stores: &Stores) -> Result<usize, StoreError> {
    let swept = cancel::sweep(&stores.postgres).await?;
    stores.announce_jobs(&swept).await;
    Ok(swept.len())
}
