//! Step five of the job cycle: freeing leases and locks in Redis, and queueing what is still open.

use std::{sync::Arc, time::Instant};

use syncfleet_shared::store::redis::{Due, Settlement};
use tokio::time::sleep;

use crate::{
    batcher::{Inbox, RETRY},
    engine::Engine,
    lease::Lease,
    provider::served::Queue,
};

pub struct Settle {
    lease: Arc<Lease>,
    due: Option<Due>,
}

pub async fn settle(queue: &Queue, lease: Arc<Lease>, due: Option<Due>) {
    queue.settlements.submit(Settle { lease, due }).await;
}

pub async fn serve(engine: Arc<Engine>, queue: Arc<Queue>, mut inbox: Inbox<Settle, ()>) {
    while let Some(batch) = inbox.next().await {
        let jobs: Vec<_> = batch
            .iter()
            .map(|(Settle { lease, due }, _)| Settlement {
                member: &lease.member,
                owner: &lease.owner,
                due: *due,
            })
            .collect();
        // After a lease, expiry and the rescan do the same.
        let give_up = Instant::now() + engine.stores.config.fleet.lease.ttl();
        while engine.stores.redis.settle(&queue.provider, &jobs).await.is_err()
            && Instant::now() < give_up
        {
            sleep(RETRY).await;
        }
        batch.into_iter().for_each(|(_, done)| _ = done.send(()));
    }
}
