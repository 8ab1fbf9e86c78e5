//! The OpenAPI description: what the handlers declare, plus what they all have in common.

use std::sync::Arc;

use axum::{
    Json,
    routing::{MethodRouter, get},
};
use syncfleet_shared::Stores;
use utoipa::{
    PartialSchema,
    openapi::{
        Content, Info, OpenApi, Ref, RefOr, Response, Server,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};

use super::problem::{MEDIA_TYPE, Problem};

const FOR_ALL: [(&str, &str); 4] = [
    ("400", "The request cannot be read"),
    ("401", "The token is missing or wrong"),
    ("403", "The token can only read, or there is none and the request is not local"),
    ("503", "A store is unavailable"),
];
const FOR_A_NAME: [(&str, &str); 1] = [("404", "The path names something that does not exist")];
const FOR_A_BODY: [(&str, &str); 4] = [
    ("408", "The body arrived too slowly"),
    ("413", "The body, or a part of it, is too large"),
    ("415", "The body is not application/json"),
    ("422", "The body is JSON, but cannot be accepted"),
];

pub fn route(mut description: OpenApi, base_path: &str) -> MethodRouter<Stores> {
    description.servers = (!base_path.is_empty()).then(|| vec![Server::new(base_path)]);
    let description = Arc::new(complete(description));
    get(async move || Json(description))
}

fn complete(mut api: OpenApi) -> OpenApi {
    api.info = Info::new("syncfleet", env!("CARGO_PKG_VERSION"));
    let components = api.components.get_or_insert_default();
    components.schemas.insert("Problem".into(), Problem::schema());
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    for (path, item) in &mut api.paths.paths {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            if path.starts_with("/v1/") {
                operation.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
                add_refusals(path, operation);
            }
            describe_problems(operation);
        }
    }
    api
}

fn add_refusals(path: &str, operation: &mut Operation) {
    let for_a_name = FOR_A_NAME.into_iter().filter(|_| path.contains('{'));
    let for_a_body = FOR_A_BODY.into_iter().filter(|_| operation.request_body.is_some());
    for (status, meaning) in FOR_ALL.into_iter().chain(for_a_name).chain(for_a_body) {
        operation.responses.responses.insert(status.into(), Response::new(meaning).into());
    }
}

fn describe_problems(operation: &mut Operation) {
    for (status, response) in &mut operation.responses.responses {
        if let RefOr::T(response) = response
            && status.starts_with(['4', '5'])
        {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            response.content.insert(MEDIA_TYPE.into(), problem.into());
        }
    }
}
