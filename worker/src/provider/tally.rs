//! Tells PostgreSQL how many calls this worker has made, for the dashboard's charts.

use std::sync::Arc;

use syncfleet_shared::observe::metrics::samples::STEP;
use tokio::time::{MissedTickBehavior, interval};

use crate::engine::Engine;

pub async fn serve(engine: Arc<Engine>) {
    // A whole number of saves in each sample keeps an even load looking even.
    let mut ticks = interval(STEP / 5);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        save(&engine).await;
    }
}

pub async fn save(engine: &Engine) {
    for queue in &engine.queues {
        if let Some(metrics) = &queue.metrics
            && let Err(error) = metrics.tally.save(&engine.stores.postgres, &queue.provider).await
        {
            tracing::debug!(%error, "cannot save the tally of calls");
        }
    }
}
