//! Runs, tasks and workers: the store's rows, completed from the config and from Redis.

use futures_util::future::join_all;

use super::why::{Subject, why};
use crate::{
    Stores,
    operations::OperationError,
    store::{
        clock,
        postgres::{
            PostgresError,
            reports::{self, JobFilter, Run, RunDetail, Task, Time, Worker},
        },
    },
};

/// For each provider.
const MOST_LEASES: usize = 1000;

pub async fn run(stores: &Stores, id: i64) -> Result<Run, OperationError> {
    let mut runs = reports::runs_by_id(&stores.postgres, &[id]).await?;
    runs.pop().ok_or_else(|| OperationError::no_run(id))
}

pub async fn run_detail(
    stores: &Stores,
    id: i64,
    only: &JobFilter,
) -> Result<RunDetail, OperationError> {
    let found = reports::find_detail(&stores.postgres, id, only).await?;
    let mut detail = found.ok_or_else(|| OperationError::no_run(id))?;
    if !detail.run.state.is_final() {
        detail.waiting = why(stores, &[Subject::Run(id)]).await?.pop().flatten();
    }
    Ok(detail)
}

/// In the order of their names.
pub async fn tasks(stores: &Stores) -> Result<Vec<Task>, PostgresError> {
    let mut tasks = reports::task_counts(&stores.postgres, &stores.config).await?;
    let mut failed_ticks = reports::failed_ticks(&stores.postgres, &stores.config).await?;
    let held = reports::held_runs(&stores.postgres, &stores.config).await?;
    tasks.sort_by(|a, b| a.name.cmp(&b.name));
    let now = clock::now();
    for report in &mut tasks {
        let Some(task) = stores.config.tasks.get(&report.name) else { continue };
        report.known = true;
        report.failed_ticks = failed_ticks.extract_if(.., |tick| tick.task == task.name).collect();
        if let Some(held) = held.iter().find(|held| held.task == task.name) {
            (report.awaiting_runs, report.following_runs) = (held.awaiting, held.following);
        }
        report.kind = Some(task.kind);
        report.provider = task.provider.as_ref().map(|provider| provider.name.clone());
        report.priority = Some(task.priority);
        report.params = task.params.clone();
        report.schedules = task.schedules.iter().map(|each| each.trigger.to_string()).collect();
        report.next_tick_at = task.next_tick(now).map(Time);
    }
    Ok(tasks)
}

/// Oldest first.
pub async fn workers(stores: &Stores) -> Result<Vec<Worker>, PostgresError> {
    // Redis says which jobs are leased, since PostgreSQL would have to read its whole backlog.
    let asked =
        stores.tasks_by_provider().into_keys().map(|name| stores.redis.leases(name, MOST_LEASES));
    let leases: Result<Vec<_>, _> = join_all(asked).await.into_iter().collect();
    reports::live_workers(&stores.postgres, leases.ok().map(|leases| leases.concat())).await
}
