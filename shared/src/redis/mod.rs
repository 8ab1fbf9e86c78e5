//! Redis: who works, and when.
//!
//! Each transition is one Lua file in `lua/`, with one typed function in `queue` or `budget`.

mod address;
mod budget;
mod holder;
mod keys;
mod leases;
mod link;
mod queue;
mod reads;
mod script;
mod settings;
mod wakes;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use budget::{Admission, Ask, Budget, CallReport, Heard, QueueDepth, Snapshot, Spent};
pub(crate) use holder::Holder;
pub use queue::{Claim, Claimed, Due, Settlement, Whereabouts};
pub use wakes::{Wake, Wakes};

use self::{address::Address, keys::Keys, link::Link, reads::Reads};
use crate::{health::Health, incarnation::Incarnation};

#[derive(Debug, thiserror::Error)]
pub enum RedisError {
    #[error("REDIS_URL: {0}")]
    Url(String),
    #[error(
        "Redis may evict keys (maxmemory-policy is {0}), which would lose locks: set it to noeviction"
    )]
    MayEvict(String),
    #[error("no sentinel names a primary for `{0}`")]
    NoPrimary(String),
    #[error("Redis did not answer in time")]
    Timeout,
    #[error("the keys in Redis are not held by this database")]
    Unheld,
    #[error("Redis: {0}")]
    Command(#[from] redis::RedisError),
}

impl RedisError {
    /// Whether waiting can help.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Url(_) | Self::MayEvict(_) => false,
            Self::NoPrimary(_) | Self::Timeout | Self::Unheld => true,
            Self::Command(error) => {
                error.kind() != redis::ErrorKind::AuthenticationFailed
                    && error.code() != Some("NOAUTH")
            }
        }
    }
}

#[derive(Clone)]
pub struct Redis {
    link: Arc<Link>,
    reads: Option<Arc<Reads>>,
    keys: Keys,
    incarnation: Incarnation,
    pub(crate) health: Arc<Health>,
    /// For each provider, the connection on which its budget was last restored. Behind another
    /// connection, or after an error, there may be a replica that missed a pause or a hold.
    restored: Arc<Mutex<HashMap<String, Restored>>>,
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
        let keys = Keys::new(prefix);
        Ok(Self { link, reads: None, keys, incarnation, health, restored: Arc::default() })
    }

    /// From now on, reads go through a pool. A worker reads too little to need one.
    pub fn pool_reads(&mut self) {
        self.reads.get_or_insert_default();
    }

    pub(crate) fn apart(&self) -> Self {
        Self { link: Arc::new(self.link.apart()), restored: Arc::default(), ..self.clone() }
    }

    pub async fn ping(&self) -> Result<(), RedisError> {
        // Unlike PING, this asks one node of a Cluster rather than all.
        self.link.query(redis::cmd("EXISTS").arg(self.keys.wake_channel())).await
    }
}
