//! Signing in with a token, and out again.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect, Response},
};
use syncfleet_shared::store::clock;

use super::{
    extract::{Fields, Submission},
    layout,
    session::{COOKIE, LIFETIME, Session},
};
use crate::api::access::Access;

/// Without a session, asking for one gives the form.
pub async fn show(_: Session) -> Redirect {
    Redirect::to("/")
}

pub async fn submit(
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let next = Some(fields.get("next")).filter(|next| is_ours(next)).unwrap_or("/");
    match Session::issue(&access, fields.get("token"), clock::now()) {
        Some(cookie) => with_cookie(&headers, &cookie, LIFETIME, next),
        None if access.is_open() => Redirect::to(next).into_response(),
        None => layout::sign_in(next, Some("That is not this fleet's token.")),
    }
}

pub async fn leave(headers: HeaderMap, _: Submission) -> Response {
    with_cookie(&headers, "", Duration::ZERO, "/")
}

/// Browsers take `//` and `/\` to start another host's address, and skip tabs and line breaks.
fn is_ours(target: &str) -> bool {
    target.bytes().all(|byte| byte.is_ascii_graphic())
        && target.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
}

fn with_cookie(request: &HeaderMap, value: &str, age: Duration, next: &str) -> Response {
    // TLS ends at a proxy, so only the browser can say that it is in use.
    let tls = request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    // Lax, so that a link in an alert opens its page. No GET changes anything.
    let cookie = format!(
        "{COOKIE}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{}",
        age.as_secs(),
        if tls { "; Secure" } else { "" }
    );
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_in_leads_only_to_our_own_pages() {
        assert!(is_ours("/") && is_ours("/runs?scope=a%3Ab&state=failed"));
        for other in ["", "https://a.test", "//a.test", "/\\a.test", "/\t/a.test", "/\r\nX: y"] {
            assert!(!is_ours(other), "{other:?}");
        }
    }
}
