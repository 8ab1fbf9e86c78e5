//! The relay: takes runs from the outbox to their queues.
//!
//! It polls, because NOTIFY would make the user's commits queue up, and LISTEN needs a session.

use std::{sync::Arc, time::Duration};

use syncfleet_shared::{StoreError, Stores, operations};

pub const INTERVAL: Duration = Duration::from_millis(50);

pub async fn pass(stores: Stores) -> Result<usize, StoreError> {
    let tasks: Vec<_> = stores.config.tasks.values().map(Arc::as_ref).collect();
    operations::route(&stores, &tasks).await
}
