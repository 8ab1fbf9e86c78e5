//! Which text of the file a message must not show, because it can be a credential.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::{
    error::nearest,
    keys::{self, Shape},
};

/// What a value's place says of it.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Under a key that is unknown, or takes anything.
    Unknown,
    /// Where credentials go, such as among a provider's headers.
    ForSecrets,
    /// Under a name such as `api_key`.
    NamedSecret,
}

/// The spans to hide, among which are all that touch `line`.
pub fn spans(text: &str, line: Range<usize>) -> Vec<Range<usize>> {
    let Ok(root) = DeTable::parse(text) else { return in_broken_file(text, line) };
    let mut walk = Walk { text, spans: Vec::new() };
    walk.value(&DeValue::Table(root.into_inner()), 0..0, &keys::ROOT, Place::Unknown);
    walk.spans
}

struct Walk<'a> {
    text: &'a str,
    spans: Vec<Range<usize>>,
}

impl Walk<'_> {
    fn value(&mut self, value: &DeValue, span: Range<usize>, shape: &Shape, place: Place) {
        match value {
            DeValue::Table(table) => table.iter().for_each(|(name, field)| {
                let name: &str = name.get_ref();
                let known = Vec::from_iter(shape.item().keys().map(|key| key.name.to_owned()));
                let meant = nearest(name, &known).map_or(name, String::as_str);
                let inner = shape.field(meant).unwrap_or(&Shape::Any);
                let place = match inner.item() {
                    Shape::Table(_) if field.get_ref().is_table() => Place::Unknown,
                    _ if place == Place::NamedSecret => place,
                    _ => place_of(name, inner.holds_secrets()),
                };
                self.value(field.get_ref(), field.span(), inner, place);
            }),
            DeValue::Array(items) => {
                items
                    .iter()
                    .for_each(|item| self.value(item.get_ref(), item.span(), shape.item(), place));
            }
            DeValue::String(_) | DeValue::Integer(_)
                if shape.holds_secrets()
                    || matches!(shape, Shape::Any | Shape::Named(Shape::Any)) =>
            {
                self.spans.extend(in_value(self.text, span, place));
            }
            _ => {}
        }
    }
}

/// With no tree to go by, the line's own key and its table's header must do.
fn in_broken_file(text: &str, line: Range<usize>) -> Vec<Range<usize>> {
    let Some((name, value)) = text[line.clone()].split_once(['=', ':']) else {
        let is_header = text[line.clone()].trim_start().starts_with(['[', '`']);
        return if is_header { Vec::new() } else { in_value(text, line, Place::Unknown) };
    };
    let header = text[..line.start].lines().map(str::trim).rfind(|line| line.starts_with('['));
    let is_for_secrets = |name| keys::PROVIDER.field(name).is_some_and(Shape::holds_secrets);
    let in_secret_table = words(header.unwrap_or_default()).skip(2).any(is_for_secrets);
    if keys::is_harmless(name.trim()) && !in_secret_table {
        return Vec::new();
    }
    let inner_names = value.split('=').rev().skip(1).filter_map(|before| words(before).next_back());
    let place = match words(name).chain(inner_names).any(names_a_credential) {
        true => Place::NamedSecret,
        false => place_of(name.trim(), in_secret_table || words(name).any(is_for_secrets)),
    };
    in_value(text, line.end - value.len()..line.end, place)
}

fn place_of(name: &str, is_for_secrets: bool) -> Place {
    let lower = name.to_lowercase();
    let is_plain_header =
        ["accept", "content-", "user-agent"].iter().any(|it| lower.starts_with(it))
            || lower.ends_with("version");
    if names_a_credential(name) {
        Place::NamedSecret
    } else if is_for_secrets && !is_plain_header {
        Place::ForSecrets
    } else {
        Place::Unknown
    }
}

fn in_value(text: &str, span: Range<usize>, place: Place) -> Vec<Range<usize>> {
    const SHORTEST: usize = 5;
    let written = &text[span.clone()];
    let value = written.trim_matches(['"', '\'', ' ']);
    if let Some((scheme, rest)) = written.split_once("://").filter(|_| place != Place::NamedSecret)
        && scheme.trim_start_matches(['"', '\'', ' ']).chars().all(|c| c.is_ascii_alphabetic())
    {
        return in_address(rest, span.end - rest.len());
    }
    let is_reference = only_names_variables(value)
        || value.starts_with("$.")
        || value.starts_with("{{") && value.ends_with("}}") && !value.contains(['"', '\'']);
    let is_hidden = match place {
        Place::Unknown => looks_generated(value),
        Place::ForSecrets => value.len() >= SHORTEST,
        Place::NamedSecret => true,
    };
    Vec::from_iter((is_hidden && !is_reference).then_some(span))
}

/// The host is no secret. A login, a query, or a path as chat webhooks have, may be.
fn in_address(rest: &str, at: usize) -> Vec<Range<usize>> {
    let host = rest.rfind('@').unwrap_or(0);
    let path = rest[host..].find(['/', '?', '#', ',', ' ']).map_or(rest.len(), |path| host + path);
    let query = rest[path..].find(['?', '#', ',', ' ']).map_or(rest.len(), |query| path + query);
    let shown_to = if looks_generated(&rest[path..query]) { path } else { query };
    vec![at..at + host, at + shown_to..at + rest.len()]
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).filter(|word| !word.is_empty())
}

/// Whether a header, parameter or setting of this name may hold a credential. It errs towards yes.
pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    let endings = ["key", "token", "auth", "pass", "pwd", "sig", "sign", "session", "login"];
    let parts = ["secret", "passw", "credential", "authorization", "signature", "cookie", "bearer"];
    let words = ["passphrase", "pw", "pin", "basic"];
    let singular = name.strip_suffix('s').unwrap_or(&name);
    endings.iter().any(|it| name.ends_with(it) || singular.ends_with(it))
        || parts.iter().any(|it| name.contains(it))
        || singular.split(['_', '-']).any(|word| words.contains(&word))
}

/// Whether it has a run of characters that is no word: a long one, or one of letters and digits.
fn looks_generated(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let digits = run.bytes().filter(u8::is_ascii_digit).count();
        run.len() >= 16 || run.len() >= 7 && (1..run.len()).contains(&digits)
    })
}

/// Such as `Bearer ${KEY}`: nothing in it is long enough to be a credential.
fn only_names_variables(text: &str) -> bool {
    let mut pieces = text.split("${");
    let before = pieces.next().unwrap_or_default();
    let is_name = |piece: &str| {
        let name = piece.trim_end_matches('}').trim_start_matches("file:");
        name.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c))
    };
    text.contains("${") && before.len() <= "Bearer ".len() && pieces.all(is_name)
}
