//! A run, and its states.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Number;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::{Cause, ExactJson, Time};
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
    pub(super) fn condition(self) -> String {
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

/// The runs in the order of `ids`. One that does not exist is left out.
pub async fn runs_by_id(postgres: &Postgres, ids: &[i64]) -> Result<Vec<Run>> {
    let runs = postgres.fetch(|| query!("select syncfleet.runs_as_json($1)", ids)).await?;
    Ok(runs.into_iter().map(|(Json(run),)| run).collect())
}
