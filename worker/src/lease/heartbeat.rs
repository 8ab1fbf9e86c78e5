//! Renews leases, and stops the jobs that have lost theirs or were cancelled.
//!
//! It has a thread and connections of its own, so that no job can starve it.

use std::{collections::HashMap, sync::Arc, time::Instant};

use futures_util::future::join_all;
use syncfleet_shared::{Stores, store::redis::RedisError};
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    WorkerError,
    batcher::RETRY,
    engine::Engine,
    lease::{Lease, Stop, trusted},
    provider::served::Queue,
};

/// A lease with a lock takes several commands to renew, and no script may keep Redis for long.
const BATCH: usize = 100;

/// The heartbeat ends when the guard is dropped.
pub fn spawn(engine: Arc<Engine>) -> Result<DropGuard, WorkerError> {
    let io = |error| WorkerError::Io("start the heartbeat".into(), error);
    let stores = engine.stores.apart()?;
    let end = CancellationToken::new();
    let guard = end.clone().drop_guard();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(io)?;
    let beat = async move {
        let renewals =
            join_all(engine.queues.iter().map(|queue| keep_leases(&engine, &stores, queue)));
        let pulse = engine.pulse.keep(stores.config.fleet.lease.ttl());
        end.run_until_cancelled(async {
            tokio::join!(renewals, watch_for_stops(&engine, &stores), pulse)
        })
        .await;
    };
    std::thread::Builder::new()
        .name("heartbeat".into())
        .spawn(move || runtime.block_on(beat))
        .map_err(io)?;
    Ok(guard)
}

async fn keep_leases(engine: &Engine, stores: &Stores, queue: &Queue) {
    let policy = stores.config.fleet.lease;
    let leases = || engine.leases.all().into_iter().filter(|lease| lease.queue == queue.index);

    let renewals = async {
        loop {
            let next = tokio::time::Instant::now() + policy.heartbeat();
            let renewable: Vec<_> = leases().filter(|lease| !lease.has_lapsed()).collect();
            renewable.iter().for_each(|lease| lease.renewing());
            if renew(stores, queue, &renewable).await.is_ok() {
                sleep_until(next).await;
            } else {
                sleep(RETRY.min(policy.heartbeat())).await;
            }
        }
    };
    // Apart from the renewals, because one of them may hang until its timeout.
    let watchdog = async {
        loop {
            sleep(policy.ttl() / 30).await;
            leases().for_each(|lease| _ = lease.reason_to_stop());
        }
    };
    tokio::select! {
        () = renewals => {}
        () = watchdog => {}
    }
}

async fn renew(stores: &Stores, queue: &Queue, leases: &[Arc<Lease>]) -> Result<(), RedisError> {
    let ttl = stores.config.fleet.lease.ttl();
    let mut tickets = queue.gate.tickets();
    for batch in leases.chunks(BATCH) {
        let asked = Instant::now();
        let pairs: Vec<_> =
            batch.iter().map(|lease| (lease.member.as_str(), &*lease.owner)).collect();
        let held =
            stores.redis.renew(&queue.provider, ttl, &pairs, &std::mem::take(&mut tickets)).await?;
        for (lease, held) in batch.iter().zip(held) {
            if held {
                lease.trust_until(asked + trusted(ttl));
            } else {
                lease.stop(Stop::Outage);
            }
        }
    }
    Ok(())
}

/// Asks PostgreSQL, so that a cancellation arrives whatever has become of Redis.
async fn watch_for_stops(engine: &Engine, stores: &Stores) {
    let sql = "select id, token from syncfleet.jobs
               where id = any($1) and stop is null and (outcome is null or outcome <> 'superseded')";
    loop {
        let next = tokio::time::Instant::now() + stores.config.fleet.lease.heartbeat();
        let started = |lease: Arc<Lease>| Some((*lease.token.get()?, lease));
        let leases: Vec<_> = engine.leases.all().into_iter().filter_map(started).collect();
        let jobs: Vec<_> = leases.iter().map(|(_, lease)| lease.job).collect();
        if !jobs.is_empty()
            && let Ok(rows) = stores.postgres.fetch(|| sqlx::query_as(sql).bind(&jobs)).await
        {
            let tokens: HashMap<i64, i32> = rows.into_iter().collect();
            for (_, lease) in
                leases.iter().filter(|(token, lease)| tokens.get(&lease.job) != Some(token))
            {
                lease.stop(Stop::Refused);
            }
        }
        sleep_until(next).await;
    }
}
