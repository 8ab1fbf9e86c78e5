//! The coordinator: background services that are safe on any number of replicas, and the HTTP API.

mod api;
mod base_path;
mod dashboard;
mod server;
mod services;

use std::sync::Arc;

use syncfleet_shared::{StoreError, Stores, store::Watch};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::api::waiters::Waiters;
pub use self::{
    api::access::{Access, AccessError},
    base_path::BasePath,
};

/// Serves HTTP at once, and runs the services as soon as the stores answer, until `shutdown`.
pub async fn run(
    stores: Stores,
    listener: TcpListener,
    access: Access,
    shutdown: CancellationToken,
) -> Result<(), StoreError> {
    run_under(BasePath::default(), stores, listener, access, shutdown).await
}

/// As [`run`], with every address under `base`.
pub async fn run_under(
    base: BasePath,
    mut stores: Stores,
    listener: TcpListener,
    access: Access,
    shutdown: CancellationToken,
) -> Result<(), StoreError> {
    if let Ok(address) = listener.local_addr() {
        tracing::info!("listening on http://{address}{base}");
    }
    stores.redis.pool_reads();
    let services_ended = shutdown.child_token();
    let access = Arc::new(access);
    let waiters = Arc::new(Waiters::new(services_ended.clone()));
    let _waking =
        AbortOnDropHandle::new(tokio::spawn(waiters.clone().wake(stores.postgres.clone())));
    let routes = api::router(stores.clone(), access.clone(), waiters, &base.to_string())
        .merge(dashboard::router(stores.clone(), access.clone()));
    let server = server::serve(listener, routes, access, base, services_ended.clone());
    let services = async {
        let _guard = services_ended.drop_guard();
        let host = std::env::var("HOSTNAME").map(|host| host + ":").unwrap_or_default();
        let watch = Watch::new(stores.clone(), format!("coordinator {host}{}", std::process::id()));
        let _watch = AbortOnDropHandle::new(tokio::spawn(watch.keep()));
        services::run(stores, shutdown).await
    };
    tokio::join!(server, services).1
}
