//! Tasks that the config no longer has, whose leftovers no worker and no rescan would find.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    StoreError, Stores,
    config::{Config, DEFAULT_PROVIDER, Task},
    store::postgres::{audit, cancel, locks::Tries, pauses, retired},
    value::{json, scope},
};

/// Ends what its cancelled runs have left in both stores. False if there never was such a task.
pub(super) async fn clear_away(stores: &Stores, task: &str) -> Result<bool, StoreError> {
    retired::end_unserved(&stores.postgres, task).await?;
    retired::end_on_failure(&stores.postgres, task).await?;
    let entries = take_out(stores, task).await?;
    Ok(entries > 0 || retired::traces(&stores.postgres, task).await?.has_runs)
}

/// Ends its pause, which every provider's budget names. False if it had none.
pub(super) async fn resume(stores: &Stores, task: &str, actor: &str) -> Result<bool, StoreError> {
    let traces = retired::traces(&stores.postgres, task).await?;
    let is_provider = task == DEFAULT_PROVIDER || stores.config.providers.contains_key(task);
    if !traces.is_paused || traces.is_served || is_provider {
        return Ok(false);
    }
    let mut tx = stores.postgres.begin().await?;
    pauses::set(&mut tx, task, false).await?;
    audit::record(&mut tx, actor, "resume", task, &[]).await?;
    tx.commit().await?;
    for provider in providers(&stores.config, &traces.providers) {
        stores.restore_budget(provider).await?;
    }
    Ok(true)
}

/// Its provider is not recorded, and may be gone from the config too, so each is tried.
pub(super) async fn take_out(stores: &Stores, task: &str) -> Result<usize, StoreError> {
    let (mut tries, mut removed) = (Tries::new(&stores.postgres), 0);
    let seen = loop {
        let traces = retired::traces(&stores.postgres, task).await?;
        if !traces.is_unswept {
            break traces.providers;
        }
        // A coordinator may be sweeping the same run.
        match &cancel::sweep(&stores.postgres).await?[..] {
            [] if !tries.again().await => break traces.providers,
            [] => {}
            swept => {
                stores.announce_jobs(swept).await;
                tries = Tries::new(&stores.postgres);
            }
        }
    };
    for provider in providers(&stores.config, &seen) {
        stores.redis.forget(provider, task).await?;
        let snapshot = stores.redis.inspect(provider, &[task]).await?;
        if snapshot.leases + snapshot.queued() > 0 {
            let work = || async {
                while stores.redis.recover(provider).await? > 0 {}
                stores.take_out(provider, task).await
            };
            removed += stores.as_holder(provider, work).await?;
        }
    }
    Ok(removed)
}

fn providers<'a>(config: &'a Config, seen: &'a [String]) -> BTreeSet<&'a str> {
    config.providers.keys().chain(seen).map(String::as_str).chain([DEFAULT_PROVIDER]).collect()
}

/// Gives each renamed sync a batch of what its former name has left, once no live worker has that
/// name. Returns how many scopes and jobs that was.
pub async fn hand_over(stores: &Stores) -> Result<usize, StoreError> {
    // Just after an outage, a worker that is not listed may be alive.
    if !stores.are_steady() {
        return Ok(0);
    }
    let mut handled = 0;
    for task in stores.config.tasks.values() {
        if let Some(former) = &task.renamed_from {
            handled += hand_over_to(stores, task, former).await?;
        }
    }
    Ok(handled)
}

async fn hand_over_to(stores: &Stores, task: &Task, former: &str) -> Result<usize, StoreError> {
    let (postgres, name) = (&stores.postgres, &task.name);
    let left = retired::to_hand_over(postgres, former).await?;
    let renamed = left.iter().filter_map(|(former, params)| {
        let Ok(Value::Object(params)) = json::parse_stored(params) else { return None };
        Some((former.as_str(), scope::scope(name, &params)))
    });
    let (old, new): (Vec<_>, Vec<_>) = renamed.unzip();
    let moved = retired::hand_over_scopes(postgres, name, &old, &new).await?;
    if !moved.is_empty() {
        tracing::info!(task = name, scopes = moved.len(), "took over the scopes of `{former}`");
    }
    let enqueued = retired::hand_over_outbox(postgres, name, former).await?;
    let ended = retired::end_unserved(postgres, former).await?;
    let on_failure = retired::hand_over_on_failure(postgres, name, former).await?;
    stores.announce_jobs(&on_failure).await;
    if moved.iter().chain([&ended, &on_failure]).any(|jobs| !jobs.is_empty()) {
        take_out(stores, former).await?;
    }
    Ok(moved.len() + enqueued + ended.len() + on_failure.len())
}
