//! Carrying and writing numbers that `serde_json` cannot hold.

use std::{borrow::Cow, fmt::Write};

use serde_json::Value;

use super::parse;

pub type Map = serde_json::Map<String, Value>;

/// The digits of a number that `serde_json` would round or respell.
pub fn exact_number(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix('\0').filter(|digits| parse::is_number(digits.as_bytes()))
}

pub(crate) fn from_digits(digits: &str) -> Value {
    Value::String(format!("\0{digits}"))
}

pub fn to_json(value: &Value) -> String {
    let mut out = String::new();
    write_json(&mut out, value);
    out
}

pub fn write_json(out: &mut String, value: &Value) {
    match value {
        Value::String(text) => match exact_number(value) {
            Some(digits) => out.push_str(digits),
            None => write_string(out, text),
        },
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_json(out, item);
            }
            out.push(']');
        }
        Value::Object(fields) => write_object(out, fields),
        scalar => _ = write!(out, "{scalar}"),
    }
}

pub fn write_object(out: &mut String, fields: &Map) {
    out.push('{');
    for (index, (name, field)) in fields.iter().enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        write_string(out, name);
        out.push(':');
        write_json(out, field);
    }
    out.push('}');
}

fn write_string(out: &mut String, text: &str) {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        _ = write!(out, "{}", Value::String(text.replace('\0', "\u{fffd}")));
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// A string bare, anything else in JSON's spelling.
pub fn to_text(value: &Value) -> String {
    match value {
        Value::String(text) if exact_number(value).is_none() => text.replace('\0', "\u{fffd}"),
        other => to_json(other),
    }
}

/// A number's exact value with no exponent, such as `1500` for `1.5e3`.
pub(crate) fn positional(value: &Value) -> Option<String> {
    /// No type of PostgreSQL but `numeric` reaches further, and that one reads exponents.
    const MAX_EXPONENT: u16 = 400;
    let text = (value.is_number() || exact_number(value).is_some()).then(|| to_json(value))?;
    let Some((mantissa, exponent)) = text.split_once(['e', 'E']) else { return Some(text) };
    let exponent = exponent.parse::<i16>().ok().filter(|e| e.unsigned_abs() <= MAX_EXPONENT)?;
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = usize::from(exponent.unsigned_abs());
    let (mut digits, point) = match exponent < 0 {
        true => (format!("{}{whole}{fraction}", "0".repeat(shift)), whole.len()),
        false => (format!("{whole}{fraction:0<shift$}"), whole.len() + shift),
    };
    let zeros = digits[..point - 1].bytes().take_while(|&digit| digit == b'0').count();
    if point < digits.len() {
        digits.insert(point, '.');
    }
    Some(format!("{sign}{}", &digits[zeros..]))
}

/// The value with its exact numbers rounded to ordinary ones, for comparisons and serde.
pub fn plain(value: &Value) -> Cow<'_, Value> {
    replace_exact(value, |digits| Some(digits.parse::<f64>().ok()?.clamp(f64::MIN, f64::MAX)))
}

/// The value with each number in its usual spelling, such as `1.1` for `1.10`. None is rounded.
pub fn respelled(value: &Value) -> Cow<'_, Value> {
    replace_exact(value, |digits| digits.parse().ok().filter(|_| !parse::would_round(digits)))
}

fn replace_exact(value: &Value, with: fn(&str) -> Option<f64>) -> Cow<'_, Value> {
    fn has_exact(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_exact),
            Value::Object(fields) => fields.values().any(has_exact),
            scalar => exact_number(scalar).is_some(),
        }
    }
    fn replace(value: &mut Value, with: fn(&str) -> Option<f64>) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| replace(item, with)),
            Value::Object(fields) => fields.values_mut().for_each(|field| replace(field, with)),
            scalar => {
                if let Some(number) = exact_number(scalar).and_then(with) {
                    *scalar = number.into();
                }
            }
        }
    }
    let mut value = Cow::Borrowed(value);
    if has_exact(&value) {
        replace(value.to_mut(), with);
    }
    value
}

/// A variable's text as the number or boolean that it spells, if it spells one exactly.
pub(crate) fn typed(text: String) -> Value {
    match serde_json::from_str(&text) {
        Ok(value @ (Value::Number(_) | Value::Bool(_))) if to_json(&value) == text => value,
        _ => Value::String(text),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{parse::*, *};

    #[test]
    fn numbers_and_empty_containers_come_out_as_they_went_in() {
        let text = r#"{"a":[18446744073709551616,-9223372036854775809,0.1234567890123456789012,1e999,1e-999],"b":[],"c":{},"d":"18446744073709551616 \"é\"\n"}"#;
        assert_eq!(to_json(&parse_reply(text.as_bytes(), 128).unwrap()), text);
    }

    #[test]
    fn numbers_that_fit_stay_numbers() {
        let value =
            parse_stored("[18446744073709551615, 0.30000000000000004, 1.5, 2000.0]").unwrap();
        assert_eq!(value, json!([u64::MAX, 0.30000000000000004, 1.5, 2000.0]));
    }

    #[test]
    fn an_exponent_moves_the_point() {
        for (number, expected) in
            [("1e3", "1000"), ("-1.25E+1", "-12.5"), ("15e-3", "0.015"), ("0.05e2", "5")]
        {
            assert_eq!(positional(&parse_stored(number).unwrap()).unwrap(), expected);
        }
    }

    #[test]
    fn plain_rounds_exact_numbers() {
        let value = parse_stored(r#"{"n":[100000000000000000001]}"#).unwrap();
        assert_eq!(*plain(&value), json!({"n": [1e20]}));
    }

    #[test]
    fn a_string_cannot_pass_for_an_exact_number() {
        let value = parse_reply(br#""\u00001""#, 1).unwrap();
        assert_eq!(to_json(&value), "\"\u{fffd}1\"");
        assert_eq!(to_json(&json!("\u{0}1,\"admin\":true")), "\"\u{fffd}1,\\\"admin\\\":true\"");
    }

    proptest! {
        #[test]
        fn any_integer_survives(digits in "-?[1-9][0-9]{0,60}") {
            prop_assert_eq!(to_text(&parse_stored(&digits).unwrap()), digits);
        }

        #[test]
        fn any_number_keeps_its_spelling(
            number in r"-?(0|[1-9][0-9]{0,18})(\.0{0,7}[0-9]{1,9})?([eE][-+]?[0-9]{1,2})?",
        ) {
            let value = parse_stored(&number).unwrap();
            prop_assert_eq!(plain(&value).as_f64(), number.parse().ok());
            prop_assert_eq!(to_text(&value), number);
        }

        #[test]
        fn any_text_survives(text in "[^\\x00]*") {
            let value = json!({ &text: [&text] });
            prop_assert_eq!(parse_params(&to_json(&value), 2).unwrap(), value);
        }

        #[test]
        fn no_bytes_make_parsing_panic(text in r#"[\[\]{}"\\ud80c:,eE.19-]{0,40}"#) {
            _ = parse_reply(text.as_bytes(), 8);
        }
    }
}
