//! The schedules whose latest tick failed.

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
