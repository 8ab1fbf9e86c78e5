//! Giving a person a page, whatever refused their request.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use super::{Refusal, Session, layout, routes::confine, sign_in::is_ours};
use crate::api::{access::Access, problem::Problem};

/// How axum opens its complaints about an address.
const JARGON: [&str; 2] = ["Failed to deserialize query string", "Invalid URL"];

/// A problem stays JSON under `/v1/`, and for a client that does not ask for HTML.
pub async fn as_pages(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with("/v1/") {
        return next.run(request).await;
    }
    let (uri, headers) = (request.uri().clone(), request.headers().clone());
    let is_reading = request.method().is_safe();
    let accepted = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let mut response = next.run(request).await;

    let extensions = response.extensions_mut();
    let mut problem = match (extensions.remove::<Refusal>(), extensions.remove::<Problem>()) {
        (Some(Refusal(problem)), _) => problem,
        (_, Some(problem)) => match (problem.status(), without_last_slash(&uri)) {
            (StatusCode::NOT_FOUND, Some(address)) if is_reading => {
                return Redirect::temporary(&address).into_response();
            }
            _ if !accepted.contains("text/html") => return response,
            (StatusCode::NOT_FOUND, _) => {
                Problem::not_found(format!("there is no page {}", uri.path()))
            }
            _ => problem,
        },
        (None, None) => return response,
    };
    if let Some(rest) = JARGON.iter().find_map(|opening| problem.detail.strip_prefix(opening)) {
        problem.detail = format!("this address has a mistake{rest}");
    }
    let page = layout::refusal(Session::claimed(&access, &headers).as_ref(), &problem);
    let (mut parts, _) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts
        .headers
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    confine(Response::from_parts(parts, page.into_string().into())).await
}

fn without_last_slash(uri: &Uri) -> Option<String> {
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    Some(format!("{}{query}", uri.path().strip_suffix('/')?)).filter(|address| is_ours(address))
}
