//! The handle through which every script runs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{RedisError, address::Address, keys::Keys, link::Link, reads::Reads};
use crate::{
    locked,
    store::{
        clock::{self, Clock},
        health::Health,
        incarnation::Incarnation,
    },
};

#[derive(Clone)]
pub struct Redis {
    pub(super) link: Arc<Link>,
    pub(super) reads: Option<Arc<Reads>>,
    pub(super) keys: Keys,
    pub(super) incarnation: Incarnation,
    pub(crate) health: Arc<Health>,
    /// For each provider, the connection on which its budget was last restored. Behind another
    /// connection, or after an error, there may be a replica that missed a pause or a hold.
    pub(super) restored: Arc<Mutex<HashMap<String, Restored>>>,
    /// For each provider, since each shard of a Cluster has its own.
    clocks: Arc<Mutex<HashMap<String, Clock>>>,
}

/// The link's generation, and the incarnation of the database that the budget came from.
type Restored = (u64, Arc<str>);

impl Redis {
    pub(crate) fn new(
        url: &str,
        prefix: &str,
        heartbeat: Duration,
        incarnation: Incarnation,
    ) -> Result<Self, RedisError> {
        // A silent connection must be given up while there is time to renew on another.
        let timeout = heartbeat.clamp(Duration::from_secs(1), Duration::from_secs(3));
        let health = Arc::new(Health::new("Redis"));
        let link = Arc::new(Link::new(Address::parse(url)?, timeout, health.clone()));
        let keys = Keys { prefix: prefix.into() };
        let (restored, clocks) = Default::default();
        Ok(Self { link, reads: None, keys, incarnation, health, restored, clocks })
    }

    /// From now on, reads go through a pool. A worker reads too little to need one.
    pub fn pool_reads(&mut self) {
        self.reads.get_or_insert_default();
    }

    pub(crate) fn apart(&self) -> Self {
        let link = Link::new(self.link.address.clone(), self.link.timeout, self.health.clone());
        Self { link: Arc::new(link), restored: Arc::default(), ..self.clone() }
    }

    /// The time by the clock that a provider's holds and quota windows go by.
    pub fn now(&self, provider: &str) -> Timestamp {
        locked(&self.clocks).get(provider).map_or_else(clock::now, Clock::now)
    }

    /// A script has just answered what was `asked`, with its time in Unix milliseconds.
    pub(super) fn hear(&self, provider: &str, millis: i64, asked: Instant) {
        if let Ok(time) = Timestamp::from_millisecond(millis) {
            let mut clocks = locked(&self.clocks);
            clocks.entry(provider.to_owned()).or_default().hear(time, asked, Instant::now());
        }
    }

    pub async fn ping(&self) -> Result<(), RedisError> {
        // Unlike PING, this asks one node of a Cluster rather than all.
        self.link.query(redis::cmd("EXISTS").arg(self.keys.wake_channel())).await
    }
}
