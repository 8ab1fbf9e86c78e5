//! Starting a new run from one that failed.

use super::{OperationError, audit};
use crate::{
    Stores,
    postgres::{Tx, entries},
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
pub async fn retry(
    stores: &Stores,
    run: i64,
    key: CallKey,
    actor: &str,
) -> Result<i64, OperationError> {
    let mut tx = stores.postgres.begin().await?;
    let retried = match retry_in(&mut tx, run, key, actor).await {
        Ok(retried) => retried,
        Err(error) => {
            tx.rollback().await;
            return Err(error);
        }
    };
    commit(stores, tx, &[retried]).await?;
    Ok(retried)
}

/// Retries a task's failed runs that have not been retried; of a sync, the latest of each scope that
/// is still `failed` and not active. Returns each failed run with its new one.
pub async fn retry_task(
    stores: &Stores,
    task: &str,
    key: CallKey,
    actor: &str,
) -> Result<Vec<(i64, i64)>, OperationError> {
    stores.config.task(task).map_err(|error| OperationError::NotFound(error.to_string()))?;
    let sql = "
        select id from syncfleet.jobs run
        where outcome = 'failed' and run_id is null and task = $1
          and not exists (select from syncfleet.jobs where retry_of = run.id)
          and (scope is null or id = (select max(run_id) from syncfleet.failures where scope = run.scope))
        order by scope, id";
    let failed: Vec<(i64,)> = stores.postgres.fetch(|| sqlx::query_as(sql).bind(task)).await?;
    let mut retried = Vec::new();
    for batch in failed.chunks(100) {
        let mut tx = stores.postgres.begin().await?;
        let mut created = Vec::new();
        for &(run,) in batch {
            match retry_in(&mut tx, run, key, actor).await {
                Ok(new) => {
                    created.push(new);
                    retried.push((run, new));
                }
                Err(error @ OperationError::Store(_)) => return Err(error),
                Err(_) => {}
            }
        }
        commit(stores, tx, &created).await?;
    }
    Ok(retried)
}

async fn retry_in(tx: &mut Tx, run: i64, key: CallKey, actor: &str) -> Result<i64, OperationError> {
    let sql = "select verdict, run_id, coalesce(detail, '') from syncfleet.retry_run($1)";
    let (verdict, other, detail): (String, Option<i64>, String) =
        tx.fetch_one(sqlx::query_as(sql).bind(run)).await?;
    match (verdict.as_str(), other) {
        ("created", Some(new)) => {
            if key == CallKey::New {
                let sql = "update syncfleet.jobs set call_key = gen_random_uuid() where id = $1";
                tx.fetch(sqlx::query_as::<_, ()>(sql).bind(new)).await?;
            }
            audit::record(tx, actor, "retry", &detail, &[new]).await?;
            Ok(new)
        }
        ("seen", Some(new)) if key == CallKey::New && share_a_key(tx, run, new).await? => {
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

async fn share_a_key(tx: &mut Tx, run: i64, other: i64) -> Result<bool, OperationError> {
    let sql = "select count(distinct call_key) = 1 from syncfleet.jobs where id in ($1, $2)";
    Ok(tx.fetch_one::<(bool,)>(sqlx::query_as(sql).bind(run).bind(other)).await?.0)
}

/// Those of these runs of actions for which `key` is a doubtful choice: a new one after a call that
/// may have taken effect, or the old one after the provider's plain refusal.
pub async fn doubtful_retries(
    stores: &Stores,
    runs: &[i64],
    key: CallKey,
) -> Result<Vec<i64>, OperationError> {
    let sql = "
        select id from syncfleet.jobs
        where id = any($1) and scope is null and case when $2 then uncertain
            else not uncertain and error ->> 'category' = 'request' and error ->> 'status' is not null end
        order by id";
    let query = || sqlx::query_as::<_, (i64,)>(sql).bind(runs).bind(key == CallKey::New);
    Ok(stores.postgres.fetch(query).await?.into_iter().map(|(run,)| run).collect())
}

async fn commit(stores: &Stores, mut tx: Tx, runs: &[i64]) -> Result<(), OperationError> {
    let entries = entries::within(&mut tx, runs).await?;
    tx.commit().await?;
    stores.announce(&entries).await;
    Ok(())
}
