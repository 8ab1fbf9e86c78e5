//! The coordinator: background services that are safe on any number of replicas, and the HTTP API.

mod api;
mod dashboard;
mod services;

use std::sync::Arc;

use syncfleet_shared::{StoreError, Stores};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::api::access::{Access, AccessError, Level};
use self::services::{matcher, relay, rescan, retention, sampler, scheduler, service, sweeper};

/// Serves HTTP at once, and runs the services as soon as the stores answer, until `shutdown`.
pub async fn run(
    stores: Stores,
    listener: TcpListener,
    access: Access,
    shutdown: CancellationToken,
) -> Result<(), StoreError> {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("listening on http://{address}");
    }
    let services_ended = shutdown.child_token();
    let router = api::router(stores.clone(), Arc::new(access));
    let server = api::serve(listener, router, services_ended.clone());
    let services = async {
        let _guard = services_ended.drop_guard();
        run_services(stores, shutdown).await
    };
    tokio::join!(server, services).1
}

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
    services.spawn(service::run(matcher::Matcher(stores.clone()), shutdown.clone()));
    services.spawn(service::run(matcher::OfferRetention(stores.clone()), shutdown.clone()));
    services.spawn(service::run(sampler::Sampler(stores.clone()), shutdown.clone()));
    services.close();
    tracing::info!(config = stores.config.hash, "coordinator started");
    services.wait().await;
    Ok(())
}
