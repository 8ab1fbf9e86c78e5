//! Step four of the job cycle: a job's report to PostgreSQL, and the batches that carry those
//! which come with no write of the user's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::{postgres::PgArguments, query::QueryAs};
use syncfleet_shared::model::failure::{Category, Failure};
use tokio::time::{Instant, sleep};

use crate::{
    batcher::{Inbox, RETRY, Waiter},
    engine::Engine,
    job::Progress,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The job goes on.
    #[default]
    Saved,
    FannedOut,
    Succeeded,
    Failed,
    HandedBack,
}

/// What `syncfleet.commit_job` reads. It asks whether a key is there, so what is unset is left out.
#[derive(Clone, Default, Serialize)]
pub struct Report {
    pub event: Event,
    /// The saves before this one. Left out of a report that may be applied twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saves: Option<i32>,
    pub rows: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    /// Until the slow retry, if there is to be one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub uncertain: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_on_failure: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outage: bool,
}

impl Report {
    pub fn of(event: Event) -> Self {
        Self { event, ..Self::default() }
    }
}

/// A row of `syncfleet.calls`.
#[derive(Clone, Serialize)]
pub struct CallRecord {
    pub run_id: i64,
    pub job_id: i64,
    pub token: i32,
    pub number: u32,
    pub started_at: Timestamp,
    pub duration_ms: u32,
    pub status: Option<u16>,
    pub request: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<Category>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<BTreeMap<String, f64>>,
}

pub struct Commit {
    pub job: i64,
    pub token: i32,
    /// As JSON. `None` is an action's plain success.
    pub report: Option<String>,
    pub calls: Vec<CallRecord>,
    /// Until when it may wait for others to share its transaction.
    pub leave: Instant,
}

/// A thirty-second of the job's own time, which costs its slot little and spares PostgreSQL a
/// transaction for each of the slow jobs that end close together. Quick jobs never wait.
pub fn linger(job_took: Duration) -> Duration {
    Duration::from_millis((job_took.as_millis() / 32).min(10) as u64)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    Committed,
    /// It was committed before, and the reply was lost.
    Repeated,
    Stopped,
    Fenced,
}

#[derive(Debug, Default)]
pub struct Committed {
    pub verdict: Verdict,
    /// The job's saves before this report.
    pub saves: i32,
    /// Unix milliseconds, if the job is still open.
    pub due: Option<i64>,
    /// Other jobs whose place in Redis has changed.
    pub touched: Vec<i64>,
}

/// An error is PostgreSQL's objection to this very report.
pub type CommitResult = Result<Committed, String>;

pub type Row = (i64, String, Option<i32>, Option<i64>, Option<Vec<i64>>);

impl From<Row> for Committed {
    fn from((_, verdict, saves, due, touched): Row) -> Self {
        let verdict = match verdict.as_str() {
            "committed" => Verdict::Committed,
            "repeated" => Verdict::Repeated,
            "stopped" => Verdict::Stopped,
            _ => Verdict::Fenced,
        };
        if verdict == Verdict::Fenced {
            syncfleet_shared::observe::metrics::fenced_write();
        }
        Self { verdict, saves: saves.unwrap_or(0), due, touched: touched.unwrap_or_default() }
    }
}

pub fn calls_json<'a>(calls: impl Iterator<Item = &'a CallRecord>) -> Option<String> {
    let calls: Vec<_> = calls.collect();
    if calls.is_empty() { None } else { serde_json::to_string(&calls).ok() }
}

/// It gives no row for a plain success that was committed.
pub fn query<'q>(commits: &[&Commit]) -> QueryAs<'q, sqlx::Postgres, Row, PgArguments> {
    sqlx::query_as("select * from syncfleet.commit_jobs($1, $2, $3, $4)")
        .bind(commits.iter().map(|commit| commit.job).collect::<Vec<_>>())
        .bind(commits.iter().map(|commit| commit.token).collect::<Vec<_>>())
        .bind(commits.iter().map(|commit| commit.report.clone()).collect::<Vec<_>>())
        .bind(calls_json(commits.iter().flat_map(|commit| &commit.calls)))
}

pub async fn serve(engine: Arc<Engine>, mut inbox: Inbox<Commit, CommitResult>) {
    while let Some(mut pending) = inbox.next_by(|commit| commit.leave).await {
        // Answers are matched by job, and an old holder's report may lie beside its successor's.
        while !pending.is_empty() {
            let mut jobs = std::collections::HashSet::with_capacity(pending.len());
            let (batch, later) =
                pending.into_iter().partition(|(commit, _)| jobs.insert(commit.job));
            pending = later;
            // One report that PostgreSQL objects to must not fail the others.
            for waiter in commit(&engine, batch).await {
                commit(&engine, vec![waiter]).await;
            }
        }
    }
}

/// Waits out an outage. Returns the reports of a batch that failed, to be tried one by one.
async fn commit(
    engine: &Engine,
    mut batch: Vec<Waiter<Commit, CommitResult>>,
) -> Vec<Waiter<Commit, CommitResult>> {
    loop {
        batch.retain(|(_, answer)| !answer.is_closed());
        let commits: Vec<_> = batch.iter().map(|(commit, _)| commit).collect();
        if commits.is_empty() {
            return Vec::new();
        }
        match engine.stores.postgres.fetch(|| query(&commits)).await {
            Ok(rows) => {
                let mut rows: HashMap<_, _> = rows.into_iter().map(|row| (row.0, row)).collect();
                for (commit, answer) in batch {
                    let _ = answer.send(Ok(rows
                        .remove(&commit.job)
                        .map(Committed::from)
                        .unwrap_or_default()));
                }
                return Vec::new();
            }
            Err(error) if error.is_outage() || error.is_conflict() || error.is_impatience() => {
                sleep(RETRY).await
            }
            Err(_) if batch.len() > 1 => return batch,
            Err(error) => {
                batch.into_iter().for_each(|(_, answer)| _ = answer.send(Err(error.to_string())));
                return Vec::new();
            }
        }
    }
}
