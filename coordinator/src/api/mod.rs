//! The HTTP API: its routes, who may use them, and the server.

pub mod access;
mod body;
pub mod extract;
mod fleet;
mod offers;
mod openapi;
mod probes;
pub mod problem;
mod runs;
mod server;

use std::sync::Arc;

use axum::{
    Router,
    http::{Method, StatusCode, Uri},
    middleware::from_fn_with_state,
};
use syncfleet_shared::Stores;
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::server::serve;
use self::{access::Access, problem::Problem};

pub(crate) fn router(stores: Stores, access: Arc<Access>) -> Router {
    let api = OpenApiRouter::new()
        .merge(runs::routes())
        .merge(fleet::routes())
        .merge(offers::routes())
        .route_layer(from_fn_with_state(access.clone(), access::require_token));
    let (routes, description) = api.merge(probes::routes()).split_for_parts();
    routes
        .route("/openapi.json", openapi::route(description))
        .with_state(stores.clone())
        .merge(crate::dashboard::router(stores, access.clone()))
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(from_fn_with_state(access, access::refuse_other_sites))
}

async fn no_route(uri: Uri) -> Problem {
    Problem::not_found(format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
