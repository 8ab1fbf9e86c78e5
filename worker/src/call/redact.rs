//! Keeps credentials out of whatever is stored or shown, also when a provider echoes them.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncfleet_shared::config::{Secret, Task};

use super::{credentials::Credentials, encode::escape};

pub const REDACTED: &str = "[redacted]";

/// Shorter values turn up in ordinary text by chance.
const MIN_IN_MESSAGES: usize = 4;
const MIN_IN_DATA: usize = 8;

/// The credentials of one call, in each spelling that an echo may have.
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

impl Redactor {
    /// What can be known from the config alone.
    pub fn for_task(task: &Task) -> Self {
        let credentials = task.provider.as_deref().map(Credentials::read);
        let mut redactor = credentials.and_then(Result::ok).map(|c| c.redactor).unwrap_or_default();
        redactor.add_task(task);
        redactor
    }

    pub fn add_task(&mut self, task: &Task) {
        if let Some(spec) = task.request() {
            self.add_variables("task", &spec.secrets());
        }
    }

    /// Adds what variables and files supply to these settings.
    pub fn add_variables<'s>(&mut self, label: &str, all: impl IntoIterator<Item = &'s Secret>) {
        for (index, secret) in all.into_iter().enumerate() {
            // Backwards, because a file's earlier value comes before its current one.
            for (age, part) in secret.parts().iter().rev().enumerate() {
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
        if secret.len() < MIN_IN_MESSAGES {
            return;
        }
        let in_data = secret.len() >= MIN_IN_DATA;
        let escaped = escape(secret).to_string();
        let quoted = Value::from(secret).to_string();
        let lower_hex = |piece: &str| match piece.starts_with('%') {
            true => piece.to_ascii_lowercase(),
            false => piece.to_owned(),
        };
        self.insert(label.to_owned(), secret.to_owned(), in_data);
        for (spelling, text) in [
            ("form", url::form_urlencoded::byte_serialize(secret.as_bytes()).collect()),
            ("path", escaped.replace("%2F", "/")),
            ("lower", escape(secret).map(lower_hex).collect()),
            ("url", escaped),
            ("json", quoted[1..quoted.len() - 1].to_owned()),
        ] {
            if text != secret {
                self.insert(format!("{label}:{spelling}"), text, in_data);
            }
        }
    }

    fn insert(&mut self, label: String, text: String, in_data: bool) {
        self.needles.push(Needle { label, text, in_data });
        self.needles.sort_by_key(|needle| Reverse(needle.text.len()));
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
        for needle in self.needles.iter().filter(|needle| needle.in_data) {
            if text.contains(&needle.text) {
                // A NUL marks an exact number, which this text no longer is.
                *text = text.trim_start_matches('\0').replace(&needle.text, REDACTED);
            }
        }
    }

    pub fn mask(&self, text: &str) -> Masked {
        let mut pieces = vec![Piece::Text(text.to_owned())];
        for needle in self.needles.iter().filter(|needle| text.contains(&needle.text)) {
            for piece in std::mem::take(&mut pieces) {
                let Piece::Text(text) = piece else {
                    pieces.push(piece);
                    continue;
                };
                for (index, between) in text.split(&needle.text).enumerate() {
                    if index > 0 {
                        pieces.push(Piece::Credential { credential: needle.label.clone() });
                    }
                    pieces.push(Piece::Text(between.to_owned()));
                }
            }
        }
        Masked(pieces)
    }

    fn find(&self, label: &str) -> Option<&str> {
        let exactly = |label: &str| self.needles.iter().find(|needle| needle.label == label);
        // After a rotation the value may need no escaping any more.
        let needle = exactly(label).or_else(|| exactly(label.rsplit_once(':')?.0))?;
        Some(&needle.text)
    }
}

pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let endings = ["authorization", "auth", "key", "token", "secret", "password", "cookie"];
    name != "idempotency-key" && endings.iter().any(|ending| name.ends_with(ending))
}

/// A link or cursor that is safe to store: it names its credentials instead of holding them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Masked(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Credential { credential: String },
}

impl Masked {
    /// The text, with the credentials as they are now.
    pub fn reveal(&self, redactor: impl FnOnce() -> Redactor) -> String {
        let redactor = if self.0.len() > 1 { redactor() } else { Redactor::default() };
        self.join(|label| redactor.find(label).unwrap_or_default())
    }

    pub fn redacted(&self) -> String {
        self.join(|_| REDACTED)
    }

    fn join<'a>(&'a self, fill: impl Fn(&str) -> &'a str) -> String {
        let text = |piece: &'a Piece| match piece {
            Piece::Text(text) => text.as_str(),
            Piece::Credential { credential } => fill(credential),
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
            "Ab%2fc%2bd%20%22e%3d",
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
