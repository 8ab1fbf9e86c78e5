//! Starting a new run from one that failed.

use super::{
    OperationError, Result,
    each_run::{self, Change},
};
use crate::{
    Stores,
    store::postgres::{Tx, audit, reports::RunFilter, retry},
};

/// Which `Idempotency-Key` an action's new run sends. A sync's always has its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKey {
    Inherited,
    /// For a provider that would replay its refusal. It cannot recognise a repeat either.
    New,
}

impl CallKey {
    pub fn new_if(wanted: bool) -> Self {
        if wanted { Self::New } else { Self::Inherited }
    }
}

/// Returns the new run. Asking twice returns the same one, so an action is never done twice.
pub async fn retry(stores: &Stores, run: i64, key: CallKey, actor: &str) -> Result<i64> {
    let retried = each_run::one(stores, &Retry { key, actor, skips_refused: false }, run).await?;
    retried.map(|(_, new)| new).ok_or_else(|| OperationError::no_run(run))
}

/// Retries a task's failed runs that have not been retried; of a sync, the latest of each scope that
/// is still `failed` and not active. Returns each failed run with its new one.
pub async fn retry_task(
    stores: &Stores,
    task: &str,
    only: &RunFilter,
    key: CallKey,
    actor: &str,
) -> Result<Vec<(i64, i64)>> {
    stores.config.task(task).map_err(|error| OperationError::NotFound(error.to_string()))?;
    let failed = retry::failed_runs(&stores.postgres, task, only).await?;
    each_run::many(stores, &Retry { key, actor, skips_refused: true }, &failed).await
}

struct Retry<'a> {
    key: CallKey,
    actor: &'a str,
    skips_refused: bool,
}

impl Change for Retry<'_> {
    type Done = (i64, i64);

    async fn apply(&self, tx: &mut Tx, runs: &[i64]) -> Result<(Vec<(i64, i64)>, Vec<i64>)> {
        let mut retried = Vec::new();
        for &run in runs {
            match retry_in(tx, run, self.key, self.actor).await {
                Ok(new) => retried.push((run, new)),
                Err(error) if self.skips_refused && !matches!(error, OperationError::Store(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let created = retried.iter().map(|&(_, new)| new).collect();
        Ok((retried, created))
    }
}

async fn retry_in(tx: &mut Tx, run: i64, key: CallKey, actor: &str) -> Result<i64> {
    let retry::Retried { verdict, other, detail } = retry::run(tx, run).await?;
    match (verdict.as_str(), other) {
        ("created", Some(new)) => {
            if key == CallKey::New {
                retry::renew_key(tx, new).await?;
            }
            audit::record(tx, actor, "retry", &detail, &[new]).await?;
            Ok(new)
        }
        ("seen", Some(new)) if key == CallKey::New && retry::share_a_key(tx, run, new).await? => {
            Err(OperationError::Conflict(format!(
                "run {run} was already retried with the same key, as run {new}: retry that one"
            )))
        }
        ("seen", Some(new)) => Ok(new),
        ("active", Some(active)) => Err(OperationError::Active { scope: detail, run: active }),
        ("refused", _) => {
            Err(OperationError::Conflict(format!("run {run} cannot be retried: {detail}")))
        }
        _ => Err(OperationError::no_run(run)),
    }
}

/// Those of these runs of actions for which `key` is a doubtful choice: a new one after a call that
/// may have taken effect, or the old one after the provider's plain refusal.
pub async fn doubtful_retries(stores: &Stores, runs: &[i64], key: CallKey) -> Result<Vec<i64>> {
    Ok(retry::uncertain_or_refused(&stores.postgres, runs, key == CallKey::New).await?)
}
