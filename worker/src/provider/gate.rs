//! The way to a provider's budget: every call asks here before it goes, and reports here after.
//!
//! One loop for each provider sends the reports and the asks of all jobs in one script, reports
//! first, so that a hold is in place before anything else is admitted.

use std::{
    collections::HashSet,
    mem::take,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use syncfleet_shared::{
    StoreError,
    config::Priority,
    locked,
    store::{
        postgres::budgets,
        redis::{Admission, Ask, CallReport},
    },
};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, timeout_at},
};

use crate::{batcher::RETRY, engine::Engine, lease::Lease, provider::served::Queue};

const MAX_BATCH: usize = 500;
/// A loss of Redis forgets at most this much of a spent quota.
const SAVE_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Gate {
    state: Mutex<State>,
    poked: Notify,
    unsaved: Notify,
    tickets: AtomicU64,
}

#[derive(Default)]
struct State {
    waiting: Vec<Waiting>,
    reports: Vec<CallReport>,
    /// Tickets that have been asked for and not reported on.
    open: HashSet<String>,
    woken: bool,
    sending: bool,
}

struct Waiting {
    ticket: String,
    lease: Arc<Lease>,
    priority: Priority,
    ask_at: Instant,
    answer: oneshot::Sender<Admission>,
}

/// A call's place in the line, and then among the calls in flight. Dropping it gives that up.
pub struct Ticket<'a> {
    gate: &'a Gate,
    id: Option<String>,
}

impl Ticket<'_> {
    /// Gives up the place, and says how the call went.
    pub fn report(mut self, report: CallReport) {
        self.close(report);
    }

    fn close(&mut self, report: CallReport) {
        if let Some(id) = self.id.take() {
            locked(&self.gate.state).open.remove(&id);
            self.gate.report(CallReport { ticket: Some(id), ..report });
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.close(CallReport::default());
    }
}

impl Gate {
    /// Waits in the line until the answer is anything but [`Admission::Wait`].
    pub async fn ask(
        &self,
        worker: &str,
        lease: &Arc<Lease>,
        priority: Priority,
    ) -> (Ticket<'_>, Admission) {
        let id = format!("{worker}#{}", self.tickets.fetch_add(1, Ordering::Relaxed));
        let ticket = Ticket { gate: self, id: Some(id.clone()) };
        let (answer, admission) = oneshot::channel();
        {
            let mut state = locked(&self.state);
            state.open.insert(id.clone());
            state.waiting.push(Waiting {
                ticket: id,
                lease: lease.clone(),
                priority,
                ask_at: Instant::now(),
                answer,
            });
        }
        self.poked.notify_one();
        (ticket, admission.await.unwrap_or(Admission::Closed(None)))
    }

    pub fn report(&self, report: CallReport) {
        locked(&self.state).reports.push(report);
        self.poked.notify_one();
    }

    /// Something has changed in Redis, so those who wait ask again now.
    pub fn wake(&self) {
        locked(&self.state).woken = true;
        self.poked.notify_one();
    }

    /// For the heartbeat to renew.
    pub fn tickets(&self) -> Vec<String> {
        locked(&self.state).open.iter().cloned().collect()
    }

    pub async fn flushed(&self) {
        let busy = |state: &State| state.sending || !state.reports.is_empty();
        while busy(&locked(&self.state)) {
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Waits until there is something to send.
    async fn next_batch(&self) -> (Vec<CallReport>, Vec<Waiting>) {
        loop {
            // The jobs that were woken together with the first are about to arrive.
            tokio::task::yield_now().await;
            let next = {
                let (mut state, now) = (locked(&self.state), Instant::now());
                let woken = take(&mut state.woken);
                state.waiting.retain(|waiting| !waiting.answer.is_closed());
                let asks: Vec<_> = state
                    .waiting
                    .extract_if(.., |waiting| woken || waiting.ask_at <= now)
                    .take(MAX_BATCH)
                    .collect();
                state.sending = !asks.is_empty() || !state.reports.is_empty();
                if state.sending {
                    return (take(&mut state.reports), asks);
                }
                state.waiting.iter().map(|waiting| waiting.ask_at).min()
            };
            match next {
                Some(time) => _ = timeout_at(time, self.poked.notified()).await,
                None => self.poked.notified().await,
            }
        }
    }
}

pub async fn serve(engine: Arc<Engine>, queue: Arc<Queue>) {
    let gate = &queue.gate;
    for batch in 1.. {
        let (mut reports, waiting) = gate.next_batch().await;
        let limits = queue.limits();
        if limits.rate.is_none() && limits.concurrency.is_none() && limits.quotas.is_empty() {
            // Nothing counts these calls, and one success says as much as a hundred in a row.
            reports.iter_mut().for_each(|report| (report.ticket, report.usage) = (None, None));
            reports.dedup_by(|a, b| {
                a == b && a.breaker != Some(syncfleet_shared::store::redis::Heard::Failure)
            });
        }
        let admissions = loop {
            match send(&engine, &queue, batch, &reports, &waiting).await {
                Ok(admissions) => break admissions,
                Err(_) => sleep(RETRY).await,
            }
        };
        if !limits.quotas.is_empty() || reports.iter().any(|report| report.hold.is_some()) {
            gate.unsaved.notify_one();
        }

        let now = Instant::now();
        let mut still_waiting = Vec::new();
        for (waiting, admission) in waiting.into_iter().zip(admissions) {
            match admission {
                Admission::Wait(wait) => {
                    still_waiting.push(Waiting { ask_at: now + wait, ..waiting })
                }
                _ => _ = waiting.answer.send(admission),
            }
        }
        locked(&gate.state).waiting.splice(..0, still_waiting);
    }
}

async fn send(
    engine: &Engine,
    queue: &Queue,
    batch: u64,
    reports: &[CallReport],
    waiting: &[Waiting],
) -> Result<Vec<Admission>, StoreError> {
    let Engine { stores, id, .. } = engine;
    let asks: Vec<_> = waiting
        .iter()
        .map(|waiting| Ask {
            ticket: &waiting.ticket,
            job: &waiting.lease.member,
            rank: waiting.priority as u8,
        })
        .collect();
    loop {
        let (limits, lease) = (queue.limits(), stores.config.fleet.lease.ttl());
        match stores
            .redis
            .admit(&queue.provider, &limits, lease, (id, batch), reports, &asks)
            .await?
        {
            Some(admissions) => return Ok(admissions),
            None => stores.restore_budget(&queue.provider).await?,
        }
    }
}

/// Copies the hold and the spent quota to PostgreSQL whenever they have changed.
pub async fn keep_saved(engine: Arc<Engine>, queue: Arc<Queue>) {
    loop {
        queue.gate.unsaved.notified().await;
        if save_budget(&engine, &queue).await.is_err() {
            queue.gate.unsaved.notify_one();
        }
        sleep(SAVE_INTERVAL).await;
    }
}

pub async fn save_budget(engine: &Engine, queue: &Queue) -> Result<(), StoreError> {
    let snapshot = engine.stores.redis.inspect(&queue.provider, &[]).await?;
    Ok(budgets::save(&engine.stores.postgres, &queue.provider, &snapshot.budget).await?)
}
