//! Pausing and resuming providers and tasks.

use super::{OperationError, audit};
use crate::{Stores, config::DEFAULT_QUEUE, postgres::Tx};

/// A paused provider admits no call. A paused task starts no job.
pub async fn pause(stores: &Stores, name: &str, actor: &str) -> Result<(), OperationError> {
    let queue = queue_of(stores, name)?;
    let mut tx = stores.postgres.begin().await?;
    set_paused(&mut tx, name, true).await?;
    audit::record(&mut tx, actor, "pause", name, &[]).await?;
    commit(stores, tx, queue).await
}

/// With `clear_hold`, also ends the hold of the provider, or of the task's provider.
pub async fn resume(
    stores: &Stores,
    name: &str,
    clear_hold: bool,
    actor: &str,
) -> Result<(), OperationError> {
    let queue = queue_of(stores, name)?;
    let mut tx = stores.postgres.begin().await?;
    set_paused(&mut tx, name, false).await?;
    audit::record(&mut tx, actor, "resume", name, &[]).await?;
    if clear_hold {
        let sql = "insert into syncfleet.budgets as saved (provider, hold_version) values ($1, syncfleet.millis(now()))
                   on conflict (provider) do update set hold_until_ms = 0, hold_reason = '',
                       hold_version = greatest(saved.hold_version + 1, excluded.hold_version)";
        tx.fetch(sqlx::query_as::<_, ()>(sql).bind(queue)).await?;
        audit::record(&mut tx, actor, "clear_hold", queue, &[]).await?;
    }
    commit(stores, tx, queue).await
}

fn queue_of<'a>(stores: &'a Stores, name: &'a str) -> Result<&'a str, OperationError> {
    let config = &stores.config;
    if name == DEFAULT_QUEUE || config.providers.contains_key(name) {
        return Ok(name);
    }
    config.tasks.get(name).map(|task| task.queue()).ok_or_else(|| {
        let known: Vec<_> =
            config.providers.keys().chain(config.tasks.keys()).map(String::as_str).collect();
        OperationError::NotFound(format!(
            "{name:?} is no provider or task; there are: {}",
            known.join(", ")
        ))
    })
}

async fn set_paused(tx: &mut Tx, name: &str, paused: bool) -> Result<(), OperationError> {
    // Versions must rise in the order of their commits.
    tx.fetch(sqlx::query_as::<_, ()>("lock table syncfleet.pauses in exclusive mode")).await?;
    let sql = "insert into syncfleet.pauses
               select $1, $2, greatest(max(version) + 1, syncfleet.millis(now())) from syncfleet.pauses
               on conflict (name) do update set paused = excluded.paused, version = excluded.version";
    tx.fetch(sqlx::query_as::<_, ()>(sql).bind(name).bind(paused)).await?;
    Ok(())
}

async fn commit(stores: &Stores, tx: Tx, queue: &str) -> Result<(), OperationError> {
    tx.commit().await?;
    if let Err(error) = stores.restore_budget(queue).await {
        tracing::warn!(%error, "the change is saved, and takes effect once Redis is back");
    }
    Ok(())
}
