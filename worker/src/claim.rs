//! Step one of the job cycle: one loop for each provider claims as many jobs as there are free slots.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use syncfleet_shared::{
    StoreError,
    config::Priority,
    entry::parse_member,
    redis::{Claim, Claimed},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    batcher::RETRY,
    engine::Engine,
    lease::{Lease, trusted},
    queue::Queue,
    settle,
    slots::Taken,
    start::{self, Unstarted},
};

/// A wake can be lost in ways that no connection notices, so an idle worker looks this often.
const IDLE: Duration = Duration::from_secs(30);
/// Under a large concurrency, batches of this size keep both stores busy at once.
const MAX_BATCH: usize = 256;
/// A start that takes longer is waiting for a lock, and the next claim need not.
const SLOW_START: Duration = Duration::from_millis(100);

pub async fn serve(engine: Arc<Engine>, queue: Arc<Queue>, shutdown: CancellationToken) {
    let mut tasks = queue.tasks.clone();
    let mut wait = Duration::ZERO;
    loop {
        let ready = async {
            if !wait.is_zero() {
                let _ = timeout(wait, queue.woken.notified()).await;
            }
            engine.postgres_is_up().await;
            engine.slots.take(queue.index, MAX_BATCH).await
        };
        let slots = tokio::select! {
            biased;
            () = shutdown.cancelled() => return,
            () = engine.abandoned.cancelled() => return,
            slots = ready => slots,
        };

        // Restoring holds no slots, so a Cluster shard that is down leaves them to other providers.
        wait = match claim(&engine, &queue, &mut tasks, slots).await {
            Ok(Some(wait)) => wait.min(IDLE),
            claimed => {
                if let Err(error) = claimed {
                    tracing::debug!(%error, provider = queue.provider, "cannot claim");
                    sleep(RETRY).await;
                }
                shutdown.run_until_cancelled(restore(&engine, &queue)).await;
                Duration::ZERO
            }
        };
    }
}

async fn restore(engine: &Engine, queue: &Queue) {
    while engine.stores.restore_budget(&queue.provider).await.is_err()
        && !engine.abandoned.is_cancelled()
    {
        sleep(RETRY).await;
    }
}

/// Returns how long to wait before the next claim, or `None` if the budget must be restored.
async fn claim(
    engine: &Arc<Engine>,
    queue: &Arc<Queue>,
    tasks: &mut [(String, Priority)],
    mut slots: Taken,
) -> Result<Option<Duration>, StoreError> {
    let fleet = &engine.stores.config.fleet;
    let uuid = uuid::Uuid::new_v4();
    let owner: Arc<str> = uuid.to_string().into();
    let trusted_until = Instant::now() + trusted(fleet.lease.ttl());
    let claim = Claim {
        provider: &queue.provider,
        owner: &owner,
        lease: fleet.lease.ttl(),
        busy_recheck: fleet.busy_recheck,
        most: slots.count(),
        limits: &queue.limits(),
        tasks,
    };
    let incarnation = engine.stores.postgres.incarnation();
    let Claimed::Jobs { members, ask_again } = engine.stores.redis.claim(&claim).await? else {
        return Ok(None);
    };

    let mut jobs = Vec::with_capacity(members.len());
    for member in members {
        let parsed = parse_member(&member)
            .and_then(|(job, task)| Some((job, engine.tasks.get(task)?.clone())));
        let lease = |job| Lease::new(job, queue.index, member, owner.clone(), trusted_until);
        match parsed {
            Some((job, known)) => {
                jobs.push(Unstarted {
                    known,
                    held: engine.leases.hold(lease(job)),
                    slot: slots.split_one(),
                });
            }
            None => {
                let lease = Arc::new(lease(0));
                tracing::warn!(member = lease.member, "dropping a queue entry that names no job");
                settle::settle(queue, lease, None).await;
            }
        }
    }
    if !jobs.is_empty() {
        take_turns(tasks);
        let is_full = jobs.len() == MAX_BATCH;
        drop(slots);
        let starting =
            engine.jobs.spawn(start::start(engine.clone(), queue.clone(), uuid, incarnation, jobs));
        // Slots that are freed meanwhile add up to one batch, rather than a round trip each.
        if !is_full {
            let _ = timeout(SLOW_START, starting).await;
        }
    }
    Ok(Some(ask_again.unwrap_or(IDLE)))
}

/// Moves each priority's first task behind its equals.
fn take_turns(tasks: &mut [(String, Priority)]) {
    tasks.chunk_by_mut(|a, b| a.1 == b.1).for_each(|equals| equals.rotate_left(1));
}
