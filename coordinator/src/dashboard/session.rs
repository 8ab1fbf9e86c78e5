//! Who is looking.
//!
//! The cookie is `EXPIRY.NONCE.SIGNATURE`, signed with a secret that follows from the token. So no
//! replica stores anything, and changing a token ends its sessions.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use subtle::ConstantTimeEq;
use syncfleet_shared::store::clock;

use crate::api::access::{Access, Level};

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

    pub fn of(access: &Access, headers: &HeaderMap) -> Option<Self> {
        if access.is_open() {
            return Some(Self { level: Level::Write, csrf: None });
        }
        headers.get_all(header::COOKIE).iter().find_map(|line| {
            // Another application's cookie on this host need not be ASCII.
            let line = String::from_utf8_lossy(line.as_bytes());
            let cookies = line.split(';').filter_map(|cookie| cookie.trim().split_once('='));
            let mut ours = cookies.filter(|(name, _)| *name == COOKIE);
            ours.find_map(|(_, value)| Self::verify(access, value, clock::now()))
        })
    }
}

fn sign(secret: &[u8], purpose: &str, claim: &str) -> Option<String> {
    let mac =
        Hmac::<Sha256>::new_from_slice(secret).ok()?.chain_update(format!("{purpose}:{claim}"));
    Some(BASE64_URL_SAFE_NO_PAD.encode(mac.finalize().into_bytes()))
}

pub fn same(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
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
