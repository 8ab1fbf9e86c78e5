//! The share of a coordinator's connections that `when` queries may have.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

/// For the relay, the API and the schedules that have no `when`.
const KEPT_FREE: usize = 3;
const SLOW: Duration = Duration::from_secs(1);

pub struct Askers {
    all: Semaphore,
    /// Those that were slow last time get only half, which leaves the rest to the quick.
    slow: Semaphore,
}

impl Askers {
    pub fn new(connections: usize) -> Self {
        let all = connections.saturating_sub(KEPT_FREE).max(1);
        Self { all: Semaphore::new(all), slow: Semaphore::new((all / 2).max(1)) }
    }

    pub async fn admit(&self, last_took: Duration) -> [Option<SemaphorePermit<'_>>; 2] {
        let slow = if last_took > SLOW { self.slow.acquire().await.ok() } else { None };
        [slow, self.all.acquire().await.ok()]
    }
}
