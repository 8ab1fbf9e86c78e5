//! The sampler: notes each provider's backlog for the charts, and deletes old samples.

use syncfleet_shared::{StoreError, Stores, store::postgres::samples};

pub async fn pass(stores: Stores) -> Result<usize, StoreError> {
    samples::delete_old(&stores.postgres).await?;
    for (provider, tasks) in stores.tasks_by_provider() {
        // One Cluster shard that is down leaves a gap in its own providers' charts only.
        let Ok(snapshot) = stores.redis.inspect(provider, &tasks).await else { continue };
        match samples::save_backlog(&stores.postgres, provider, &snapshot).await {
            Err(error) if !error.is_impatience() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(0)
}
