//! Pausing and resuming providers and tasks.

use super::{OperationError, Result};
use crate::{
    Stores,
    config::DEFAULT_PROVIDER,
    store::postgres::{Tx, audit, budgets, pauses},
};

/// A paused provider admits no call. A paused task starts no job.
pub async fn pause(stores: &Stores, name: &str, actor: &str) -> Result<()> {
    let provider = provider_of(stores, name)?;
    let mut tx = stores.postgres.begin().await?;
    pauses::set(&mut tx, name, true).await?;
    audit::record(&mut tx, actor, "pause", name, &[]).await?;
    commit(stores, tx, provider).await
}

/// With `clear_hold`, also ends the hold of the provider, or of the task's provider.
pub async fn resume(stores: &Stores, name: &str, clear_hold: bool, actor: &str) -> Result<()> {
    let provider = provider_of(stores, name)?;
    let mut tx = stores.postgres.begin().await?;
    pauses::set(&mut tx, name, false).await?;
    audit::record(&mut tx, actor, "resume", name, &[]).await?;
    if clear_hold {
        budgets::clear_hold(&mut tx, provider).await?;
        audit::record(&mut tx, actor, "clear_hold", provider, &[]).await?;
    }
    commit(stores, tx, provider).await
}

fn provider_of<'a>(stores: &'a Stores, name: &'a str) -> Result<&'a str> {
    let config = &stores.config;
    if name == DEFAULT_PROVIDER || config.providers.contains_key(name) {
        return Ok(name);
    }
    config.tasks.get(name).map(|task| task.provider_name()).ok_or_else(|| {
        let known: Vec<_> =
            config.providers.keys().chain(config.tasks.keys()).map(String::as_str).collect();
        OperationError::NotFound(format!(
            "{name:?} is no provider or task; there are: {}",
            known.join(", ")
        ))
    })
}

async fn commit(stores: &Stores, tx: Tx, provider: &str) -> Result<()> {
    tx.commit().await?;
    if let Err(error) = stores.restore_budget(provider).await {
        tracing::warn!(%error, "the change is saved, and takes effect once Redis is back");
    }
    Ok(())
}
