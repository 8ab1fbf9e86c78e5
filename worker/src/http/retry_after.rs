//! How long a provider asks us to wait. Junk, zero, a negative number or a past date is "not given".

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use syncfleet_shared::{config::parse_duration, store::clock};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// When a reply was sent. The instants in it are by its sender's clock, so its `Date` comes first.
pub fn sent_at(headers: &HeaderMap) -> SystemTime {
    let date =
        headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    date.unwrap_or_else(|| {
        UNIX_EPOCH + Duration::from_millis(clock::now().as_millisecond().unsigned_abs())
    })
}

pub fn from_headers(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let precise = text("retry-after-ms").and_then(seconds).map(|wait| wait / 1000);
    precise
        .filter(|wait| !wait.is_zero())
        .or_else(|| parse(text(RETRY_AFTER.as_str())?, sent_at(headers)))
}

/// Reads seconds, a duration such as `6m0s`, an HTTP date, an RFC 3339 time or Unix seconds.
pub fn parse(text: &str, now: SystemTime) -> Option<Duration> {
    // CDNs send zero with every refusal, and mean nothing by it.
    read(text.trim(), now).filter(|wait| !wait.is_zero())
}

fn read(text: &str, now: SystemTime) -> Option<Duration> {
    if let Some(wait) = seconds(text) {
        // Nobody asks for a wait that happens to equal the age of the Unix epoch.
        let epoch_age = now.duration_since(UNIX_EPOCH).ok()?;
        let is_instant = wait.abs_diff(epoch_age) < YEAR;
        return if is_instant { wait.checked_sub(epoch_age) } else { Some(wait) };
    }
    let rfc_3339 = || text.parse::<jiff::Timestamp>().ok()?.try_into().ok();
    match httpdate::parse_http_date(text).ok().or_else(rfc_3339) {
        Some(instant) => instant.duration_since(now).ok(),
        None if text.starts_with(|first: char| first.is_ascii_digit()) => parse_duration(text).ok(),
        None => None,
    }
}

fn seconds(text: &str) -> Option<Duration> {
    // Rust's float syntax alone would admit signs, `inf` and `nan`.
    let text = text.trim();
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let seconds = text.parse().ok().filter(|_| is_decimal)?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Sun, 06 Nov 1994 08:49:00 GMT.
    fn now() -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(784_111_740)
    }

    #[test]
    fn every_form_of_a_wait_is_read() {
        for (text, millis) in [
            (" 120 ", 120_000),
            ("0.493", 493),
            ("292.052427053", 292_052),
            ("Sun, 06 Nov 1994 08:49:37 GMT", 37_000),
            ("Sunday, 06-Nov-94 08:49:37 GMT", 37_000),
            ("Sun Nov  6 08:49:37 1994", 37_000),
            ("1994-11-06T09:49:37+01:00", 37_000),
            ("784111777", 37_000),
            ("6m0s", 360_000),
            ("45.837906927s", 45_837),
            ("20ms", 20),
        ] {
            assert_eq!(parse(text, now()).map(|wait| wait.as_millis()), Some(millis), "{text}");
        }
        assert_eq!(parse(&"9".repeat(400), now()), Some(Duration::MAX));
    }

    #[test]
    fn junk_negative_numbers_and_the_past_are_not_given() {
        let past = ["Sun, 06 Nov 1994 08:48:59 GMT", "1994-11-06T08:00:00Z", "784111739"];
        let junk =
            ["0", "0.0", "0s", "", ".", "soon", "-1", "-5s", "5s ago", "inf", "NaN", "1.2.3"];
        for text in past.into_iter().chain(junk) {
            assert_eq!(parse(text, now()), None, "{text}");
        }
    }

    #[test]
    fn milliseconds_come_first_unless_they_are_junk() {
        let mut headers = HeaderMap::new();
        headers.insert("retry-after", "2".parse().unwrap());
        headers.insert("retry-after-ms", "1500".parse().unwrap());
        assert_eq!(from_headers(&headers), Some(Duration::from_millis(1500)));
        headers.insert("retry-after-ms", "-1".parse().unwrap());
        assert_eq!(from_headers(&headers), Some(Duration::from_secs(2)));
    }

    proptest! {
        #[test]
        fn seconds_and_dates_agree(seconds in 1..10_000_000_u64) {
            let wait = Duration::from_secs(seconds);
            prop_assert_eq!(parse(&seconds.to_string(), now()), Some(wait));
            prop_assert_eq!(parse(&httpdate::fmt_http_date(now() + wait), now()), Some(wait));
        }

        #[test]
        fn only_text_with_a_digit_can_be_a_wait(text in r"([0-9.:TZsmhd+-]|Sunday, |\PC){0,30}") {
            let has_digit = text.contains(|character: char| character.is_ascii_digit());
            prop_assert!(parse(&text, now()).is_none() || has_digit);
        }
    }
}
