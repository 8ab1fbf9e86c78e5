//! Who is looking.
//!
//! The cookie is `EXPIRY.NONCE.SIGNATURE`, signed with a secret that follows from the token. So
//! signing in stores nothing, and changing a token ends its sessions. Only a sign-out is stored.
//!
//! A browser sends a host's cookies to all of its ports, so the cookie's name has the fleet in it,
//! and a mark of the token for the sake of a fleet on a copy of the database.

use std::{cmp::Reverse, time::Duration};

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use subtle::ConstantTimeEq;
use syncfleet_shared::store::{
    clock,
    postgres::{Postgres, PostgresError, sign_outs},
};

use crate::api::access::{Access, Level};

const PREFIX: &str = "syncfleet_";
pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);

pub struct Session {
    pub level: Level,
    /// What its forms must carry. Without a token there is none, and the rule on `Origin` serves.
    pub csrf: Option<String>,
}

/// A cookie that has our signature and has not expired. It may be another fleet's, or signed out.
pub struct Cookie {
    pub name: String,
    pub session: Session,
    nonce: String,
    expiry: i64,
}

impl Session {
    pub fn can_write(&self) -> bool {
        self.level == Level::Write
    }

    pub fn accepts(&self, csrf: &str) -> bool {
        self.csrf.as_ref().is_none_or(|own| same(own, csrf))
    }

    pub async fn of(
        postgres: &Postgres,
        access: &Access,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, PostgresError> {
        let cookies = Cookie::all(access, headers);
        if cookies.is_empty() {
            return Ok(Self::claimed(access, headers));
        }
        let nonces = Vec::from_iter(cookies.iter().map(|cookie| cookie.nonce.as_str()));
        let known = sign_outs::among(postgres, &nonces).await?;
        let stands = |it: &Cookie| it.is_for(&known.fleet) && !known.ended.contains(&it.nonce);
        Ok(cookies.into_iter().find(stands).map(|cookie| cookie.session))
    }

    /// As far as can be told without PostgreSQL, which is enough for a page's frame and no more.
    pub fn claimed(access: &Access, headers: &HeaderMap) -> Option<Self> {
        if access.is_open() {
            return Some(Self { level: Level::Write, csrf: None });
        }
        Cookie::all(access, headers).into_iter().next().map(|cookie| cookie.session)
    }
}

impl Cookie {
    /// Its name and value.
    pub fn issue(
        access: &Access,
        level: Level,
        fleet: &str,
        now: Timestamp,
    ) -> Option<[String; 2]> {
        let secret = access.secret(level)?;
        let purpose = format!("{fleet}.{:.4}_session", sign(secret, "name", fleet)?);
        let expiry = now.as_second() + LIFETIME.as_secs() as i64;
        let claim = format!("{expiry}.{:032x}", rand::random::<u128>());
        Some([format!("{PREFIX}{purpose}"), format!("{claim}.{}", sign(secret, &purpose, &claim)?)])
    }

    /// The newest first.
    pub fn all(access: &Access, headers: &HeaderMap) -> Vec<Self> {
        let mut found = Vec::new();
        for line in headers.get_all(header::COOKIE) {
            // Another application's cookie on this host need not be ASCII.
            let line = String::from_utf8_lossy(line.as_bytes());
            let cookies = line.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            found.extend(
                cookies.filter_map(|(name, it)| Self::verify(access, name, it, clock::now())),
            );
        }
        found.sort_by_key(|cookie| Reverse(cookie.expiry));
        found
    }

    fn verify(access: &Access, name: &str, value: &str, now: Timestamp) -> Option<Self> {
        let purpose = name.strip_prefix(PREFIX).filter(|purpose| purpose.ends_with("session"))?;
        let (claim, signature) = value.rsplit_once('.')?;
        let (expiry, nonce) = claim.split_once('.')?;
        let expiry = expiry.parse().ok().filter(|expiry| now.as_second() < *expiry)?;
        let session = [Level::Write, Level::Read].into_iter().find_map(|level| {
            let secret = access.secret(level)?;
            let valid = same(&sign(secret, purpose, claim)?, signature);
            valid.then_some(Session { level, csrf: Some(sign(secret, "csrf", claim)?) })
        })?;
        Some(Self { name: name.to_owned(), session, nonce: nonce.to_owned(), expiry })
    }

    /// A cookie from release 0.1.0 names none.
    pub fn fleet(&self) -> Option<&str> {
        Some(self.name.strip_prefix(PREFIX)?.split_once('.')?.0)
    }

    pub fn is_for(&self, fleet: &str) -> bool {
        self.fleet().is_none_or(|own| own == fleet)
    }

    /// On every replica, and for every copy of it.
    pub async fn end(&self, postgres: &Postgres) -> Result<(), PostgresError> {
        sign_outs::record(postgres, &self.nonce, self.expiry).await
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_gives_the_level_of_its_token_until_it_expires_or_the_token_changes() {
        let (access, now) = (Access::new("write", "read").unwrap(), Timestamp::UNIX_EPOCH);
        let level = |access, [name, value]: &[String; 2], at| {
            Cookie::verify(access, name, value, at).map(|it| it.session.level)
        };
        let [write, read] =
            [Level::Write, Level::Read].map(|it| Cookie::issue(&access, it, "ours", now).unwrap());
        let rotated = Access::new("new", "read").unwrap();
        let prolonged = [write[0].clone(), format!("9{}", write[1])];
        let renamed = [write[0].replace("ours", "theirs"), write[1].clone()];

        assert_eq!(level(&access, &write, now), Some(Level::Write));
        assert_eq!(level(&rotated, &read, now), Some(Level::Read));
        assert_eq!(level(&rotated, &write, now), None);
        assert_eq!(level(&access, &write, now + LIFETIME), None);
        assert_eq!(level(&access, &prolonged, now), None);
        assert_eq!(level(&access, &renamed, now), None);
    }

    #[test]
    fn a_cookie_of_the_previous_release_is_for_any_fleet_with_its_token() {
        let access = Access::new("write", "").unwrap();
        let signature = sign(access.secret(Level::Write).unwrap(), "session", "60.ab").unwrap();
        let value = format!("60.ab.{signature}");

        let cookie = Cookie::verify(&access, "syncfleet_session", &value, Timestamp::UNIX_EPOCH);
        assert!(cookie.unwrap().is_for("ours"));
    }
}
