//! Keeps credentials out of whatever is stored or shown, also when a provider echoes them.

use std::{cmp::Reverse, ops::Range};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncfleet_shared::{config::Task, value::template::url_escaped};

pub const REDACTED: &str = "[redacted]";

/// Shorter values turn up in ordinary text by chance.
const MIN_IN_MESSAGES: usize = 4;
const MIN_IN_DATA: usize = 8;

/// The credentials of one call.
#[derive(Clone, Default)]
pub struct Redactor {
    /// Longest first, so that a credential which contains another goes whole.
    needles: Vec<Needle>,
}

#[derive(Clone)]
struct Needle {
    /// Where the value comes from, which stays the same when it rotates.
    label: String,
    text: String,
    /// Whether to take it out of results too, at the price of changing the user's data.
    in_data: bool,
}

impl Needle {
    /// Its first occurrence, however much of it is escaped for a URL or a JSON string.
    fn find(&self, text: &str) -> Option<Range<usize>> {
        text.char_indices().find_map(|(start, _)| {
            let rest = &text.as_bytes()[start..];
            let after = self.text.bytes().try_fold(rest, strip_byte);
            let after = after.or_else(|| rest.strip_prefix(self.text.as_bytes()))?;
            Some(start..text.len() - after.len())
        })
    }
}

fn strip_byte(text: &[u8], byte: u8) -> Option<&[u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    let nibbles = (Some(u32::from(byte >> 4)), Some(u32::from(byte & 15)));
    match text {
        [b'%', high, low, rest @ ..] if (hex(high), hex(low)) == nibbles => Some(rest),
        [b'\\', next @ (b'"' | b'\\' | b'/'), rest @ ..] if *next == byte => Some(rest),
        [next, rest @ ..] if *next == byte || (*next, byte) == (b'+', b' ') => Some(rest),
        _ => None,
    }
}

impl Redactor {
    pub fn add_task(&mut self, task: &Task) {
        if let Some(spec) = task.request() {
            self.add_variables("task", spec.secrets().iter().map(|secret| secret.parts()));
        }
    }

    /// Adds what variables and files supply to these settings.
    pub fn add_variables(&mut self, label: &str, all: impl IntoIterator<Item = Vec<String>>) {
        for (index, parts) in all.into_iter().enumerate() {
            // Backwards, because a file's earlier value comes before its current one.
            for (age, part) in parts.iter().rev().enumerate() {
                self.add(&format!("{label}.{index}.{age}"), part);
            }
        }
    }

    /// Adds a header or query parameter. One such as `accept` is left alone in results.
    pub fn add_field(&mut self, name: &str, value: &str) {
        if names_a_credential(name) {
            // The last word is what follows a scheme such as `Bearer`.
            self.add(name, value.split_whitespace().next_back().unwrap_or_default());
        } else if value.len() >= MIN_IN_DATA {
            self.insert(name.to_owned(), value.to_owned(), false);
        }
    }

    pub fn add(&mut self, label: &str, secret: &str) {
        let secret = secret.trim();
        if secret.len() >= MIN_IN_MESSAGES {
            self.insert(label.to_owned(), secret.to_owned(), secret.len() >= MIN_IN_DATA);
        }
    }

    fn insert(&mut self, label: String, text: String, in_data: bool) {
        self.needles.push(Needle { label, text, in_data });
        self.needles.sort_by_key(|needle| Reverse(needle.text.len()));
    }

    pub fn is_empty(&self) -> bool {
        self.needles.is_empty()
    }

    /// For messages. Call it before cutting text short, or half a credential may remain.
    pub fn text(&self, text: &str) -> String {
        self.mask(text).redacted()
    }

    /// For results.
    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.data(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(fields) => {
                let clean = |(mut name, mut item)| {
                    self.data(&mut name);
                    self.value(&mut item);
                    (name, item)
                };
                *fields = std::mem::take(fields).into_iter().map(clean).collect();
            }
            _ => {}
        }
    }

    fn data(&self, text: &mut String) {
        let needles = || self.needles.iter().filter(|needle| needle.in_data);
        if needles().any(|needle| needle.find(text).is_some()) {
            // A NUL marks an exact number, which this text no longer is.
            *text = Masked::new(text.trim_start_matches('\0'), needles()).redacted();
        }
    }

    pub fn mask(&self, text: &str) -> Masked {
        Masked::new(text, &self.needles)
    }
}

pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let endings = [
        "authorization",
        "auth",
        "key",
        "token",
        "secret",
        "password",
        "cookie",
        "sig",
        "signature",
    ];
    name != "idempotency-key" && endings.iter().any(|ending| name.ends_with(ending))
}

/// A link or cursor that is safe to store: it names its credentials instead of holding them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Masked(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Credential { label: String, escaped: bool },
}

impl Masked {
    fn new<'n>(text: &str, needles: impl IntoIterator<Item = &'n Needle>) -> Self {
        let mut pieces = vec![Piece::Text(text.to_owned())];
        for needle in needles {
            for piece in std::mem::take(&mut pieces) {
                let Piece::Text(text) = piece else {
                    pieces.push(piece);
                    continue;
                };
                let mut rest = text.as_str();
                while let Some(found) = needle.find(rest) {
                    let escaped = rest[found.clone()] != needle.text;
                    pieces.push(Piece::Text(rest[..found.start].to_owned()));
                    pieces.push(Piece::Credential { label: needle.label.clone(), escaped });
                    rest = &rest[found.end..];
                }
                pieces.push(Piece::Text(rest.to_owned()));
            }
        }
        Self(pieces)
    }

    pub fn has_credentials(&self) -> bool {
        self.0.len() > 1
    }

    /// The text, with the credentials as they are now.
    pub fn reveal(&self, redactor: impl FnOnce() -> Redactor) -> String {
        let needles = if self.has_credentials() { redactor().needles } else { Vec::new() };
        self.join(|label, escaped| match needles.iter().find(|needle| needle.label == label) {
            Some(needle) if escaped => url_escaped(&needle.text).into(),
            Some(needle) => needle.text.clone(),
            None => String::new(),
        })
    }

    pub fn redacted(&self) -> String {
        self.join(|_, _| REDACTED.to_owned())
    }

    fn join(&self, fill: impl Fn(&str, bool) -> String) -> String {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Credential { label, escaped } => fill(label, *escaped),
        };
        self.0.iter().map(text).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn knowing(secret: &str) -> Redactor {
        let mut redactor = Redactor::default();
        redactor.add("key", secret);
        redactor
    }

    #[test]
    fn an_echo_is_redacted_in_any_spelling() {
        let redactor = knowing("Ab/c+d \"e=");
        for echo in [
            "Ab/c+d \"e=",
            "Ab/c+d \\\"e=",
            "Ab%2Fc%2Bd%20%22e%3D",
            "%41b%2fc%2Bd%20%22e%3d",
            "Ab%2Fc%2Bd+%22e%3D",
            "Ab/c%2Bd%20%22e%3D",
        ] {
            assert_eq!(redactor.text(&format!("bad key {echo}!")), "bad key [redacted]!");
        }
    }

    #[test]
    fn results_lose_credentials_but_not_ordinary_words() {
        let mut redactor = knowing("demo");
        redactor.add_field("authorization", "Bearer sk-12345678");
        redactor.add_field("x-api-version", "2022-11-28");
        let mut result = json!({ "sk-12345678": ["is sk-12345678"], "on": "demo of 2022-11-28" });
        redactor.value(&mut result);
        assert_eq!(result, json!({ "[redacted]": ["is [redacted]"], "on": "demo of 2022-11-28" }));
    }

    #[test]
    fn masked_text_comes_back_with_the_rotated_credential() {
        let masked = knowing("old/secret").mask("/items?key=old%2Fsecret&page=2");
        let stored = serde_json::to_string(&masked).unwrap();
        assert!(!stored.contains("secret"), "{stored}");
        let masked: Masked = serde_json::from_str(&stored).unwrap();
        assert_eq!(masked.reveal(|| knowing("new+one")), "/items?key=new%2Bone&page=2");
        assert_eq!(masked.reveal(|| knowing("newest")), "/items?key=newest&page=2");
    }
}
