//! The type of a column, chosen to fit also the rows that were not seen.

use jiff::Timestamp;
use serde_json::Value;
use syncfleet_shared::value::json;

use super::names::{among, has_word, last_word};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Null in every row.
    Unknown,
    Boolean,
    Integer,
    Number,
    Time,
    /// Seconds or milliseconds, under a name such as `created`.
    UnixTime,
    Text,
    Json,
}

impl Kind {
    pub fn of(name: &str, values: &[&Value]) -> Self {
        let kinds = values.iter().filter(|value| !value.is_null());
        let kinds = kinds.map(|value| Self::of_one(name, value));
        kinds.reduce(Self::widened).unwrap_or(Self::Unknown)
    }

    fn of_one(name: &str, value: &Value) -> Self {
        match value {
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) => match number.as_i64() {
                Some(count) if names_a_time(name) && is_unix_time(count) => Self::UnixTime,
                Some(_) => Self::Integer,
                None => Self::Number,
            },
            _ if json::exact_number(value).is_some() => Self::Number,
            Value::String(text) if is_time(text) => Self::Time,
            Value::String(_) => Self::Text,
            _ => Self::Json,
        }
    }

    fn widened(self, other: Self) -> Self {
        use Kind::{Integer, Json, Number, Text, UnixTime};
        match (self, other) {
            _ if self == other => self,
            (Json, _) | (_, Json) => Json,
            (Integer | UnixTime, Integer | UnixTime) => Integer,
            (Integer | UnixTime | Number, Integer | UnixTime | Number) => Number,
            _ => Text,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Time | Self::UnixTime)
    }

    /// A price of 10 says nothing of the next price, so only ids and counts are taken for whole.
    pub fn sql(self, name: &str) -> &'static str {
        let whole = "id rowid count number year version revision position index";
        match self {
            Self::Boolean => "boolean",
            Self::Integer if among(last_word(name), whole) => "bigint",
            Self::Integer | Self::Number => "numeric",
            Self::Time | Self::UnixTime => "timestamptz",
            Self::Text => "text",
            Self::Json | Self::Unknown => "jsonb",
        }
    }
}

/// Only a time that states its zone is an instant.
pub fn is_time(text: &str) -> bool {
    let is_plain = text.get(4..5) == Some("-") && !text.contains(['[', ',']);
    is_plain && !text.starts_with("0000") && text.parse::<Timestamp>().is_ok()
}

/// From 2001 to 2096.
pub fn is_unix_time(count: i64) -> bool {
    [count, count / 1000].iter().any(|seconds| (1_000_000_000..4_000_000_000).contains(seconds))
}

fn names_a_time(name: &str) -> bool {
    among(last_word(name), "at ts timestamp created updated modified date")
        || has_word(name, "created updated modified create update") && has_word(name, "time on utc")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_type_fits_more_than_was_seen() {
        for (name, values, expected) in [
            ("user_id", json!([1, null]), "bigint"),
            ("price", json!([1, 2]), "numeric"),
            ("id", json!([1, u64::MAX]), "numeric"),
            ("zip", json!([1, "01"]), "text"),
            ("created", json!([1_709_287_200]), "timestamptz"),
            ("bytes", json!([1_709_287_200]), "numeric"),
            ("seen", json!(["2024-03-01T10:00:00+02:00"]), "timestamptz"),
            ("seen", json!(["2024-03-01T10:00:00Z", ""]), "text"),
            ("seen", json!(["2024-03-01 10:00:00"]), "text"),
            ("owner", json!([false, { "id": 1 }]), "jsonb"),
        ] {
            let values = Vec::from_iter(values.as_array().unwrap());
            assert_eq!(Kind::of(name, &values).sql(name), expected, "{name}: {values:?}");
        }
    }
}
