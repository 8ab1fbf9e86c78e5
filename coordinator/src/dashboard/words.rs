//! Numbers, durations and addresses as text.

pub use syncfleet_shared::{model::clipped, observe::reports::grouped as number};
use url::form_urlencoded;

/// Usage can be a count of tokens or a fraction of a cent.
pub fn amount(value: f64) -> String {
    if value >= 1000.0 {
        return number(value.round() as u64);
    }
    format!("{value:.6}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Such as `1 run` or `1,204 runs`.
pub fn count(value: impl TryInto<u64>, noun: &str) -> String {
    let value = number(value);
    format!("{value} {noun}{}", if value == "1" { "" } else { "s" })
}

/// To the precision that a glance can use.
pub fn duration(millis: i64) -> String {
    let seconds = millis.max(0) / 1000;
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    let both = |large, unit, small, subunit| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit} {small}{subunit}"),
    };
    match seconds {
        0 => format!("{}ms", millis.max(0)),
        1..10 if millis % 1000 >= 100 => format!("{seconds}.{}s", millis % 1000 / 100),
        ..60 => format!("{seconds}s"),
        60..600 => both(minutes, "m", seconds % 60, "s"),
        600..3600 => format!("{minutes}m"),
        3600..86_400 => both(hours, "h", minutes % 60, "m"),
        _ => both(hours / 24, "d", hours % 24, "h"),
    }
}

/// Such as `in 5m` or `3s ago`.
pub fn relative(millis_from_now: i64) -> String {
    match millis_from_now / 1000 {
        0 => "now".into(),
        seconds @ 1.. => format!("in {}", duration(seconds * 1000)),
        seconds => format!("{} ago", duration(-seconds * 1000)),
    }
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// A page's address, with those of `query` that are not empty.
pub fn address(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// A filter can name any text as its task, so this escapes it.
pub fn task_address(name: &str, rest: &str) -> String {
    format!("/tasks/{}{rest}", String::from_iter(form_urlencoded::byte_serialize(name.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_at_a_glance() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0, 100.0, 0.00042, 2500.4].map(amount), ["0", "100", "0.00042", "2,500"]);
        assert_eq!(
            [7, 1250, 59_999, 61_000, 600_500, 3_660_000, 172_800_000].map(duration),
            ["7ms", "1.2s", "59s", "1m 1s", "10m", "1h 1m", "2d"]
        );
        assert_eq!([-2500, 400, 120_000].map(relative), ["2s ago", "now", "in 2m"]);
    }

    #[test]
    fn a_filter_stays_within_its_place_in_an_address() {
        assert_eq!(task_address("../a?", "/retry"), "/tasks/..%2Fa%3F/retry");
        assert_eq!(address("/runs", &[("task", ""), ("scope", "a=%&")]), "/runs?scope=a%3D%25%26");
    }
}
