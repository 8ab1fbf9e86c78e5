//! Query strings and form bodies.

use serde_json::Value;
use syncfleet_shared::value::{json, template::url_escaped};

pub fn push_pair(out: &mut String, name: &str, value: &str) {
    if !out.is_empty() {
        out.push('&');
    }
    out.extend([&*url_escaped(name), "=", &url_escaped(value)]);
}

/// Adds a value in JSON's spelling, unless it is null.
pub fn push_value(out: &mut String, name: &str, value: &Value) {
    if !value.is_null() {
        push_pair(out, name, &json::to_text(value));
    }
}

/// Adds a value in bracket notation: `items[0][price]=5`.
pub fn push_nested(out: &mut String, name: &str, value: &Value) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                push_nested(out, &format!("{name}[{index}]"), item);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (field, item) in fields {
                push_nested(out, &format!("{name}[{field}]"), item);
            }
        }
        // The notation has no empty list or map; an empty value is how one is cleared.
        Value::Array(_) | Value::Object(_) => push_pair(out, name, ""),
        scalar => push_value(out, name, scalar),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nested_values_take_bracket_notation() {
        let mut out = String::new();
        let items = json!([{ "price": "a&b=c d", "tax": null }, { "gift": true, "tags": [] }]);
        push_nested(&mut out, "items", &items);
        assert_eq!(
            out.replace("%5B", "[").replace("%5D", "]"),
            "items[0][price]=a%26b%3Dc%20d&items[1][gift]=true&items[1][tags]="
        );
    }
}
