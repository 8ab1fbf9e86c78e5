//! Serving everything under a path, such as `/fleet`.
//!
//! Handlers and pages know nothing of it, and write addresses from the root: `/runs/7`. It is taken
//! off each request here, and put on the redirects, cookies and links of each answer.

use std::{fmt, str::FromStr};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderValue, Uri, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};

use crate::api::problem::Problem;

/// These also stay at the root, where an orchestrator asks the process directly.
const PROBES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
/// Quotes are escaped in whatever a page shows, so only its own attributes can match.
const LINKS: [&str; 3] = ["href=\"", "action=\"", "src=\""];

/// Empty for the root. Otherwise it starts with a slash, and does not end with one.
#[derive(Clone, Debug, Default)]
pub struct BasePath(String);

impl FromStr for BasePath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = text.strip_suffix('/').unwrap_or(text);
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && segment.chars().all(|it| it.is_ascii_alphanumeric() || "-._~".contains(it))
        };
        if path.is_empty() || path.strip_prefix('/').is_some_and(|it| it.split('/').all(is_plain)) {
            return Ok(Self(path.to_owned()));
        }
        Err("expected a path such as /fleet, made of letters, digits and - . _ ~")
    }
}

impl fmt::Display for BasePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl BasePath {
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    fn strip(&self, uri: &Uri) -> Option<Uri> {
        match uri.path_and_query()?.as_str().strip_prefix(&self.0)? {
            rest if rest.starts_with('/') => rest.parse().ok(),
            rest if rest.is_empty() || rest.starts_with('?') => format!("/{rest}").parse().ok(),
            _ => None,
        }
    }

    async fn put_on(&self, response: Response) -> Result<Response, Problem> {
        let (mut parts, mut body) = response.into_parts();
        for (name, value) in &mut parts.headers {
            let text = value.to_str().unwrap_or_default();
            let moved = match *name {
                header::LOCATION if text.starts_with('/') => format!("{self}{text}"),
                header::SET_COOKIE => text.replacen("; Path=/;", &format!("; Path={self};"), 1),
                _ => continue,
            };
            *value = HeaderValue::try_from(moved).map_err(Problem::internal)?;
        }
        let media_type = parts.headers.get(header::CONTENT_TYPE);
        if media_type.is_some_and(|it| it.as_bytes().starts_with(b"text/html")) {
            let page = to_bytes(body, usize::MAX).await.map_err(Problem::internal)?;
            let page = String::from_utf8_lossy(&page).into_owned();
            let moved =
                |page: String, link| page.replace(&format!("{link}/"), &format!("{link}{self}/"));
            body = Body::from(LINKS.into_iter().fold(page, moved));
            parts.headers.remove(header::CONTENT_LENGTH);
        }
        Ok(Response::from_parts(parts, body))
    }
}

/// It must run before a route is chosen.
pub async fn serve_under(
    State(base): State<BasePath>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if let Some(uri) = base.strip(request.uri()) {
        *request.uri_mut() = uri;
        return base.put_on(next.run(request).await).await;
    }
    match request.uri().path() {
        "/" => Ok(Redirect::temporary(&format!("{base}/")).into_response()),
        path if PROBES.contains(&path) => Ok(next.run(request).await),
        path => Err(Problem::not_found(format!("there is no route {path}; all are under {base}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_is_whole_plain_segments() {
        for (given, kept) in [("/", ""), ("", ""), ("/fleet/", "/fleet"), ("/a/b-1", "/a/b-1")] {
            assert_eq!(given.parse::<BasePath>().unwrap().to_string(), kept);
        }
        for wrong in ["fleet", "//a.test", "/a//b", "/..", "/a b", "/a\"", "/a;b", "/a?b", "//"] {
            assert!(wrong.parse::<BasePath>().is_err(), "{wrong}");
        }
    }
}
