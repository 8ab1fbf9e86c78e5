//! The configured tasks, and any others for which runs wait.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FailedTick, Time, read};
use crate::{
    config::{Config, Kind, Priority},
    store::postgres::{Postgres, Result, query},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Task {
    pub name: String,
    /// False for a task that is not in this process's config, but has jobs waiting.
    pub known: bool,
    /// `sync` or `action`. Null if it is not known.
    #[serde(skip_deserializing)]
    #[schema(value_type = Option<String>)]
    pub kind: Option<Kind>,
    pub provider: Option<String>,
    /// `high`, `normal` or `low`.
    #[serde(skip_deserializing)]
    #[schema(value_type = Option<String>)]
    pub priority: Option<Priority>,
    /// The names that it declares.
    pub params: Vec<String>,
    /// Such as `every 1m`.
    pub schedules: Vec<String>,
    pub next_tick_at: Option<Time>,
    /// One for each schedule whose latest tick failed.
    pub failed_ticks: Vec<FailedTick>,
    pub paused: bool,
    /// Runs and parts that have not ended.
    pub open_jobs: i64,
    /// Runs that await a decision.
    pub awaiting_runs: i64,
    /// Runs that wait behind the first of their ordered lock.
    pub following_runs: i64,
    /// How many live workers can execute it. With none, its jobs wait.
    pub workers: i64,
}

const TASKS: &str = "
    with open as (
        select task as name, sum(jobs) as jobs from (
            select task, count(*) from syncfleet.jobs where outcome is null and routed group by task
            union all
            select task, count(*) from syncfleet.jobs where outcome is null and not routed group by task
        ) counts (task, jobs) group by task
    )
    select json_build_object(
        'name', name,
        'open_jobs', coalesce(jobs, 0),
        'paused', name in (select name from syncfleet.pauses where paused),
        'workers', (select count(*) from syncfleet.workers where expires_at > now() and name = any(tasks)))
    from unnest($1::text[]) configured (name) full join open using (name)";

/// With only what PostgreSQL knows of each.
pub async fn task_counts(postgres: &Postgres, config: &Config) -> Result<Vec<Task>> {
    read::json(postgres, query!(TASKS, Vec::from_iter(config.tasks.keys()))).await
}

/// A task's runs that Redis has in no queue.
#[derive(sqlx::FromRow)]
pub struct Held {
    pub task: String,
    pub awaiting: i64,
    pub following: i64,
}

/// For each task with `await` or `ordered`.
pub async fn held_runs(postgres: &Postgres, config: &Config) -> Result<Vec<Held>> {
    let sql = "
        select * from unnest($1::text[]) known (task), lateral (
            select count(*) filter (where phase = 'awaiting') as awaiting, count(*) filter (where phase = 'following') as following
            from syncfleet.jobs where task = known.task and outcome is null and routed
        ) runs";
    let tasks = config.tasks.values().filter(|task| task.ordered || task.awaits.is_some());
    match Vec::from_iter(tasks.map(|task| &task.name)) {
        tasks if tasks.is_empty() => Ok(Vec::new()),
        tasks => postgres.fetch(|| query!(sql, &tasks)).await,
    }
}

/// Runs of tasks that the config lacks. It stops counting where it would get slow.
pub async fn unknown_runs(postgres: &Postgres, config: &Config) -> Result<i64> {
    let sql = "select count(*) from (
                   select from syncfleet.jobs where outcome is null and not routed and task <> all($1) limit 10000
               ) unknown";
    postgres
        .fetch_one(|| query!(sql, Vec::from_iter(config.tasks.keys())))
        .await
        .map(|(runs,)| runs)
}
