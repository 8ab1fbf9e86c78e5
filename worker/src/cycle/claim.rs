//! Step one of the job cycle: one loop for each provider claims as many jobs as there are free slots.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use syncfleet_shared::{
    StoreError,
    config::Priority,
    model::entry::parse_member,
    store::redis::{Claim, Claimed},
};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    slots::Taken,
    start::{Batch, Cycle, Unstarted},
};
use crate::{
    batcher::RETRY,
    lease::{Lease, trusted},
};

/// A wake can be lost in ways that no connection notices, so an idle worker looks this often.
const IDLE: Duration = Duration::from_secs(30);
/// Under a large concurrency, batches of this size keep both stores busy at once.
const MAX_BATCH: usize = 256;
/// A start that takes longer is waiting for a lock, and the next claim need not.
const SLOW_START: Duration = Duration::from_millis(100);

pub async fn claim(cycle: Arc<Cycle>, shutdown: CancellationToken) {
    let Cycle { stores, provider, abandoned, .. } = &*cycle;
    let mut tasks =
        Vec::from_iter(provider.tasks.iter().map(|task| (task.name.clone(), task.priority)));
    let mut wait = Duration::ZERO;
    loop {
        let ready = async {
            if !wait.is_zero() {
                let _ = timeout(wait, provider.woken.notified()).await;
            }
            stores.postgres.wait_until_up().await;
            cycle.slots.take(provider.index, MAX_BATCH).await
        };
        let slots = tokio::select! {
            biased;
            () = shutdown.cancelled() => return,
            () = abandoned.cancelled() => return,
            slots = ready => slots,
        };

        // Restoring holds no slots, so a Cluster shard that is down leaves them to other providers.
        wait = match claim_batch(&cycle, &mut tasks, slots).await {
            Ok(Some(wait)) => wait.min(IDLE),
            claimed => {
                if let Err(error) = claimed {
                    tracing::debug!(%error, provider = provider.name, "cannot claim");
                    sleep(RETRY).await;
                }
                let restore = async {
                    while stores.restore_budget(&provider.name).await.is_err()
                        && !abandoned.is_cancelled()
                    {
                        sleep(RETRY).await;
                    }
                };
                shutdown.run_until_cancelled(restore).await;
                Duration::ZERO
            }
        };
    }
}

/// Returns how long to wait before the next claim, or `None` if the budget must be restored.
async fn claim_batch(
    cycle: &Arc<Cycle>,
    tasks: &mut [(String, Priority)],
    mut slots: Taken,
) -> Result<Option<Duration>, StoreError> {
    let Cycle { stores, provider, .. } = &**cycle;
    let (fleet, incarnation) = (&stores.config.fleet, stores.postgres.incarnation());
    let mut batch = Batch { owner: uuid::Uuid::new_v4(), incarnation, jobs: Vec::new() };
    let owner: Arc<str> = batch.owner.to_string().into();
    let trusted_until = Instant::now() + trusted(fleet.lease.ttl());
    let claim = Claim {
        provider: &provider.name,
        owner: &owner,
        lease: fleet.lease.ttl(),
        busy_recheck: fleet.busy_recheck,
        most: slots.count(),
        limits: &provider.limits(),
        tasks,
    };
    let Claimed::Jobs { members, ask_again } = stores.redis.claim(&claim).await? else {
        return Ok(None);
    };

    for member in members {
        let lease = |job| Lease::new(job, provider.index, &member, owner.clone(), trusted_until);
        match parse_member(&member).and_then(|(job, task)| Some((job, cycle.tasks.get(task)?))) {
            Some((job, (tools, _))) => {
                let (held, slot) = (cycle.leases.hold(lease(job)), slots.split_one());
                batch.jobs.push(Unstarted { tools: tools.clone(), held, slot });
            }
            None => {
                tracing::warn!(member, "dropping a queue entry that names no job");
                cycle.settle(Arc::new(lease(0)), None).await;
            }
        }
    }
    if !batch.jobs.is_empty() {
        take_turns(tasks);
        let is_full = batch.jobs.len() == MAX_BATCH;
        drop(slots);
        let starting = cycle.jobs.spawn(cycle.clone().start(batch));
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
