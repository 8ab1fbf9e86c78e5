//! Cancelling runs.

use super::{OperationError, Result};
use crate::{
    StoreError, Stores,
    store::postgres::{audit, cancel},
};

/// Cancels a run. One that is already cancelled, or being cancelled, is no error.
pub async fn cancel(stores: &Stores, run: i64, actor: &str) -> Result<()> {
    let read = async || {
        cancel::target(&stores.postgres, run).await?.ok_or_else(|| OperationError::no_run(run))
    };
    let task = read().await?.task;
    if cancel_all(stores, &task, &[run], actor).await?.is_empty()
        && let Some(outcome) = read().await?.outcome
        && outcome != "cancelled"
    {
        return Err(OperationError::Conflict(format!("run {run} has already ended: {outcome}")));
    }
    Ok(())
}

/// Cancels the runs that a task has open now, known to this config or not. Returns their ids.
pub async fn cancel_task(stores: &Stores, task: &str, actor: &str) -> Result<Vec<i64>> {
    let open = cancel::open_runs(&stores.postgres, task).await?;
    let mut cancelled = Vec::new();
    for runs in open.chunks(200) {
        cancelled.extend(cancel_all(stores, task, runs, actor).await?);
    }
    if let Err(unknown) = stores.config.task(task) {
        // A mistyped task has no worker to find out that it has no `on_failure` either.
        if cancel::unserved_on_failure(&stores.postgres, task).await? == 0 && open.is_empty() {
            return Err(OperationError::NotFound(unknown.to_string()));
        }
    }
    cancelled.reverse();
    Ok(cancelled)
}

async fn cancel_all(stores: &Stores, task: &str, runs: &[i64], actor: &str) -> Result<Vec<i64>> {
    let mut tx = stores.postgres.begin().await?;
    let (cancelled, touched): (Vec<_>, Vec<_>) =
        cancel::runs(&mut tx, runs).await?.into_iter().unzip();
    if !cancelled.is_empty() {
        audit::record(&mut tx, actor, "cancel", task, &cancelled).await?;
    }
    stores.commit(tx, &touched.concat()).await?;
    Ok(cancelled)
}

/// Ends one batch of the waiting jobs of stopped runs, and returns how many.
pub async fn sweep(stores: &Stores) -> Result<usize, StoreError> {
    let swept = cancel::sweep(&stores.postgres).await?;
    stores.announce_jobs(&swept).await;
    Ok(swept.len())
}
