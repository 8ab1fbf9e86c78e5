//! The highest number or time that a sync has seen, and where its next run starts.

use std::cmp::Ordering;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use syncfleet_shared::{config::Watermark, failure::Failure, json};

use super::{excerpt, wrong};

/// The highest of `seen` and the values in `rows`, spelled as the provider spelled it.
/// Rows without a value are passed over.
pub fn highest(
    spec: &Watermark,
    seen: Option<Value>,
    rows: &[&Value],
) -> Result<Option<Value>, Failure> {
    let refuse = |cause| wrong(format!("the watermark at `{}` {cause}", spec.path.source()));
    let values = seen.iter().chain(rows.iter().flat_map(|row| spec.path.all(row)));
    let mut highest: Option<(Mark, &Value)> = None;
    for value in values.filter(|value| !value.is_null()) {
        let mark = Mark::of(value).ok_or_else(|| {
            refuse(format!("is {}, not a number or an RFC 3339 time", excerpt(value)))
        })?;
        if let Some((best, best_value)) = highest {
            let order = mark.compare(best).ok_or_else(|| {
                let (one, other) = (excerpt(best_value), excerpt(value));
                refuse(format!("mixes numbers and times: {one} and {other}"))
            })?;
            if order.is_le() {
                continue;
            }
        }
        highest = Some((mark, value));
    }
    Ok(highest.map(|(_, value)| value.clone()))
}

/// What templates see as `watermark`: the stored value less the overlap, or else `start`.
pub fn lower_bound(spec: &Watermark, stored: Option<&Value>) -> Value {
    let Some(stored) = stored.filter(|value| !value.is_null()) else { return spec.start.clone() };
    let overlap = spec.overlap.filter(|&overlap| overlap > 0.0);
    let lowered = overlap.and_then(|overlap| Mark::of(stored)?.less(overlap));
    match lowered {
        Some(text) if json::plain(stored).is_string() => text.into(),
        Some(number) => json::parse_stored(&number).unwrap_or_else(|_| stored.clone()),
        None => stored.clone(),
    }
}

#[derive(Clone, Copy)]
enum Mark {
    /// Apart from decimals, because ids outgrow what a float can tell apart.
    Integer(i128),
    Decimal(f64),
    Time(Timestamp),
}

impl Mark {
    /// A number may come as a string, as large ids often do.
    fn of(value: &Value) -> Option<Self> {
        let text = json::to_text(value);
        let decimal = || text.parse().ok().filter(|number: &f64| number.is_finite());
        (text.parse().ok().map(Self::Integer))
            .or_else(|| decimal().map(Self::Decimal))
            .or_else(|| text.parse().ok().map(Self::Time))
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            (Self::Time(a), Self::Time(b)) => Some(a.cmp(&b)),
            _ => self.as_f64()?.partial_cmp(&other.as_f64()?),
        }
    }

    fn as_f64(self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(number as f64),
            Self::Decimal(number) => Some(number),
            Self::Time(_) => None,
        }
    }

    fn less(self, overlap: f64) -> Option<String> {
        Some(match self {
            Self::Integer(number) => number.checked_sub(overlap.ceil() as i128)?.to_string(),
            Self::Decimal(number) => (number - overlap).to_string(),
            Self::Time(time) => {
                time.checked_sub(SignedDuration::try_from_secs_f64(overlap).ok()?).ok()?.to_string()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(overlap: Option<f64>) -> Watermark {
        Watermark { path: json::Path::parse("$.at").unwrap(), start: json!("start"), overlap }
    }

    fn highest_of(seen: Option<Value>, values: &str) -> Result<String, Failure> {
        let values = json::parse_stored(values).unwrap();
        let rows: Vec<_> =
            values.as_array().unwrap().iter().map(|at| json!({ "at": at })).collect();
        let highest = highest(&spec(None), seen, &rows.iter().collect::<Vec<_>>())?;
        Ok(json::to_json(&highest.unwrap_or_default()))
    }

    #[test]
    fn values_are_compared_by_meaning_and_keep_their_spelling() {
        for (values, expected) in [
            ("[9, null, 10, 9.5]", "10"),
            (r#"["9", "10"]"#, r#""10""#),
            ("[36893488147419103232, 36893488147419103233]", "36893488147419103233"),
            (
                r#"["2024-01-01T12:00:00+05:00", "2024-01-01T08:00:00.50+00:00"]"#,
                r#""2024-01-01T08:00:00.50+00:00""#,
            ),
            ("[null]", "null"),
        ] {
            assert_eq!(highest_of(None, values).unwrap(), expected);
        }
    }

    #[test]
    fn a_lower_page_does_not_lower_what_was_seen() {
        assert_eq!(highest_of(Some(json!(7)), "[3]").unwrap(), "7");
    }

    #[test]
    fn values_that_cannot_be_ordered_are_named() {
        let message = |values| highest_of(None, values).unwrap_err().message;
        assert!(message(r#"["yesterday"]"#).contains(r#"`$.at` is "yesterday""#));
        assert!(message(r#"[1, "2024-01-01T00:00:00Z"]"#).contains("mixes numbers and times"));
    }

    #[test]
    fn the_next_run_starts_one_overlap_below_the_stored_value() {
        for (stored, overlap, expected) in [
            (None, Some(60.0), json!("start")),
            (Some(json!(1000)), Some(60.0), json!(940)),
            (Some(json!(10.5)), Some(1.0), json!(9.5)),
            (Some(json!("9007199254740995")), Some(2.0), json!("9007199254740993")),
            (Some(json!("2024-01-01T01:00:00+01:00")), Some(60.0), json!("2023-12-31T23:59:00Z")),
            (Some(json!("2024-01-01T01:00:00+01:00")), None, json!("2024-01-01T01:00:00+01:00")),
        ] {
            assert_eq!(lower_bound(&spec(overlap), stored.as_ref()), expected);
        }
    }
}
