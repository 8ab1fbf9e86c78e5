//! `?wait=`: requests that wait for runs to end. One statement at a time asks for all of them.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde::Deserialize;
use syncfleet_shared::{
    config::parse_duration,
    locked,
    store::postgres::{Postgres, awaits},
};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use utoipa::IntoParams;

use super::problem::Problem;

/// Under the minute after which the server, and most load balancers, give a request up.
const LONGEST: Duration = Duration::from_secs(50);
/// Beyond this many runs, requests are answered at once.
const MOST_RUNS: usize = 20_000;
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Wait {
    /// Such as `30s`: answer when the run has ended, or after this long. More than 50s counts as 50s.
    pub wait: Option<String>,
}

impl Wait {
    pub fn limit(&self) -> Result<Option<Duration>, Problem> {
        let limit = self.wait.as_deref().map(parse_duration).transpose();
        Ok(limit.map_err(|cause| Problem::malformed(cause).at("wait"))?.map(|it| it.min(LONGEST)))
    }
}

pub struct Waiters {
    /// A run's sender is dropped when it has ended.
    runs: Mutex<HashMap<i64, watch::Sender<()>>>,
    room: Semaphore,
    arrived: Notify,
    shutdown: CancellationToken,
}

impl Waiters {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self {
            runs: Mutex::default(),
            room: Semaphore::new(MOST_RUNS),
            arrived: Notify::new(),
            shutdown,
        }
    }

    pub async fn until_ended(&self, runs: &[i64], limit: Option<Duration>) {
        let Some(limit) = limit else { return };
        let Ok(_room) = self.room.try_acquire_many(runs.len() as u32) else { return };
        let subscribe = |run: &i64| locked(&self.runs).entry(*run).or_default().subscribe();
        let ends = Vec::from_iter(runs.iter().map(subscribe));
        self.arrived.notify_one();
        let all = async {
            for mut end in ends {
                let _ = end.changed().await;
            }
        };
        self.shutdown.run_until_cancelled(timeout(limit, all)).await;
    }

    pub async fn wake(self: Arc<Self>, postgres: Postgres) {
        loop {
            locked(&self.runs).retain(|_, end| !end.is_closed());
            let asked = Vec::from_iter(locked(&self.runs).keys().copied());
            if asked.is_empty() {
                self.arrived.notified().await;
                continue;
            }
            let began = Instant::now();
            if let Ok(open) = awaits::open_among(&postgres, &asked).await {
                let (open, mut runs) = (HashSet::<_>::from_iter(open), locked(&self.runs));
                asked.iter().filter(|run| !open.contains(run)).for_each(|run| _ = runs.remove(run));
            }
            // However many wait, they keep one connection busy for a fifth of the time at most.
            sleep((began.elapsed() * 4).clamp(PAUSE, Duration::from_secs(1))).await;
        }
    }
}
