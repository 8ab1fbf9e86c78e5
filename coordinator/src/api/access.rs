//! Who may read, and who may change things.
//!
//! With no token set, whoever is on this machine may do both. That must not include a web page in
//! their browser, hence the rules on `Host` and `Origin`.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::{HeaderMap, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use super::problem::Problem;

const TOKEN: &str = "SYNCFLEET_TOKEN";
const READ_TOKEN: &str = "SYNCFLEET_READ_TOKEN";

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("{0} may hold only printable ASCII characters, as an HTTP header must carry it")]
    Unprintable(&'static str),
    #[error("{TOKEN} and {READ_TOKEN} are the same, so readers could change things")]
    SameTokens,
    #[error(
        "anyone who can reach {0} could run and cancel work: set {TOKEN}, or listen on 127.0.0.1"
    )]
    Exposed(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Read,
    Write,
}

/// The tokens, kept as digests so that comparing takes the same time whatever their lengths.
#[derive(Clone, Default)]
pub struct Access {
    write: Option<[u8; 32]>,
    read: Option<[u8; 32]>,
}

impl Access {
    pub fn from_env() -> Result<Self, AccessError> {
        let [write, read] =
            [TOKEN, READ_TOKEN].map(|name| std::env::var_os(name).unwrap_or_default());
        Self::new(&write.to_string_lossy(), &read.to_string_lossy())
    }

    /// An empty token is none. The line break that ends a secret's file is not part of it.
    pub fn new(write: &str, read: &str) -> Result<Self, AccessError> {
        let keep = |name, token: &str| match token.trim() {
            "" => Ok(None),
            token if token.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
                Ok(Some(digest(token)))
            }
            _ => Err(AccessError::Unprintable(name)),
        };
        let (write, read) = (keep(TOKEN, write)?, keep(READ_TOKEN, read)?);
        if write.is_some() && write == read {
            return Err(AccessError::SameTokens);
        }
        Ok(Self { write, read })
    }

    /// Whether no token is set, so that every local request may write.
    pub fn is_open(&self) -> bool {
        self.write.is_none() && self.read.is_none()
    }

    pub fn level(&self, token: &str) -> Option<Level> {
        let given = digest(token.trim());
        let [write, read] = [self.write, self.read]
            .map(|known| known.is_some_and(|known| known.ct_eq(&given).into()));
        write.then_some(Level::Write).or(read.then_some(Level::Read))
    }

    pub(super) fn admit(&self, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        if self.is_open() {
            return Ok(());
        }
        let refuse = |cause| Problem::new(StatusCode::UNAUTHORIZED, cause);
        let token = bearer(headers)
            .ok_or_else(|| refuse("send the token as `Authorization: Bearer TOKEN`"))?;
        let level = self.level(token).ok_or_else(|| refuse("the token is wrong"))?;
        if level == Level::Read && !method.is_safe() {
            return Err(Problem::new(StatusCode::FORBIDDEN, "this token can only read"));
        }
        Ok(())
    }

    /// A secret that replicas with the same token share, and that changes with it.
    pub fn secret(&self, level: Level) -> Option<&[u8; 32]> {
        match level {
            Level::Read => self.read.as_ref(),
            Level::Write => self.write.as_ref(),
        }
    }

    /// Listens on `address`, unless that would leave the fleet open to the network.
    pub async fn bind(&self, address: SocketAddr) -> Result<TcpListener, AccessError> {
        if !self.may_listen_on(address.ip()) {
            return Err(AccessError::Exposed(address));
        }
        TcpListener::bind(address).await.map_err(|error| AccessError::Listen(address, error))
    }

    fn may_listen_on(&self, address: IpAddr) -> bool {
        !self.is_open() || is_loopback(address)
    }
}

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

pub(super) async fn require_token(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    access.admit(request.method(), request.headers())?;
    Ok(next.run(request).await)
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

pub async fn refuse_other_sites(
    State(access): State<Arc<Access>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if access.is_open()
        && let Some(foreign) = foreign_part(peer.ip(), request.headers())
    {
        let cause = format!(
            "the request's {foreign} is foreign; without {TOKEN}, only local ones are served"
        );
        return Err(Problem::new(StatusCode::FORBIDDEN, cause));
    }
    Ok(next.run(request).await)
}

fn foreign_part(peer: IpAddr, headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // A site's own name, pointed at 127.0.0.1, would make its pages same-origin with us.
    let is_local = host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
    });
    let own = format!("http://{host}");
    let mut origins = headers.get_all(header::ORIGIN).iter();
    if !is_loopback(peer) {
        Some("address")
    } else if !is_local {
        Some("Host")
    } else if origins.any(|origin| !origin.as_bytes().eq_ignore_ascii_case(own.as_bytes())) {
        Some("Origin")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_gives_its_level_and_nothing_else_gives_any() {
        let access = Access::new("alpha\n", "beta").unwrap();
        assert_eq!(access.level("alpha"), Some(Level::Write));
        assert_eq!(access.level("beta"), Some(Level::Read));
        for wrong in ["", "alph", "alphaa", "ALPHA"] {
            assert_eq!(access.level(wrong), None, "{wrong:?}");
        }
        assert_eq!(Access::new("alpha", "").unwrap().level(""), None);
    }

    #[test]
    fn tokens_that_cannot_work_are_refused() {
        assert!(matches!(Access::new("same", "same\n"), Err(AccessError::SameTokens)));
        assert!(matches!(Access::new("", "caf\u{e9}"), Err(AccessError::Unprintable(READ_TOKEN))));
    }

    #[test]
    fn listening_beyond_loopback_takes_a_token() {
        for address in ["0.0.0.0", "::"].map(|address| address.parse().unwrap()) {
            assert!(!Access::default().may_listen_on(address), "{address}");
            assert!(Access::new("", "beta").unwrap().may_listen_on(address), "{address}");
        }
    }

    #[test]
    fn only_loopback_names_and_their_own_origin_are_local() {
        let foreign = |peer: &str, host: &str, origin: Option<&str>| {
            let mut headers = HeaderMap::from_iter([(header::HOST, host.parse().unwrap())]);
            headers.extend(origin.map(|origin| (header::ORIGIN, origin.parse().unwrap())));
            foreign_part(peer.parse().unwrap(), &headers)
        };
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8080", "[::1]:8080"] {
            assert_eq!(foreign("::1", host, Some(&format!("http://{host}"))), None, "{host}");
        }
        for host in ["", "example.test", "localhost.example.test", "127.0.0.1.example.test"] {
            assert_eq!(foreign("::1", host, None), Some("Host"), "{host}");
        }
        for origin in ["null", "http://localhost:3000", "https://example.test"] {
            assert_eq!(foreign("::1", "localhost:8080", Some(origin)), Some("Origin"), "{origin}");
        }
        assert_eq!(foreign("192.0.2.1", "localhost", None), Some("address"));
    }
}
