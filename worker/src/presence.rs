//! The worker's ties to the fleet: saying that it is alive, learning the limits, and being woken.

use std::{collections::BTreeMap, sync::Arc};

use syncfleet_shared::store::{
    postgres::{
        PostgresError,
        presence::{self, INTERVAL, Presence},
    },
    redis::Wake,
};
use tokio::time::{Instant, sleep, timeout};

use crate::{batcher::RETRY, engine::Engine};

/// Nothing is claimed before the fleet's limits are known.
pub async fn arrive(engine: &Engine) {
    while beat(engine).await.is_err() {
        sleep(RETRY).await;
    }
    // Failing that, the others learn of a new config at their next beat.
    let _ = engine.stores.redis.wake_everything().await;
}

pub async fn stay(engine: Arc<Engine>) {
    loop {
        // While PostgreSQL is out, this is what finds out that it is back.
        let next = Instant::now() + INTERVAL;
        while timeout(RETRY, engine.limits_changed.notified()).await.is_err()
            && Instant::now() < next
            && engine.stores.postgres.is_up()
        {}
        let _ = beat(&engine).await;
    }
}

async fn beat(engine: &Engine) -> Result<(), PostgresError> {
    let config = &engine.stores.config;
    let own =
        config.providers.iter().map(|(name, provider)| (name.clone(), provider.limits.clone()));
    let mut tasks: Vec<_> = engine.tasks.keys().cloned().collect();
    tasks.sort();
    let worker = Presence {
        id: &engine.id,
        config_hash: &config.hash,
        limits: &own.collect::<BTreeMap<_, _>>(),
        tasks: &tasks,
        concurrency: engine.slots.capacity(),
        running: engine.leases.all().len(),
    };
    let mut newest =
        presence::beat(&engine.stores.postgres, &worker).await.inspect_err(|error| {
            if !error.is_outage() {
                tracing::error!(%error, "cannot register this worker");
            }
        })?;
    for queue in &engine.queues {
        newest.remove(&queue.provider).into_iter().for_each(|limits| queue.adopt(limits));
    }
    Ok(())
}

pub async fn listen(engine: Arc<Engine>) {
    let mut wakes = engine.stores.redis.wakes();
    loop {
        match wakes.next().await {
            Wake::Provider(name) => {
                engine
                    .queues
                    .iter()
                    .filter(|queue| queue.provider == name)
                    .for_each(|queue| queue.wake());
            }
            Wake::Everything => {
                engine.limits_changed.notify_one();
                engine.queues.iter().for_each(|queue| queue.wake());
            }
        }
    }
}
