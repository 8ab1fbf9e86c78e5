//! Who is looking, and whether a form really comes from one of their pages.
//!
//! The cookie is `EXPIRY.NONCE.SIGNATURE`, signed with a secret that follows from the token. So no
//! replica stores anything, and changing a token ends its sessions.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Form, RequestPartsExt,
    extract::{ConnectInfo, FromRequest, FromRequestParts, Request},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::{layout::Refusal, sign_in};
use crate::{Access, Level, api::problem::Problem};

pub const COOKIE: &str = "syncfleet_session";
pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);

pub struct Session {
    pub level: Level,
    /// What its forms must carry. Without a token there is none, and the rule on `Origin` serves.
    pub csrf: Option<String>,
}

impl Session {
    pub fn can_write(&self) -> bool {
        self.level == Level::Write
    }

    /// The cookie's value for whoever knows `token`.
    pub fn issue(access: &Access, token: &str, now: Timestamp) -> Option<String> {
        let expiry = now.as_second() + LIFETIME.as_secs() as i64;
        let claim = format!("{expiry}.{:032x}", rand::random::<u128>());
        let signature = sign(access.secret(access.level(token)?)?, "session", &claim)?;
        Some(format!("{claim}.{signature}"))
    }

    fn verify(access: &Access, cookie: &str, now: Timestamp) -> Option<Self> {
        let (claim, signature) = cookie.rsplit_once('.')?;
        let expiry: i64 = claim.split_once('.')?.0.parse().ok()?;
        [Level::Write, Level::Read].into_iter().find_map(|level| {
            let secret = access.secret(level)?;
            let valid =
                same(&sign(secret, "session", claim)?, signature) && now.as_second() < expiry;
            valid.then_some(Self { level, csrf: Some(sign(secret, "csrf", claim)?) })
        })
    }

    fn of(access: &Access, headers: &HeaderMap) -> Option<Self> {
        if access.is_open() {
            return Some(Self { level: Level::Write, csrf: None });
        }
        headers.get_all(header::COOKIE).iter().find_map(|line| {
            // Another application's cookie on this host need not be ASCII.
            let line = String::from_utf8_lossy(line.as_bytes());
            let cookies = line.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            let mut ours = cookies.filter(|(name, _)| *name == COOKIE);
            ours.find_map(|(_, value)| Self::verify(access, value, Timestamp::now()))
        })
    }
}

fn sign(secret: &[u8], purpose: &str, claim: &str) -> Option<String> {
    let mac =
        Hmac::<Sha256>::new_from_slice(secret).ok()?.chain_update(format!("{purpose}:{claim}"));
    Some(BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

fn same(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}

impl<S: Send + Sync> FromRequestParts<S> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Response> {
        let Extension::<Arc<Access>>(access) =
            parts.extract().await.map_err(IntoResponse::into_response)?;
        Self::of(&access, &parts.headers).ok_or_else(|| {
            let here = parts.uri.path_and_query().filter(|_| parts.method.is_safe());
            sign_in::form(here.map_or("/", |here| here.as_str()), None)
        })
    }
}

/// A form's fields, in order. A name may repeat.
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// Empty if it is missing.
    pub fn get<'a>(&'a self, name: &'a str) -> &'a str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn is_ticked(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }
}

impl<S: Send + Sync> FromRequest<S> for Fields {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let site = request.headers().get("sec-fetch-site");
        if site.is_some_and(|site| site != "same-origin" && site != "none") {
            return Err(forbidden("this form was sent from another site"));
        }
        let form = Form::from_request(request, state).await;
        Ok(Self(form.map_err(|refusal| Problem::new(refusal.status(), refusal.body_text()))?.0))
    }
}

/// A form that comes from a page of this session.
pub struct Submission(pub Session, pub Fields);

impl<S: Send + Sync> FromRequest<S> for Submission {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let session: Session = parts.extract().await?;
        let fields = Fields::from_request(Request::from_parts(parts, body), state).await;
        let fields = fields.map_err(IntoResponse::into_response)?;
        if session.csrf.as_ref().is_some_and(|csrf| !same(csrf, fields.get("csrf"))) {
            let cause = "this form is not from your session: load the page again";
            return Err(forbidden(cause).into_response());
        }
        Ok(Self(session, fields))
    }
}

/// A [`Submission`] by somebody who may change things.
pub struct Order {
    pub session: Session,
    pub fields: Fields,
    /// For the audit log.
    pub actor: String,
}

impl<S: Send + Sync> FromRequest<S> for Order {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let ConnectInfo::<SocketAddr>(peer) =
            parts.extract().await.map_err(IntoResponse::into_response)?;
        let Submission(session, fields) =
            Submission::from_request(Request::from_parts(parts, body), state).await?;
        if !session.can_write() {
            return Err(forbidden("this token can only read").into_response());
        }
        Ok(Self { session, fields, actor: format!("dashboard:{}", peer.ip().to_canonical()) })
    }
}

fn forbidden(cause: &str) -> Refusal {
    Problem::new(StatusCode::FORBIDDEN, cause).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_gives_the_level_of_its_token_until_it_expires_or_the_token_changes() {
        let (access, now) = (Access::new("write", "read").unwrap(), Timestamp::UNIX_EPOCH);
        let level = |access, cookie, at| Session::verify(access, cookie, at).map(|it| it.level);
        let [write, read] = ["write", "read"].map(|it| Session::issue(&access, it, now).unwrap());
        let rotated = Access::new("new", "read").unwrap();
        let prolonged = format!("9{write}");

        assert_eq!(level(&access, &write, now), Some(Level::Write));
        assert_eq!(level(&rotated, &read, now), Some(Level::Read));
        assert_eq!(level(&rotated, &write, now), None);
        assert_eq!(level(&access, &write, now + LIFETIME), None);
        assert_eq!(level(&access, &prolonged, now), None);
    }
}
