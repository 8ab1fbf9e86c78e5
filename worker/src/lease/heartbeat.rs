//! Renews leases, and stops the jobs that have lost theirs or were cancelled.
//!
//! It has a thread and connections of its own, so that no job can starve it.

use std::{
    collections::HashSet,
    mem::take,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use syncfleet_shared::{
    Stores,
    store::{postgres::start::owners, redis::RedisError},
};
use tokio::time::{MissedTickBehavior, interval, sleep, sleep_until};
use tokio_util::sync::DropGuard;

use super::held::{Lease, Leases, Stop, trusted};
use crate::{
    batcher::RETRY,
    error::WorkerError,
    provider::Provider,
    pulse::{Pulse, apart},
};

/// A lease with a lock takes several commands to renew, and no script may keep Redis for long.
const BATCH: usize = 100;

pub struct Heartbeat {
    pub stores: Stores,
    pub leases: Arc<Leases>,
}

impl Heartbeat {
    /// It ends when the guard is dropped.
    pub fn spawn(
        self,
        providers: Vec<Arc<Provider>>,
        pulse: Pulse,
    ) -> Result<DropGuard, WorkerError> {
        apart("heartbeat", async move {
            let renewals = self.renew_all(&providers);
            let pulse = pulse.keep(self.stores.config.fleet.lease.ttl());
            tokio::join!(renewals, self.watch_for_lapses(), self.watch_for_stops(), pulse);
        })
    }

    /// Each provider that has leases is renewed apart, so that one Cluster shard delays no other.
    async fn renew_all(&self, providers: &[Arc<Provider>]) {
        let (mut renewing, mut renewals) = (HashSet::new(), FuturesUnordered::new());
        let mut ticks = interval(self.stores.config.fleet.lease.heartbeat());
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(index) = renewals.next() => {
                    renewing.remove(&index);
                }
                _ = ticks.tick() => {
                    let leases = self.leases.all();
                    let new = leases.iter().filter(|lease| renewing.insert(lease.provider));
                    for provider in new.filter_map(|lease| providers.get(lease.provider)) {
                        renewals.push(self.keep_renewing(provider).map(|()| provider.index));
                    }
                }
            }
        }
    }

    /// Ends when the provider has no lease left.
    async fn keep_renewing(&self, provider: &Provider) {
        let interval = self.stores.config.fleet.lease.heartbeat();
        loop {
            let next = tokio::time::Instant::now() + interval;
            let mut leases = self.leases.all();
            leases.retain(|lease| lease.provider == provider.index && !lease.has_lapsed());
            if leases.is_empty() {
                return;
            }
            leases.iter().for_each(|lease| lease.renewing());
            match self.renew(provider, &leases).await {
                Ok(()) => sleep_until(next).await,
                Err(_) => sleep(RETRY.min(interval)).await,
            }
        }
    }

    async fn renew(&self, provider: &Provider, leases: &[Arc<Lease>]) -> Result<(), RedisError> {
        let (ttl, mut tickets) = (self.stores.config.fleet.lease.ttl(), provider.gate.tickets());
        for batch in leases.chunks(BATCH) {
            let asked = Instant::now();
            let pairs = Vec::from_iter(batch.iter().map(|lease| (&*lease.member, &*lease.owner)));
            let held =
                self.stores.redis.renew(&provider.name, ttl, &pairs, &take(&mut tickets)).await?;
            for (lease, held) in batch.iter().zip(held) {
                if held {
                    lease.trust_until(asked + trusted(ttl))
                } else {
                    lease.stop(Stop::Outage)
                }
            }
        }
        Ok(())
    }

    /// Apart from the renewals, because one of them may hang until its timeout.
    async fn watch_for_lapses(&self) {
        loop {
            sleep(self.stores.config.fleet.lease.ttl() / 30).await;
            self.leases.all().iter().for_each(|lease| _ = lease.reason_to_stop());
        }
    }

    /// Asks PostgreSQL, so that a cancellation arrives whatever has become of Redis.
    async fn watch_for_stops(&self) {
        loop {
            let next = tokio::time::Instant::now() + self.stores.config.fleet.lease.heartbeat();
            let mut leases = self.leases.all();
            leases.retain(|lease| lease.started.load(Relaxed));
            let jobs = Vec::from_iter(leases.iter().map(|lease| lease.job));
            if !jobs.is_empty()
                && let Ok(owners) = owners(&self.stores.postgres, &jobs).await
            {
                leases.retain(|lease| {
                    owners.get(&lease.job).is_none_or(|owner| **owner != *lease.owner)
                });
                leases.iter().for_each(|lease| lease.stop(Stop::Refused));
            }
            sleep_until(next).await;
        }
    }
}
