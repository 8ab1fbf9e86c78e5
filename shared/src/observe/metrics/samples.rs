//! Counting a worker's calls for the dashboard's samples.

use std::{
    sync::atomic::{AtomicI64, Ordering::Relaxed},
    time::Duration,
};

use crate::{
    model::Category,
    store::postgres::{Postgres, PostgresError, samples},
};

/// The time that one sample covers.
pub const STEP: Duration = Duration::from_secs(10);

/// One provider's calls that are in no sample yet: ok, throttled and failed.
#[derive(Default)]
pub struct Tally([AtomicI64; 3]);

impl Tally {
    pub(super) fn count(&self, category: Option<Category>) {
        let [ok, throttled, failed] = &self.0;
        let calls = match category {
            None => ok,
            Some(Category::RateLimited | Category::Quota) => throttled,
            Some(_) => failed,
        };
        calls.fetch_add(1, Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|calls| calls.load(Relaxed) == 0)
    }

    /// Moves the calls into the current sample. If that fails they wait for the next time.
    pub async fn save(&self, postgres: &Postgres, provider: &str) -> Result<(), PostgresError> {
        let counts = self.0.each_ref().map(|calls| calls.swap(0, Relaxed));
        if counts == [0; 3] {
            return Ok(());
        }
        samples::add_calls(postgres, provider, counts).await.inspect_err(|_| {
            for (calls, unsaved) in self.0.iter().zip(counts) {
                calls.fetch_add(unsaved, Relaxed);
            }
        })
    }
}
