//! Where each schedule stands, and what came of its latest tick.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Time, read};
use crate::{
    config::Config,
    store::postgres::{Postgres, Result, array, query, schedules::ScheduleRow},
};

/// The latest tick of a schedule, if it started none or not all of its runs because of a fault.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FailedTick {
    pub task: String,
    /// Such as `every 1m`, with its params if it has any.
    pub schedule: String,
    pub instant: Time,
    pub error: String,
}

/// Of this config's schedules only.
pub async fn failed_ticks(postgres: &Postgres, config: &Config) -> Result<Vec<FailedTick>> {
    let sql = "
        select json_build_object('task', task, 'schedule', schedule, 'instant', instant, 'error', message)
        from syncfleet.tick_failures join unnest($1::text[], $2::text[]) known (task, schedule) using (task, schedule)
        order by task, schedule";
    let known = Vec::from_iter(config.tasks.values().flat_map(|task| ScheduleRow::of(task)));
    if known.is_empty() {
        return Ok(Vec::new());
    }
    read::json(postgres, query!(sql, array(&known, |it| &it.task), array(&known, |it| &it.name)))
        .await
}

/// Where a schedule stands, once a coordinator has registered it.
#[derive(Debug, Deserialize)]
pub struct ScheduleState {
    pub task: String,
    pub schedule: String,
    /// The first instant that no coordinator has handled.
    pub next_at: Time,
    /// Whether the latest tick has runs yet to start.
    pub is_starting: bool,
    /// Of the latest tick.
    pub error: Option<String>,
}

pub async fn schedule_states(postgres: &Postgres, tasks: &[&String]) -> Result<Vec<ScheduleState>> {
    let sql = "
        select json_build_object(
            'task', task, 'schedule', schedule, 'next_at', least(next_at, '9999-01-01'), 'error', message,
            'is_starting', (task, schedule) in (select task, schedule from syncfleet.tick_batches))
        from syncfleet.schedules left join syncfleet.tick_failures using (task, schedule) where task = any($1)";
    read::json(postgres, query!(sql, tasks)).await
}

/// For each tick in order, those of `scopes` that it asked for. `None` for one that left no answer:
/// it was missed, it failed, or its records are older than `keep`.
pub async fn returned_scopes(
    postgres: &Postgres,
    ticks: &[(&ScheduleState, Time)],
    scopes: &[&String],
) -> Result<Vec<Option<BTreeSet<String>>>> {
    if ticks.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "
        select coalesce(to_json(case
            when own.skipped = 'no_rows' then '{}'
            when own.skipped is null and exists (
                select from syncfleet.ticks where task = tick.task and instant = tick.instant
            ) then array(
                select subject from syncfleet.ticks
                where task = tick.task and instant = tick.instant and subject = any($4))
        end), 'null')
        from unnest($1::text[], $2::text[], $3::timestamptz[]) with ordinality tick (task, schedule, instant, number)
        left join syncfleet.ticks own on (own.task, own.instant, own.subject) = (tick.task, tick.instant, tick.schedule)
        order by number";
    let (tasks, schedules) = (array(ticks, |it| &it.0.task), array(ticks, |it| &it.0.schedule));
    read::json(postgres, query!(sql, tasks, schedules, array(ticks, |it| it.1.to_string()), scopes))
        .await
}
