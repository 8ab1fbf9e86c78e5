//! What a job has to tell PostgreSQL with its next report.

use std::sync::MutexGuard;

use serde::{Deserialize, Serialize};
use syncfleet_shared::{
    config::Kind,
    locked,
    model::{entry::Role, failure::Failure},
};
use tokio::time::Instant;

use super::{Job, pages::Page};
use crate::{
    cycle::{
        commit::{CallRecord, Commit, Committed, Event, Report, Verdict},
        start::Start,
    },
    lease::Stop,
};

/// Where a later start resumes. It is merged into what is stored, so a report without a page
/// cannot undo a page that was committed without our hearing of it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<Box<Page>>,
    /// Fast retries spent on the current call, which going back to the queue must not renew.
    pub failed_calls: u32,
    /// Each one changes the Idempotency-Key.
    pub invalid_results: u32,
    /// By how much the provider has brought this retry forward.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub early_ms: Option<u64>,
    /// How long a manual sync has waited out holds since its last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_ms: Option<u64>,
    /// The token of a start that was handed back with every reply committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_token: Option<i32>,
}

pub struct Ledger {
    pub unrecorded: Vec<CallRecord>,
    pub calls: u32,
    pub failed_calls: u32,
    pub invalid_results: u32,
    /// Whether a call may have taken effect.
    pub uncertain: bool,
    /// The calls since the last committed page that the provider may have carried out.
    pub uncommitted_calls: u32,
    pub early_ms: Option<u64>,
    pub held_ms: Option<u64>,
}

impl Ledger {
    pub fn new(start: &Start) -> Self {
        let progress = start.detail.progress.as_ref();
        Self {
            unrecorded: Vec::new(),
            calls: 0,
            failed_calls: progress.map_or(0, |progress| progress.failed_calls),
            invalid_results: progress.map_or(0, |progress| progress.invalid_results),
            uncertain: false,
            uncommitted_calls: progress
                .is_some_and(|it| it.clean_token != Some(start.token - 1))
                .into(),
            early_ms: progress.and_then(|progress| progress.early_ms),
            held_ms: progress.and_then(|progress| progress.held_ms),
        }
    }

    pub fn page_committed(&mut self) {
        (self.uncommitted_calls, self.held_ms) = (0, self.held_ms.and(Some(0)));
    }

    pub fn end_fast_retries(&mut self) {
        self.failed_calls = 0;
    }
}

impl Job {
    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        locked(&self.ledger)
    }

    /// Completes a report. Calls stay in the ledger until a commit is known to have taken them.
    pub(super) fn commit_of(&self, mut report: Report) -> Commit {
        let ledger = self.ledger();
        let plain = report.event == Event::Succeeded
            && report.result.is_none()
            && report.rows == 0
            && self.role() == Role::Run
            && self.task().kind == Kind::Action;
        let progress = report.progress.get_or_insert_default();
        (progress.failed_calls, progress.invalid_results) =
            (ledger.failed_calls, ledger.invalid_results);
        (progress.early_ms, progress.held_ms) = (ledger.early_ms, ledger.held_ms);
        let is_clean = report.event == Event::HandedBack && ledger.uncommitted_calls == 0;
        progress.clean_token = is_clean.then_some(self.start.token);
        report.uncertain |= ledger.uncertain;
        report.outage = self.lease.reason_to_stop() == Some(Stop::Outage);
        report.has_on_failure = !self.task().on_failure.is_empty();
        let report = (!plain).then(|| serde_json::to_string(&report).unwrap_or_default());
        Commit {
            job: self.lease.job,
            token: self.start.token,
            report,
            calls: ledger.unrecorded.clone(),
            leave: Instant::now(),
        }
    }

    /// Drops the first `count` calls from the ledger. The caller holds `saves`.
    pub(super) fn recorded(&self, count: usize) {
        self.ledger().unrecorded.drain(..count);
    }

    /// Sends a report that the job goes on after, and stops the job if it is refused.
    /// It returns only once PostgreSQL has taken a write. The caller holds `saves`.
    pub(super) async fn save(&self, report: Report) -> Result<Committed, Failure> {
        let commit = self.commit_of(report);
        let calls = commit.calls.len();
        let committed = match self.clock.paused(self.engine.commits.submit(commit)).await {
            Some(Ok(committed)) => committed,
            Some(Err(objection)) => {
                return Err(Failure::new(
                    syncfleet_shared::model::failure::Category::Write,
                    objection,
                ));
            }
            None => self.stop(Stop::Shutdown).await,
        };
        self.recorded(calls);
        match committed.verdict {
            Verdict::Committed | Verdict::Repeated => Ok(committed),
            Verdict::Stopped | Verdict::Fenced => self.stop(Stop::Refused).await,
        }
    }

    /// Records the calls so far, so that they and their usage outlive this process.
    pub(super) async fn save_calls(&self) -> Result<(), Failure> {
        let _saves = self.saves.lock().await;
        self.save(Report::of(Event::Saved)).await.map(drop)
    }
}
