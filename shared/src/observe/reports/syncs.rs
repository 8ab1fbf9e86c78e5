//! Each scope's status, judged by the config's `stale_after` and schedules.

use jiff::Timestamp;

use crate::{
    Stores,
    config::{Config, Task},
    store::{
        clock,
        postgres::{
            PostgresError,
            reports::{List, SyncFilter, SyncScope, Time, scopes},
        },
    },
    value::scope,
};

/// In the order of their scopes. A configured sync that has never run is listed too.
pub async fn syncs(stores: &Stores, filter: &SyncFilter) -> Result<List<SyncScope>, PostgresError> {
    let config = &stores.config;
    let mut syncs = scopes(&stores.postgres, config, filter).await?;
    let now = clock::now();
    for sync in &mut syncs.items {
        let Some(task) = config.tasks.get(&sync.task) else { continue };
        let is_fresh = |Time(success)| {
            now < success || now.duration_since(success).unsigned_abs() <= task.stale_after
        };
        sync.stale = !sync.last_success_at.is_some_and(is_fresh);
        sync.next_tick_at = next_tick(config, task, &sync.scope, now).map(Time);
    }
    Ok(syncs)
}

/// A schedule with a `when` may supply any params, so it counts for every scope.
fn next_tick(config: &Config, task: &Task, scope: &str, now: Timestamp) -> Option<Timestamp> {
    let schedules = task.schedules.iter().filter(|schedule| {
        schedule.when.is_some()
            || scope::scope(&task.name, &config.schedule_params(task, schedule)) == scope
    });
    schedules.filter_map(|schedule| schedule.trigger.next_after(now)).min()
}
