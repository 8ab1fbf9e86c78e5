//! Signing in with a token, and out again.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use syncfleet_shared::{
    Stores,
    store::{clock, postgres::sign_outs},
};

use super::{
    extract::{Fields, foreign_form},
    layout,
    session::{Cookie, LIFETIME, Session},
};
use crate::api::{access::Access, problem::Problem};

/// Without a session, asking for one gives the form.
pub async fn show(_: Session) -> Redirect {
    Redirect::to("/")
}

pub async fn submit(
    State(stores): State<Stores>,
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let next = Some(fields.get("next")).filter(|next| is_ours(next)).unwrap_or("/");
    let level = match access.level(fields.get("token")) {
        Some(level) => level,
        None if access.is_open() => return Redirect::to(next).into_response(),
        None => return layout::sign_in(next, Some("That is not this fleet's token.")),
    };
    let fleet = match sign_outs::among(&stores.postgres, &[]).await {
        Ok(known) => known.fleet,
        Err(error) => return unavailable(next, "Signing in needs the database", error.into()),
    };
    let cookie = Cookie::issue(&access, level, &fleet, clock::now());
    let cookie = cookie.map(|[name, value]| set_cookie(&headers, &name, &value, LIFETIME));
    (AppendHeaders(cookie), Redirect::to(next)).into_response()
}

/// It signs this browser out even while PostgreSQL cannot be told.
pub async fn leave(
    State(stores): State<Stores>,
    Extension(access): Extension<Arc<Access>>,
    headers: HeaderMap,
    fields: Fields,
) -> Response {
    let cookies = Cookie::all(&access, &headers);
    let fleet = match cookies.iter().find(|cookie| cookie.session.accepts(fields.get("csrf"))) {
        Some(cookie) => cookie.fleet().unwrap_or_default(),
        None if cookies.is_empty() => return Redirect::to("/").into_response(),
        None => return foreign_form().into_response(),
    };
    // A cookie of release 0.1.0 names no fleet, and a newer one may lie beside it.
    let known = sign_outs::among(&stores.postgres, &[]).await;
    let fleet = known.as_ref().map_or(fleet, |known| &known.fleet);
    let ours = Vec::from_iter(cookies.iter().filter(|cookie| cookie.is_for(fleet)));
    let mut page = Redirect::to("/").into_response();
    for cookie in &ours {
        if let Err(error) = cookie.end(&stores.postgres).await {
            let what =
                "This browser is signed out, but a copy of its cookie would work until it expires";
            page = unavailable("/", what, error.into());
        }
    }
    let removals = ours.iter().map(|it| set_cookie(&headers, &it.name, "", Duration::ZERO));
    (AppendHeaders(removals), page).into_response()
}

/// Browsers take `//` and `/\` to start another host's address, and skip tabs and line breaks.
pub fn is_ours(target: &str) -> bool {
    target.bytes().all(|byte| byte.is_ascii_graphic())
        && target.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
}

fn unavailable(next: &str, what: &str, problem: Problem) -> Response {
    let form = layout::sign_in(next, Some(&format!("{what}: {}.", problem.detail)));
    (StatusCode::SERVICE_UNAVAILABLE, form).into_response()
}

fn set_cookie(
    request: &HeaderMap,
    name: &str,
    value: &str,
    age: Duration,
) -> (header::HeaderName, String) {
    // TLS ends at a proxy, so only the browser can say that it is in use.
    let tls = request.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://"));
    // Lax, so that a link in an alert opens its page. No GET changes anything.
    let cookie = format!(
        "{name}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{}",
        age.as_secs(),
        if tls { "; Secure" } else { "" }
    );
    (header::SET_COOKIE, cookie)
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
