//! The sampler: notes each provider's backlog for the charts, and deletes old samples.

use std::time::Duration;

use syncfleet_shared::{
    StoreError, Stores, observe::metrics::samples::STEP, store::postgres::samples,
};

use super::{
    census::Census,
    service::{Pass, Service},
};

pub struct Sampler {
    pub stores: Stores,
    pub census: Census,
}

impl Service for Sampler {
    fn interval(&self) -> Duration {
        STEP / 2
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let Self { stores, census } = self;
        samples::delete_old(&stores.postgres).await?;
        let open = census.open_tasks(stores).await?;
        let mut providers = stores.tasks_by_provider();
        // The charts show a missing sample as no backlog.
        providers.retain(|_, tasks| tasks.iter().any(|task| open.contains(*task)));
        for (provider, tasks) in providers {
            // One Cluster shard that is down leaves a gap in its own providers' charts only.
            let Ok(snapshot) = stores.redis.inspect(provider, &tasks).await else { continue };
            match samples::save_backlog(&stores.postgres, provider, &snapshot).await {
                Err(error) if !error.is_impatience() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(Pass::default())
    }
}
