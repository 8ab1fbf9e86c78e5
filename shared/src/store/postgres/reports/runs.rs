//! A run, and its states.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::Number;
use sqlx::types::Json;
use utoipa::ToSchema;

use super::{Cause, ExactJson, Time};
use crate::{
    model::clipped,
    store::postgres::{Postgres, Result, query},
};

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
    /// The latest that its work has reported.
    pub progress: Option<Reported>,
    pub calls: i64,
    /// Calls whose reply had no usage.
    pub unmetered_calls: i64,
    /// Not counting those that it set aside.
    pub rows: i64,
    pub rejected: i64,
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

/// How far a run's work says that it has got.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reported {
    #[schema(value_type = Option<f64>)]
    pub done: Option<Number>,
    #[schema(value_type = Option<f64>)]
    pub total: Option<Number>,
    /// Cut short at 500 bytes.
    pub message: Option<String>,
}

impl Reported {
    pub fn storable(self) -> Self {
        let storable = |text: String| clipped(&text.replace('\0', "\u{fffd}"), 500).into();
        Self { message: self.message.filter(|text| !text.is_empty()).map(storable), ..self }
    }

    /// From 0 to 1.
    pub fn share(&self) -> Option<f64> {
        let (done, total) = (self.done.as_ref()?.as_f64()?, self.total.as_ref()?.as_f64()?);
        (total > 0.0).then(|| (done / total).clamp(0.0, 1.0))
    }
}

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.done.as_ref().map(|done| match &self.total {
            Some(total) => format!("{done} of {total}"),
            None => done.to_string(),
        });
        f.write_str(&Vec::from_iter(count.into_iter().chain(self.message.clone())).join(": "))
    }
}

/// The last four are final. More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Retrying,
    Awaiting,
    CancelRequested,
    Succeeded,
    Failed,
    Cancelled,
    Superseded,
}

impl RunState {
    pub const ALL: [Self; 9] = [
        Self::Queued,
        Self::Running,
        Self::Retrying,
        Self::Awaiting,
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
            Self::Awaiting => "awaiting",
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
            Self::Queued => open("phase not in ('running', 'awaiting') and attempts = 0"),
            Self::Running => open("phase = 'running'"),
            Self::Retrying => open("phase not in ('running', 'awaiting') and attempts > 0"),
            Self::Awaiting => open("phase = 'awaiting'"),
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
