//! The sampler: notes each provider's backlog for the charts, and deletes old samples.

use std::time::Duration;

use syncfleet_shared::{StoreError, Stores, metrics::samples};

use crate::services::service::{Pass, Service};

pub struct Sampler(pub Stores);

impl Service for Sampler {
    const NAME: &'static str = "sampler";

    fn interval(&self) -> Duration {
        samples::STEP / 2
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let Self(stores) = self;
        samples::delete_old(&stores.postgres).await?;
        for (provider, tasks) in stores.queues() {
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
