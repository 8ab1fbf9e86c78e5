//! Step five of the job cycle: freeing leases and locks in Redis, and queueing what is still open.

use std::{sync::Arc, time::Instant};

use syncfleet_shared::{
    Stores,
    store::redis::{Due, Settlement},
};
use tokio::time::sleep;

use crate::{
    batcher::{Inbox, RETRY},
    lease::Lease,
};

pub struct Settle {
    pub lease: Arc<Lease>,
    pub due: Option<Due>,
}

pub async fn settle(stores: Stores, provider: String, mut inbox: Inbox<Settle, ()>) {
    while let Some(batch) = inbox.next().await {
        let jobs = Vec::from_iter(batch.iter().map(|(Settle { lease, due }, _)| Settlement {
            member: &lease.member,
            owner: &lease.owner,
            due: *due,
        }));
        // After a lease, expiry and the rescan do the same.
        let give_up = Instant::now() + stores.config.fleet.lease.ttl();
        while stores.redis.settle(&provider, &jobs).await.is_err() && Instant::now() < give_up {
            sleep(RETRY).await;
        }
        batch.into_iter().for_each(|(_, done)| _ = done.send(()));
    }
}
