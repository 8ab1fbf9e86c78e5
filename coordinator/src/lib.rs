//! The coordinator: background services that are safe on any number of replicas, and the HTTP API.

mod relay;
mod rescan;
mod retention;
mod scheduler;
pub mod service;
mod sweeper;

use syncfleet_shared::{StoreError, Stores};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Runs the services until `shutdown`. While a store is unreachable, they wait for it.
pub async fn run_services(stores: Stores, shutdown: CancellationToken) -> Result<(), StoreError> {
    let Some(usable) = shutdown.run_until_cancelled(stores.await_usable()).await else {
        return Ok(());
    };
    usable?;
    syncfleet_shared::settings::log(&stores.config);

    let services = TaskTracker::new();
    services.spawn(service::run(relay::Relay(stores.clone()), shutdown.clone()));
    services.spawn(service::run(rescan::Rescan::new(stores.clone()), shutdown.clone()));
    services.spawn(service::run(sweeper::Sweeper(stores.clone()), shutdown.clone()));
    services.spawn(service::run(retention::Retention::new(stores.clone()), shutdown.clone()));
    services.spawn(service::run(scheduler::Pruner(stores.clone()), shutdown.clone()));
    for scheduler in scheduler::Scheduler::all(&stores) {
        services.spawn(service::run(scheduler, shutdown.clone()));
    }
    services.close();
    tracing::info!(config = stores.config.hash, "coordinator started");
    services.wait().await;
    Ok(())
}
