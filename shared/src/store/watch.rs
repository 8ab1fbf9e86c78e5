//! Keeps an eye on both stores, and tells the fleet what stops this process.
//!
//! A complaint goes to PostgreSQL, or to Redis if PostgreSQL is what it is about.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{
    postgres::complaints,
    stores::Stores,
    trouble::{Complaint, Fault},
};

const INTERVAL: Duration = Duration::from_secs(3);
const WHILE_TROUBLED: Duration = Duration::from_secs(1);
/// How long a complaint outlives a process that dies.
const STANDS: Duration = Duration::from_secs(12);

pub struct Watch {
    stores: Stores,
    process: String,
    /// The bars of PostgreSQL and of Redis, as last logged.
    bars: [Option<Fault>; 2],
    /// Whether each store may hold a complaint of ours.
    in_postgres: bool,
    in_redis: bool,
}

impl Watch {
    pub fn new(stores: Stores, process: String) -> Self {
        Self { stores, process, bars: [None, None], in_postgres: false, in_redis: false }
    }

    /// Never returns.
    pub async fn keep(mut self) {
        loop {
            self.pass(Vec::new(), Vec::new()).await;
            self.pause().await;
        }
    }

    pub async fn pause(&self) {
        sleep(if self.in_postgres || self.in_redis { WHILE_TROUBLED } else { INTERVAL }).await;
    }

    /// `own` is what holds this process up, other than its stores.
    /// Returns when a process last found PostgreSQL usable, in milliseconds of Redis's clock.
    pub async fn pass(&mut self, own: Vec<Fault>, stranded: Vec<(i64, String)>) -> Option<i64> {
        let board = self.stores.redis.check().await.ok();
        self.log_bars();
        self.complain(own, stranded).await;

        let board = board?;
        let stranded = Vec::from_iter(board.complaints.into_iter().flat_map(|it| it.stranded));
        if !stranded.is_empty() && self.stores.postgres.is_up() {
            // Failing that, their leases expire and they are recovered.
            let _ =
                timeout(INTERVAL, complaints::hand_back(&self.stores.postgres, &stranded)).await;
        }
        Some(board.seen_at)
    }

    /// Here and not in the check, since a command that only reads has no reason to warn.
    fn log_bars(&mut self) {
        let Stores { postgres, redis, .. } = &self.stores;
        for (health, logged) in [&postgres.health, &redis.health].into_iter().zip(&mut self.bars) {
            let bar = health.bar();
            match &bar {
                _ if bar == *logged => {}
                Some(error) => tracing::warn!(%error, "{} is unusable", health.store()),
                None => tracing::info!("{} is usable again", health.store()),
            }
            *logged = bar;
        }
    }

    async fn complain(&mut self, own: Vec<Fault>, stranded: Vec<(i64, String)>) {
        let Stores { postgres, redis, .. } = &self.stores;
        let process = self.process.clone();
        let complaint =
            Complaint { process, faults: [self.stores.faults(), own].concat(), stranded };
        let to_redis = !postgres.health.faults().is_empty();
        let to_postgres = !to_redis && !complaint.faults.is_empty();
        let stands = |is_wanted| if is_wanted { STANDS } else { Duration::ZERO };

        if to_redis || self.in_redis {
            let sent = redis.complain(&complaint, stands(to_redis)).await;
            self.in_redis = to_redis || sent.is_err();
        }
        if to_postgres || (self.in_postgres && postgres.is_up()) {
            let sent = complaints::lodge(postgres, &complaint, stands(to_postgres));
            // One that cannot be withdrawn expires.
            let _ = timeout(INTERVAL, sent).await;
            self.in_postgres = to_postgres;
        }
    }
}
