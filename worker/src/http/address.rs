//! Where a call goes. Nothing here can lead away from the provider's origin.

use syncfleet_shared::model::Failure;
use url::{Position, Url, form_urlencoded};

use super::{
    credentials::Credentials,
    encode::push_pair,
    redact::{Masked, Redactor},
    refusal::refusal,
};

/// Appends `path` to the provider's base path. `/` is the provider's `url` itself.
pub fn below(credentials: &Credentials, path: &str, query: &str) -> Result<Url, Failure> {
    // The URL parser would read a backslash as a slash, and skip tabs and line breaks.
    if path.contains(|character: char| character == '\\' || character.is_control()) {
        return Err(refusal("the path contains a backslash or a control character"));
    }
    if path.split('/').any(is_dot_segment) {
        return Err(refusal("the path contains a `.` or `..` segment"));
    }
    let mut url = credentials.base.clone();
    if !matches!(path, "" | "/") {
        let prefix = credentials.base.path().trim_end_matches('/');
        url.set_path(&[prefix, "/", path.strip_prefix('/').unwrap_or(path)].concat());
    }
    Ok(with_query(url, credentials, query))
}

/// The URL of a path and query that [`follow`] has vetted.
pub fn at(credentials: &Credentials, target: &str) -> Url {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut url = credentials.base.clone();
    url.set_path(path);
    with_query(url, credentials, query)
}

/// Resolves a redirect or next link (`what`) to a path and query that are safe to store.
pub fn follow(
    what: &str,
    from: &Url,
    reference: &str,
    credentials: &Credentials,
    redactor: &Redactor,
) -> Result<Masked, Failure> {
    let url = from.join(reference).map_err(|error| refusal(format!("bad {what}: {error}")))?;
    if url.scheme() != from.scheme() || url.origin() != from.origin() {
        let origin = |url: &Url| {
            format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
        };
        let (to, from) = (redactor.text(&origin(&url)), origin(from));
        return Err(refusal(format!("refused a {what} to {to}, another origin than {from}")));
    }
    // The provider's own parameters are added to every call anyway.
    let is_providers = |pair: &str| {
        form_urlencoded::parse(pair.as_bytes())
            .any(|(name, value)| credentials.query.iter().any(|(n, v)| *n == name && *v == value))
    };
    let pairs = url.query().unwrap_or_default().split('&');
    let query = pairs.filter(|pair| !is_providers(pair)).collect::<Vec<_>>().join("&");
    let separator = if query.is_empty() { "" } else { "?" };
    Ok(redactor.mask(&[url.path(), separator, &query].concat()))
}

fn with_query(mut url: Url, credentials: &Credentials, own: &str) -> Url {
    let mut query = std::borrow::Cow::Borrowed(own);
    for (name, value) in &credentials.query {
        if !form_urlencoded::parse(own.as_bytes()).any(|(given, _)| given == *name) {
            push_pair(query.to_mut(), name, value);
        }
    }
    if !query.is_empty() {
        url.set_query(Some(&query));
    }
    url
}

fn is_dot_segment(segment: &str) -> bool {
    [".", "..", "%2e", ".%2e", "%2e.", "%2e%2e"].iter().any(|s| s.eq_ignore_ascii_case(segment))
}
