//! One start of one job: its attempt, its report, and what it leaves in Redis.

mod announce;
mod calls;
mod clock;
mod fan_out;
mod handler;
mod input;
mod ledger;
mod pages;
mod then;
mod transaction;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use syncfleet_shared::{
    config::{Kind, Task, Work},
    model::{
        entry::Role,
        failure::{Category, Failure},
        retry::Delay,
    },
    observe::telemetry::continue_trace,
    store::redis::{CallReport, Due},
};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use self::{clock::Clock, ledger::Ledger, transaction::Writes};
pub use self::{
    handler::{Handler, OpenTx},
    ledger::Progress,
    transaction::write_failure,
};
use crate::{
    cycle::{
        commit::{Committed, Event, Report, Verdict, linger},
        settle::settle,
        start::{Start, Unstarted},
    },
    engine::{Engine, Known},
    lease::{Lease, Stop},
    provider::served::Queue,
};

pub struct Job {
    engine: Arc<Engine>,
    queue: Arc<Queue>,
    known: Arc<Known>,
    lease: Arc<Lease>,
    start: Start,
    began: Instant,
    clock: Clock,
    ledger: Mutex<Ledger>,
    /// The job's count of saves. Held during one, since a handler may make several at once.
    saves: tokio::sync::Mutex<i32>,
    /// A handler's transaction, left for the job's outcome to go into.
    last_transaction: Mutex<Option<Box<OpenTx>>>,
}

/// How an attempt's work ended well.
enum Done {
    /// In the same transaction as the user's writes.
    Committed(Event, Committed),
    /// It wrote nothing of the user's, so its report can join a batch.
    Unreported(Box<Report>),
}

pub(crate) async fn execute(
    engine: Arc<Engine>,
    queue: Arc<Queue>,
    Unstarted { known, held, slot }: Unstarted,
    start: Start,
    suspect: Option<OwnedSemaphorePermit>,
) {
    let _ = held.lease.token.set(start.token);
    if start.detail.recovered {
        known.metrics.recoveries.inc();
    }
    let job = Arc::new(Job {
        began: Instant::now(),
        clock: Clock::new(known.task.attempt_timeout),
        ledger: Mutex::new(Ledger::new(&start)),
        saves: tokio::sync::Mutex::new(start.detail.saves),
        last_transaction: Mutex::default(),
        lease: held.lease.clone(),
        engine,
        queue,
        known,
        start,
    });
    let span = continue_trace(job.span(), job.start.detail.traceparent.as_deref());
    let due = job.run().instrument(span).await;
    drop((held, slot, suspect));
    settle(&job.queue, job.lease.clone(), due).await;
}

impl Job {
    pub fn task(&self) -> &Task {
        &self.known.task
    }

    pub fn run_id(&self) -> i64 {
        self.start.detail.run.unwrap_or(self.lease.job)
    }

    /// Counted from 1.
    pub fn attempt(&self) -> u32 {
        self.start.detail.attempts + 1
    }

    fn role(&self) -> Role {
        self.start.detail.role
    }

    fn span(&self) -> tracing::Span {
        let detail = &self.start.detail;
        // At this level, a warning keeps its run however little is logged.
        tracing::error_span!(
            "job",
            run = self.run_id(),
            task = self.task().name,
            scope = detail.scope,
            key = detail.key.as_ref().filter(|key| !key.is_empty()),
            attempt = self.attempt(),
        )
    }

    /// Returns when Redis should offer the job again, if at all.
    async fn run(self: &Arc<Self>) -> Option<Due> {
        let (event, committed) = match self.work().await {
            Ok(Done::Committed(event, committed)) => (event, committed),
            Ok(Done::Unreported(report)) => self.conclude(*report).await?,
            Err(Ended::Failed(failure)) => self.conclude(self.failed(failure)).await?,
            Err(Ended::Stopped(reason)) => self.conclude(self.stopped(reason)).await?,
        };
        self.count(event, &committed);
        if self.has_news(event, &committed) {
            Box::pin(self.announce(event, &committed)).await;
        }
        match committed.verdict {
            // The later holder has its own place in Redis. This is in case it has not.
            Verdict::Fenced => {
                committed.due.map(|_| Due::In(self.engine.stores.config.fleet.lease.ttl()))
            }
            _ => committed.due.map(Due::At),
        }
    }

    fn count(&self, event: Event, committed: &Committed) {
        let metrics = &self.known.metrics;
        let attempts = match event {
            _ if committed.verdict == Verdict::Fenced => return,
            Event::Saved | Event::HandedBack => return,
            Event::Succeeded | Event::FannedOut => &metrics.succeeded,
            Event::Failed if committed.due.is_some() => &metrics.retrying,
            Event::Failed => &metrics.failed,
        };
        attempts.inc();
    }

    async fn work(self: &Arc<Self>) -> Result<Done, Ended> {
        let task = self.task();
        let plans = self.role() == Role::Run && task.each.is_some();
        if task.provider.is_some() && (plans || task.request().is_none()) {
            // The place that its claim reserved would keep calls waiting.
            self.queue.gate.report(CallReport {
                ticket: Some(self.lease.member.clone()),
                ..CallReport::default()
            });
        }
        match (self.role(), &task.work) {
            (Role::OnSuccess | Role::OnFailure, _) => {
                self.guarded(self.finish_without_call()).await
            }
            _ if plans => self.guarded(Box::pin(self.plan())).await,
            (_, Work::Call(request)) => self.guarded(Box::pin(self.fetch_pages(request))).await,
            (_, Work::Handler) => Box::pin(self.handle()).await,
            (_, Work::None) => self.guarded(self.finish_without_call()).await,
        }
    }

    async fn finish_without_call(&self) -> Result<Done, Failure> {
        self.finish(&Writes::default(), Report::of(Event::Succeeded)).await
    }

    /// Drops `work` when the job must stop.
    async fn guarded<T>(&self, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Ended> {
        tokio::select! {
            biased;
            outcome = work => outcome.map_err(Ended::Failed),
            reason = self.must_stop() => Err(Ended::Stopped(reason)),
        }
    }

    async fn must_stop(&self) -> Stop {
        tokio::select! {
            biased;
            _ = self.lease.stopped() => {}
            () = self.clock.expired() => self.lease.stop(Stop::Deadline),
        }
        self.lease.stopped().await
    }

    /// Ends the work from within: [`Job::guarded`] drops it while it waits here.
    async fn stop<T>(&self, reason: Stop) -> T {
        self.lease.stop(reason);
        std::future::pending().await
    }

    fn failed(&self, failure: Failure) -> Report {
        let forgoes_retries =
            self.start.manual && self.task().kind == Kind::Sync && self.role() != Role::OnFailure;
        let (policy, took, mut ledger) =
            (self.task().slow_retry, self.began.elapsed(), self.ledger());
        let stored = |millis: Option<u64>| Duration::from_millis(millis.unwrap_or(0));
        let millis = |time: Duration| time.as_micros().div_ceil(1000) as u64;
        let delay = if forgoes_retries {
            let held = stored(ledger.held_ms);
            let delay = policy.hold(&failure, held);
            delay.inspect(|delay| ledger.held_ms = Some(millis(held + took + delay.wait)))
        } else {
            let early = stored(ledger.early_ms).saturating_sub(took);
            let delay = policy.delay(self.attempt(), &failure, early);
            ledger.early_ms = Some(delay.map_or(0, |delay| millis(delay.early)));
            delay
        };
        let event = match delay {
            Some(Delay { wait, spends_attempt: false, .. }) => {
                tracing::info!(error = %failure, retry_in = ?wait, "job waits, with no attempt spent");
                Event::HandedBack
            }
            Some(Delay { wait, .. }) => {
                tracing::warn!(error = %failure, retry_in = ?wait, "attempt failed");
                Event::Failed
            }
            None => {
                tracing::warn!(error = %failure, "job failed");
                Event::Failed
            }
        };
        ledger.end_fast_retries();
        Report {
            uncertain: failure.uncertain,
            error: Some(failure),
            delay_ms: delay.map(|delay| millis(delay.wait)),
            ..Report::of(event)
        }
    }

    fn stopped(&self, reason: Stop) -> Report {
        if reason == Stop::Deadline {
            let limit = self.task().attempt_timeout;
            return self.failed(Failure::new(
                Category::Deadline,
                format!("the attempt took longer than {limit:?}"),
            ));
        }
        if reason != Stop::Budget {
            tracing::info!(?reason, "job stopped");
        }
        Report::of(Event::HandedBack)
    }

    /// Sends the job's last report, however long PostgreSQL is out. If this gives `None`, the job
    /// leaves Redis as it stands in PostgreSQL, and the rescan brings it back.
    async fn conclude(&self, mut report: Report) -> Option<(Event, Committed)> {
        for _ in 0..3 {
            let event = report.event;
            let mut commit = self.commit_of(report);
            commit.leave += linger(self.began.elapsed());
            report = match self.engine.commits.submit(commit).await? {
                Ok(Committed { verdict: Verdict::Stopped, .. }) => self.stopped(Stop::Refused),
                // Only the scope may have passed on, and then the job is still ours to hand back.
                Ok(Committed { verdict: Verdict::Fenced, due: Some(_), .. })
                    if event != Event::HandedBack =>
                {
                    self.stopped(Stop::Refused)
                }
                Ok(committed) => return Some((event, committed)),
                Err(objection) => self.failed(Failure::new(Category::Write, objection)),
            };
        }
        None
    }

    /// Whether this job's success is the run's.
    fn closes_run(&self) -> bool {
        matches!(self.role(), Role::Run | Role::OnSuccess)
    }
}

enum Ended {
    Failed(Failure),
    Stopped(Stop),
}
