//! Step two of the job cycle: PostgreSQL hands out each claimed job's params and token, or refuses it.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use syncfleet_shared::{
    Stores,
    store::{
        postgres::{
            PostgresError,
            start::{self, Answer, Start, Starts},
        },
        redis::Due,
    },
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;
use uuid::Uuid;

use super::{
    settle::Settle,
    slots::{Slots, Taken},
};
use crate::{
    batcher::{Batcher, RETRY},
    job::{self, Attempt, Handler, Tools},
    lease::{Held, Lease, Leases},
    provider::Provider,
};

/// From this many recoveries on, a job never shares a worker with another such.
const SUSPECT: u32 = 2;
const SOON: Option<Due> = Some(Due::In(Duration::from_secs(1)));

/// What it takes to bring one provider's jobs from their claim to their settling.
pub struct Cycle {
    pub worker: String,
    pub stores: Stores,
    pub provider: Arc<Provider>,
    pub tasks: HashMap<String, (Arc<Tools>, Option<Handler>)>,
    pub slots: Arc<Slots>,
    pub leases: Arc<Leases>,
    /// Held by the one job at a time that may have killed a worker before.
    pub suspect: Arc<Semaphore>,
    pub settlements: Batcher<Settle, ()>,
    /// Each job until it has been settled.
    pub jobs: TaskTracker,
    /// Cancelled when the worker's own future is gone.
    pub abandoned: CancellationToken,
}

/// The jobs of one claim.
pub struct Batch {
    pub owner: Uuid,
    /// The database's, at the claim.
    pub incarnation: Arc<str>,
    pub jobs: Vec<Unstarted>,
}

pub struct Unstarted {
    pub tools: Arc<Tools>,
    pub held: Held,
    pub slot: Taken,
}

impl Cycle {
    pub(super) async fn start(self: Arc<Self>, batch: Batch) {
        let mut suspect = self.suspect.clone().try_acquire_owned().ok();
        let Some(answers) = self.ask_within_a_lease(&batch, suspect.is_some()).await else {
            return self.give_up(batch).await;
        };
        let touched =
            Vec::from_iter(answers.iter().flat_map(|it| it.touched.iter().flatten().copied()));
        let mut answers: HashMap<_, _> =
            answers.into_iter().map(|answer| (answer.id, answer)).collect();

        let mut refused = Vec::new();
        for job in batch.jobs {
            match answers.remove(&job.held.lease.job).map_or(Err(None), read) {
                Ok(start) => {
                    let suspect = suspect.take_if(|_| start.detail.recoveries >= SUSPECT);
                    self.jobs.spawn(self.clone().execute(job, start, suspect));
                }
                Err(due) => refused.push(self.settle(job.held.lease.clone(), due)),
            }
        }
        drop(suspect);
        if !refused.is_empty() {
            tokio::join!(join_all(refused), self.stores.announce_jobs(&touched));
        }
    }

    async fn execute(
        self: Arc<Self>,
        job: Unstarted,
        start: Start,
        suspect: Option<OwnedSemaphorePermit>,
    ) {
        let Unstarted { tools, held, slot } = job;
        let lease = held.lease.clone();
        lease.started.store(true, Relaxed);
        let handler = self.tasks.get(&tools.task.name).and_then(|(_, handler)| handler.as_ref());
        let attempt = Attempt::new(tools, lease.clone(), start);
        let span = attempt.span();
        let due = job::run(attempt, handler).instrument(span).await;
        drop((held, slot, suspect));
        self.settle(lease, due).await;
    }

    pub(super) async fn settle(&self, lease: Arc<Lease>, due: Option<Due>) {
        self.settlements.submit(Settle { lease, due }).await;
    }

    async fn ask_within_a_lease(&self, batch: &Batch, takes_suspect: bool) -> Option<Vec<Answer>> {
        let (Stores { config, postgres, .. }, jobs) = (&self.stores, &batch.jobs);
        let starts = Starts {
            jobs: jobs.iter().map(|job| job.held.lease.job).collect(),
            tasks: jobs.iter().map(|job| job.tools.task.name.as_str()).collect(),
            owner: batch.owner,
            worker: &self.worker,
            fleet: &config.fleet,
            takes_suspect,
        };
        // Without its lease, a start would take the job away from whoever holds it now. And in
        // another incarnation of the database than it was claimed for, its id may be another job's.
        let leased = || {
            postgres.incarnation() == batch.incarnation
                && jobs.iter().all(|job| job.held.lease.reason_to_stop().is_none())
        };
        let ask = async || {
            let mut tx = postgres.begin().await?;
            let answers = starts.ask(&mut tx, self.stores.are_steady()).await?;
            if !leased() {
                tx.rollback().await;
                return Ok(None);
            }
            tx.commit().await.map(|()| Some(answers))
        };
        let began = Instant::now();
        while leased() && began.elapsed() < config.fleet.lease.ttl() {
            match ask().await {
                Ok(answers) => return answers,
                Err(error) => note(&error),
            }
            sleep(RETRY).await;
        }
        None
    }

    /// Lets other workers have the jobs, and undoes any start that PostgreSQL made without our hearing.
    async fn give_up(&self, Batch { owner, jobs, .. }: Batch) {
        let ids = Vec::from_iter(jobs.iter().map(|job| job.held.lease.job));
        let undo = async {
            let undo = || start::undo(&self.stores.postgres, &ids, owner);
            while undo().await.inspect_err(note).is_err_and(|error| error.is_outage()) {
                sleep(RETRY).await;
            }
        };
        let requeue = jobs.into_iter().map(|job| self.settle(job.held.lease.clone(), SOON));
        tokio::join!(join_all(requeue), self.abandoned.run_until_cancelled(undo));
    }
}

/// The start, or else when Redis should offer the job again.
fn read(answer: Answer) -> Result<Start, Option<Due>> {
    // A wait is measured by Redis's own clock, in case that is ahead of PostgreSQL's.
    let wait = answer.wait.map(|millis| Due::In(Duration::from_millis(millis.unsigned_abs())));
    let (job, due) = (answer.id, wait.or(answer.due.map(Due::At)));
    answer.start().ok_or(due)?.map_err(|error| {
        tracing::error!(job, %error, "cannot read a job's saved state");
        SOON
    })
}

fn note(error: &PostgresError) {
    if !error.is_outage() && !error.is_conflict() {
        tracing::error!(%error, "cannot start jobs");
    }
}
