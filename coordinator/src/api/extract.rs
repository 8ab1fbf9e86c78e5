//! The parts of a request other than its body. Each refuses with a problem.

use std::net::SocketAddr;

use axum::{
    extract::{self, ConnectInfo, FromRequestParts},
    http::{HeaderMap, Uri, request::Parts},
};
use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::problem::Problem;

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|refusal| Problem::malformed(refusal.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        query(&parts.uri).map(Self)
    }
}

fn query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
    if uri.query().is_some_and(|query| query.contains("%00")) {
        return Err(Problem::malformed("the query string contains U+0000"));
    }
    let query = extract::Query::try_from_uri(uri);
    query.map(|query| query.0).map_err(|refusal| Problem::malformed(refusal.body_text()))
}

/// Every value of `name`, and the rest of the query string, in which no name may repeat.
pub fn query_with_repeated<T: DeserializeOwned>(
    uri: &Uri,
    name: &str,
) -> Result<(Vec<String>, T), Problem> {
    let mut pairs: Vec<(String, String)> = query(uri)?;
    let values = pairs.extract_if(.., |(given, _)| given == name).map(|(_, value)| value).collect();
    let rest =
        form_urlencoded::Serializer::for_suffix("/?".to_owned(), 2).extend_pairs(pairs).finish();
    Ok((values, query(&rest.parse().map_err(Problem::malformed)?)?))
}

/// For a route whose options are in its body, so that one put in the query is not ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

/// Who the audit log says it was.
pub struct Actor(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Actor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let peer = ConnectInfo::<SocketAddr>::from_request_parts(parts, state).await;
        Ok(Self(format!("api:{}", peer.map_err(Problem::internal)?.ip().to_canonical())))
    }
}

/// W3C Trace Context asks that a malformed header be ignored.
pub fn traceparent(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get("traceparent")?.to_str().ok()?;
    let is_hex = value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    (is_hex && value.split('-').map(str::len).eq([2, 32, 16, 2])).then_some(value)
}
