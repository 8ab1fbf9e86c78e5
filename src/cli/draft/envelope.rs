//! What a reply says around its rows, and whether that is an error.

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    listing::{Listing, Shape},
    names::{among, singular, snake},
    place::Place,
    secrets::REDACTED,
};

const MAX_DEPTH: usize = 4;

/// A value outside the rows that is no object.
pub struct Entry<'v> {
    pub place: Place,
    /// In snake case.
    pub name: String,
    pub value: &'v Value,
}

impl Entry<'_> {
    pub fn count(&self) -> Option<u64> {
        self.value.as_u64().or_else(|| self.value.as_str()?.parse().ok())
    }

    /// A string or a number that can be sent back.
    pub fn text(&self) -> Option<String> {
        let is_scalar = self.value.is_string() || self.value.is_number();
        is_scalar.then(|| json::to_text(self.value)).filter(|text| !text.is_empty())
    }

    /// As a rule names it.
    pub fn in_rule(&self) -> String {
        self.place.below("body")
    }
}

/// The shallowest come first.
pub fn entries<'v>(body: &'v Value, listing: &Listing) -> Vec<Entry<'v>> {
    let (mut found, mut level) = (Vec::new(), vec![(Place::default(), body)]);
    for _ in 0..=MAX_DEPTH {
        for (place, value) in std::mem::take(&mut level) {
            match value {
                _ if place == listing.place || place.spelled().contains(REDACTED) => {}
                Value::Object(fields) => {
                    level.extend(fields.iter().map(|(name, field)| (place.field(name), field)));
                }
                _ => found.push(Entry { name: place.name(), place, value }),
            }
        }
    }
    found
}

/// A field by which a reply can report an error, whatever its status.
pub struct Alarm {
    pub place: Place,
    /// The condition of a rule that catches it.
    pub when: String,
    pub is_raised: bool,
}

pub fn alarms(body: &Value, listing: Option<&Listing>, subject: &str) -> Vec<Alarm> {
    // Those of a row say nothing of the call.
    let is_row =
        |it: &Listing| it.place.depth() == 0 && matches!(it.shape, Shape::Single | Shape::Map);
    let fields = body.as_object().filter(|_| !listing.is_some_and(is_row)).into_iter().flatten();
    let alarm = |(spelled, value): (&String, &Value)| {
        let (place, name) = (Place::default().field(spelled), snake(spelled));
        let field = place.below("body");
        let word = value.as_str().map(str::to_lowercase).unwrap_or_default();
        let is_fine = among(&word, "ok success none 0");
        let (when, is_raised) = match value {
            _ if singular(&name) == singular(subject) => return None,
            Value::Bool(is_ok) if among(&name, "ok success") => {
                (format!("{field} == false"), !is_ok)
            }
            _ if among(&name, "error errors error_message error_code") && !is_fine => {
                (field, is_set(value))
            }
            _ if name == "status" && among(&word, "ok success error fail failed failure") => {
                (format!("{field} | lower in ['error', 'fail', 'failed', 'failure']"), !is_fine)
            }
            _ => return None,
        };
        Some(Alarm { place, when, is_raised })
    };
    fields.filter_map(alarm).collect()
}

/// Whether a rule takes it for true.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => !(value.is_null() || *value == false || *value == "" || *value == 0),
    }
}
