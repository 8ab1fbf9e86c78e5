//! Runs, newest first.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Number;
use sqlx::{AssertSqlSafe, types::Json};
use utoipa::{IntoParams, ToSchema};

use super::{Cause, ExactJson, Limit, List, Time, read};
use crate::store::postgres::{Postgres, Result, query};

/// One execution of a task with its params.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: i64,
    pub task: String,
    /// Null for an action, and for an enqueued sync until it is due.
    pub scope: Option<String>,
    pub params: ExactJson,
    /// `schedule`, `startup`, `manual` or `enqueue`.
    pub origin: String,
    pub state: RunState,
    /// The one under way included. With parts, the most that any of them took.
    pub attempts: i32,
    pub parts: Parts,
    pub calls: i64,
    /// Calls whose reply had no usage.
    pub unmetered_calls: i64,
    pub rows: i64,
    /// Summed over the calls, by unit.
    #[schema(value_type = BTreeMap<String, f64>)]
    pub usage: BTreeMap<String, Number>,
    #[schema(value_type = Value)]
    pub result: Option<ExactJson>,
    pub error: Option<Cause>,
    pub superseded_by: Option<i64>,
    /// The run that retries this one.
    pub retried_as: Option<i64>,
    pub next_attempt_at: Option<Time>,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Parts {
    pub total: i64,
    pub succeeded: i64,
    pub failed: i64,
}

/// The last four are final. More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Retrying,
    CancelRequested,
    Succeeded,
    Failed,
    Cancelled,
    Superseded,
}

impl RunState {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Running,
        Self::Retrying,
        Self::CancelRequested,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Superseded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::CancelRequested => "cancel_requested",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Superseded => "superseded",
        }
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled | Self::Superseded)
    }

    /// The condition on a `job` that is a run in this state. The view is asked only about a run
    /// with parts, since it costs a lookup for each row.
    fn condition(self) -> String {
        let with_parts = format!(
            "when phase = 'parts' then (select state from syncfleet.runs where id = job.id) = '{self}'"
        );
        let open = |rule| {
            format!("outcome is null and stop is null and case {with_parts} else {rule} end")
        };
        match self {
            Self::Queued => open("phase <> 'running' and attempts = 0"),
            Self::Running => open("phase = 'running'"),
            Self::Retrying => open("phase <> 'running' and attempts > 0"),
            Self::CancelRequested => "outcome is null and stop is not null".into(),
            _ => format!("outcome = '{self}'"),
        }
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    pub task: Option<String>,
    #[param(inline)]
    pub state: Option<RunState>,
    /// Such as `players:league=39:season=2022`.
    pub scope: Option<String>,
    /// The previous page's `next`.
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    pub cursor: Option<i64>,
    #[param(value_type = Option<i64>, minimum = 1, maximum = 200, default = 50)]
    pub limit: Limit,
}

/// The tasks that have routed jobs open, at one index lookup each.
const OPEN_TASKS: &str = "
    with recursive found (task) as (
        (select task from syncfleet.jobs where outcome is null and routed order by task limit 1)
        union all
        select (select task from syncfleet.jobs where outcome is null and routed and task > found.task
                order by task limit 1)
        from found where task is not null
    ) select task from found";

impl RunFilter {
    /// Queries that together find the ids, over `$1` task, `$2` scope, `$3` cursor and `$4` limit.
    fn sources(&self) -> Vec<String> {
        let state = self.state.map_or_else(|| "true".into(), RunState::condition);
        let runs = "select id from syncfleet.jobs job
                    where run_id is null and ($1::text is null or task between $1 and $1)";
        // Given `column = value`, the planner likes to walk the primary key, which takes long when
        // the matches are old. Asked for a range in this order, it must use the index on both.
        let by = |column: &str, value: &str, only: &str| {
            format!(
                "{runs} and {only} and {column} >= {value} and ({column}, id) < ({value}, $3)
                 order by {column} desc, id desc limit $4"
            )
        };
        // The sum keeps it off the primary key too.
        let sorted = |only: &str| {
            format!("{runs} and {only} and {state} and id + 0 < $3 order by id + 0 desc limit $4")
        };
        let open = || {
            let tasks = if self.task.is_some() { "select $1" } else { OPEN_TASKS };
            let of_task =
                by("task", "open.name", &format!("outcome is null and routed and {state}"));
            vec![
                format!("select id from ({tasks}) open (name), lateral ({of_task}) newest"),
                sorted("outcome is null and not routed"),
            ]
        };
        let finished = || by("task", "$1", &format!("outcome is not null and {state}"));
        match (self.state, &self.task, &self.scope) {
            (Some(state), _, Some(_)) if !state.is_final() => {
                vec![sorted("scope = $2 and role <> 'part'")]
            }
            (_, _, Some(_)) => vec![by("scope", "$2", &state)],
            (None | Some(RunState::Succeeded), None, _) => {
                vec![format!("{runs} and {state} and id < $3 order by id desc limit $4")]
            }
            (None, Some(_), _) => [open(), vec![finished()]].concat(),
            (Some(RunState::Succeeded), Some(_), _) => vec![finished()],
            (Some(state), ..) if state.is_final() => {
                vec![by("outcome", &format!("'{state}'"), "outcome <> 'succeeded'")]
            }
            (Some(_), ..) => open(),
        }
    }
}

pub async fn runs(postgres: &Postgres, filter: &RunFilter) -> Result<List<Run>> {
    let sql = format!(
        "select to_json(runs) from syncfleet.runs
         where id = any(array(select id from (({})) found order by id desc limit $4))
         order by id desc",
        filter.sources().join(") union all (")
    );
    let (cursor, limit) = (filter.cursor.unwrap_or(i64::MAX), filter.limit.and_one());
    let query = query!(AssertSqlSafe(sql), &filter.task, &filter.scope, cursor, limit);
    let runs = read::json(postgres, query).await?;
    Ok(List::page(runs, filter.limit, |run: &Run| run.id.to_string()))
}

/// The runs in the order of `ids`. One that does not exist is left out.
pub async fn runs_by_id(postgres: &Postgres, ids: &[i64]) -> Result<Vec<Run>> {
    let runs = postgres.fetch(|| query!("select syncfleet.runs_as_json($1)", ids)).await?;
    Ok(runs.into_iter().map(|(Json(run),)| run).collect())
}
