//! Gives up the jobs of a worker that cannot reach PostgreSQL while others can.
//!
//! When nobody can, the jobs stay: no other worker could do better, and it would repeat their calls.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use syncfleet_shared::{Stores, store::Watch};

use super::held::{Leases, Stop};
use crate::http::Memory;

/// Time for another process to hand the jobs back, so that their expiry counts as no recovery.
const HANDING_BACK: Duration = Duration::from_secs(5);
/// A process at work says so more often than this. In a longer gap, nobody was.
const LONGEST_GAP: Duration = Duration::from_secs(4);

/// Never returns.
pub async fn keep_watch(stores: Stores, worker: String, leases: Arc<Leases>, memory: Memory) {
    let mut watch = Watch::new(stores.clone(), format!("worker {worker}"));
    let mut absence = Absence::default();
    let mut given_up: Option<Instant> = None;
    loop {
        let held = given_up.map_or_else(Vec::new, |_| leases.all());
        for lease in &held {
            lease.stop(Stop::Outage);
            if given_up.is_some_and(|at| at.elapsed() > HANDING_BACK) {
                lease.trust_until(Instant::now());
            }
        }
        let stranded = held.iter().map(|lease| (lease.job, lease.owner.to_string()));
        let seen_at = watch.pass(memory.faults(), stranded.collect()).await;

        if stores.postgres.is_up() {
            (absence, given_up) = Default::default();
        } else if given_up.is_none()
            && seen_at.is_some_and(|at| absence.beside(at) >= stores.config.fleet.lease.ttl())
        {
            let jobs = leases.all().len();
            tracing::warn!(jobs, "others can use PostgreSQL: leaving this worker's jobs to them");
            given_up = Some(Instant::now());
            continue;
        }
        watch.pause().await;
    }
}

/// The times at which some process used PostgreSQL, since this worker has been unable to.
#[derive(Default)]
struct Absence {
    /// The first that it read, which may be its own.
    before: Option<i64>,
    last: Option<i64>,
    total: Duration,
}

impl Absence {
    /// For how long others have been at work.
    fn beside(&mut self, seen_at: i64) -> Duration {
        if *self.before.get_or_insert(seen_at) != seen_at {
            let millis = seen_at - self.last.replace(seen_at).unwrap_or(seen_at);
            self.total += Duration::from_millis(millis.try_into().unwrap_or(0)).min(LONGEST_GAP);
        }
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_of_all_is_not_time_that_others_were_at_work() {
        let mut absence = Absence::default();

        let seconds = [0, 3, 6, 600, 603].map(|at| absence.beside(at * 1000).as_secs());

        assert_eq!(seconds, [0, 0, 3, 7, 10]);
    }
}
