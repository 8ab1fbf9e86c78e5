//! Parsing: one scan that measures depth and patches what `serde_json` would lose, then `serde_json`.

use std::{borrow::Cow, collections::BTreeMap, ops::Range};

use serde::de::IgnoredAny;
use serde_json::{Number, Value, value::RawValue};

/// The most that the `depth` limit can be raised to. Code that walks a value recurses.
pub const MAX_DEPTH: usize = 256;
const SERDE_JSON_DEPTH: usize = 127;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("invalid JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("the JSON is nested more than {0} levels deep")]
    TooDeep(usize),
    #[error("the JSON contains U+0000, which PostgreSQL cannot store")]
    Nul,
}

/// Parses a provider's reply. U+0000 and lone surrogates become U+FFFD.
pub fn parse_reply(bytes: &[u8], max_depth: usize) -> Result<Value, JsonError> {
    parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes), max_depth, true)
}

/// Parses what a user sent. U+0000 and lone surrogates are refused.
pub fn parse_params(text: &str, max_depth: usize) -> Result<Value, JsonError> {
    parse(text.as_bytes(), max_depth, false)
}

/// Parses text that PostgreSQL gave us.
pub fn parse_stored(text: &str) -> Result<Value, JsonError> {
    // Room for the objects that a value of the greatest depth is stored inside.
    parse(text.as_bytes(), MAX_DEPTH + 8, true)
}

fn parse(bytes: &[u8], max_depth: usize, mend: bool) -> Result<Value, JsonError> {
    let mut scan = Scan { bytes, at: 0, mend, patched: Vec::new(), copied: 0 };
    let depth = scan.run(max_depth)?;
    Ok(build(&scan.finish(), depth)?)
}

pub(super) struct Measure {
    pub depth: usize,
    /// About what a [`Value`] of it takes, and rather more.
    pub tree_bytes: usize,
    /// The same for its widest container alone, without what the children hold.
    pub widest_bytes: usize,
}

pub(super) fn measure(text: &str) -> Measure {
    // The first node of a map, the first allocation of a list, and each further entry.
    const OBJECT: usize = 640;
    const ARRAY: usize = 128;
    const ENTRY: usize = 56;
    const FIELD: usize = 136;
    let mut measure = Measure { depth: 0, tree_bytes: text.len(), widest_bytes: 0 };
    let (bytes, mut at, mut in_string) = (text.as_bytes(), 0, false);
    // The entries so far of each container that is open.
    let mut entries = Vec::new();
    while at < bytes.len() {
        match bytes[at] {
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            _ if in_string => {}
            open @ (b'[' | b'{') => {
                if entries.len() > MAX_DEPTH {
                    break;
                }
                entries.push(1);
                measure.depth = measure.depth.max(entries.len());
                measure.tree_bytes += if open == b'{' { OBJECT } else { ARRAY };
            }
            close @ (b']' | b'}') => {
                let each = if close == b'}' { FIELD } else { size_of::<Value>() };
                measure.widest_bytes = measure.widest_bytes.max(entries.pop().unwrap_or(0) * each);
            }
            b',' => {
                measure.tree_bytes += ENTRY;
                entries.last_mut().into_iter().for_each(|count| *count += 1);
            }
            _ => {}
        }
        at += 1;
    }
    measure
}

/// Takes off the outer levels one at a time until the rest is within `serde_json`'s own limit.
fn build(bytes: &[u8], depth: usize) -> serde_json::Result<Value> {
    let inner = |raw: &RawValue| build(raw.get().as_bytes(), depth - 1);
    match bytes.trim_ascii_start().first() {
        Some(b'[') if depth > SERDE_JSON_DEPTH => {
            serde_json::from_slice::<Vec<&RawValue>>(bytes)?.into_iter().map(inner).collect()
        }
        Some(b'{') if depth > SERDE_JSON_DEPTH => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes)?;
            fields.into_iter().map(|(name, raw)| Ok((name, inner(raw)?))).collect()
        }
        _ => serde_json::from_slice(bytes),
    }
}

struct Scan<'a> {
    bytes: &'a [u8],
    at: usize,
    mend: bool,
    /// `bytes[..copied]`, with the patches so far.
    patched: Vec<u8>,
    copied: usize,
}

impl<'a> Scan<'a> {
    /// Returns the greatest depth.
    fn run(&mut self, max_depth: usize) -> Result<usize, JsonError> {
        let (mut depth, mut deepest) = (0usize, 0);
        while let Some(byte) = self.bytes.get(self.at) {
            self.at += 1;
            match byte {
                b'"' => self.string()?,
                b'-' | b'0'..=b'9' => self.number(),
                b'[' | b'{' if depth == max_depth => return Err(JsonError::TooDeep(max_depth)),
                b'[' | b'{' => {
                    depth += 1;
                    deepest = deepest.max(depth);
                }
                b']' | b'}' => depth = depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok(deepest)
    }

    fn string(&mut self) -> Result<(), JsonError> {
        while let Some(byte) = self.bytes.get(self.at) {
            self.at += 1;
            match byte {
                b'"' => break,
                b'\\' => self.escape(self.at - 1)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn escape(&mut self, start: usize) -> Result<(), JsonError> {
        self.at += 1;
        match (self.code_unit(start), self.code_unit(start + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => self.at = start + 12,
            (Some(0 | 0xd800..=0xdfff), _) if self.mend => {
                self.patch(start..start + 6, &[b"\\ufffd"]);
            }
            (Some(0), _) => return Err(JsonError::Nul),
            _ => {}
        }
        Ok(())
    }

    fn code_unit(&self, at: usize) -> Option<u32> {
        let hex = self.bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
        hex.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    }

    fn number(&mut self) {
        let (bytes, start) = (self.bytes, self.at - 1);
        let mut has_exponent = false;
        while let Some(byte @ (b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-')) = bytes.get(self.at)
        {
            has_exponent |= byte.is_ascii_alphabetic();
            self.at += 1;
        }
        let (token, rest) = (&bytes[start..self.at], &bytes[self.at..]);
        let would_change = match token {
            _ if has_exponent || token.len() > 15 => is_respelled(token),
            [b'-', b'0'] => true,
            [b'0', b'.', b'0', b'0', ..] | [b'-', b'0', b'.', b'0', b'0', ..] => {
                is_respelled(token)
            }
            // Prices are common, so this needs no float.
            [.., b'0'..=b'9', b'0'] => token.contains(&b'.'),
            _ => false,
        };
        if would_change && is_number(token) && !rest.trim_ascii_start().starts_with(b":") {
            self.patch(start..self.at, &[b"\"\\u0000", token, b"\""]);
        }
    }

    #[inline]
    fn patch(&mut self, range: Range<usize>, with: &[&[u8]]) {
        if self.copied == 0 {
            self.patched.reserve(self.bytes.len() + self.bytes.len() / 4);
        }
        self.patched.extend_from_slice(&self.bytes[self.copied..range.start]);
        with.iter().for_each(|piece| self.patched.extend_from_slice(piece));
        (self.copied, self.at) = (range.end, range.end);
    }

    fn finish(mut self) -> Cow<'a, [u8]> {
        if self.copied == 0 {
            return Cow::Borrowed(self.bytes);
        }
        self.patched.extend_from_slice(&self.bytes[self.copied..]);
        Cow::Owned(self.patched)
    }
}

pub(super) fn is_number(token: &[u8]) -> bool {
    let unsigned = token.strip_prefix(b"-").unwrap_or(token);
    let digits = unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count();
    match unsigned.split_at(digits) {
        ([] | [b'0', _, ..], _) => false,
        (_, [b'.', fraction @ ..]) if fraction.iter().all(u8::is_ascii_digit) => {
            !fraction.is_empty()
        }
        (_, [] | [.., b'0'..=b'9']) => serde_json::from_slice::<IgnoredAny>(token).is_ok(),
        _ => false,
    }
}

fn is_respelled(token: &[u8]) -> bool {
    !serde_json::from_slice::<Number>(token).is_ok_and(|read| read.to_string().as_bytes() == token)
}

pub(super) fn would_round(number: &str) -> bool {
    fn significant(number: &str) -> String {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    }
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_err() && number.parse::<u64>().is_err();
    }
    !number.parse::<f64>().is_ok_and(|x| significant(&format!("{x:e}")) == significant(number))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn replies_lose_only_what_postgres_cannot_store() {
        let reply = br#"["a\u0000b", "\ud83d", "\ude00\ud83d\ude00", "\\u0000"]"#;
        let mended = json!(["a\u{fffd}b", "\u{fffd}", "\u{fffd}😀", "\\u0000"]);
        assert_eq!(parse_reply(reply, 1).unwrap(), mended);
    }

    #[test]
    fn params_refuse_what_postgres_cannot_store() {
        assert!(matches!(parse_params(r#"{"a\u0000":1}"#, 9), Err(JsonError::Nul)));
        assert!(parse_params(r#""\ud83d""#, 9).is_err());
    }

    #[test]
    fn the_depth_limit_is_exact() {
        for (open, close) in [("[", "]"), (r#"{"[":"#, "}")] {
            let nested = |depth| format!("{}1{}", open.repeat(depth), close.repeat(depth));
            for limit in [3, 128, MAX_DEPTH] {
                let value = parse_params(&nested(limit), limit).unwrap();
                assert_eq!(crate::value::json::to_json(&value), nested(limit));
                let deeper = parse_params(&nested(limit + 1), limit);
                assert!(matches!(deeper, Err(JsonError::TooDeep(_))));
            }
        }
    }

    #[test]
    fn malformed_long_numbers_stay_errors() {
        for text in [
            "012345678901234567890123",
            "1.2.345678901234567890",
            "{1e999:1}",
            "01.10",
            ".10",
            "-.10",
            "1..10",
            "1-.10",
            "{1.10:1}",
        ] {
            assert!(parse_stored(text).is_err(), "{text}");
        }
    }
}
