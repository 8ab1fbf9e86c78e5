//! JSONPath (RFC 9535), and the three ways the config uses it: for a value, a first match and rows.

use std::borrow::Cow;

use serde_json::Value;
use serde_json_path::{JsonPath, PathElement};

#[derive(Clone, Debug)]
pub struct Path {
    source: String,
    query: JsonPath,
    singular: bool,
    /// It has a filter that could tell an exact number from an ordinary one.
    compares_numbers: bool,
    /// Such as `$.team.id`, which most columns are, and which can be looked up without allocating.
    names: Option<Vec<String>>,
    /// For a path that can match several values, the part before its first such selector.
    container: Option<(String, JsonPath)>,
}

impl Path {
    pub fn parse(source: &str) -> Result<Self, String> {
        let query = JsonPath::parse(source).map_err(|error| {
            let hint = match source.starts_with('$') {
                true => "a name with punctuation is written $['like-this']",
                false => "it starts with `$`, as in $.data[*]",
            };
            format!("invalid JSONPath at character {}; {hint}", error.position() + 1)
        })?;
        let prefix = first_plural(source).map(|at| source[..at].trim_end());
        let container = prefix.and_then(|text| Some((text.into(), JsonPath::parse(text).ok()?)));
        let names = plain_names(source);
        let (singular, compares_numbers) = (prefix.is_none(), compares_numbers(source));
        Ok(Self { source: source.into(), query, singular, compares_numbers, names, container })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it can match one value at most.
    pub fn is_singular(&self) -> bool {
        self.singular
    }

    pub(super) fn compares_numbers(&self) -> bool {
        self.compares_numbers
    }

    pub fn all<'v>(&self, root: &'v Value) -> Vec<&'v Value> {
        let plain = if self.compares_numbers { super::plain(root) } else { Cow::Borrowed(root) };
        let Cow::Owned(plain) = plain else { return self.query.query(root).all() };
        // The filter sees ordinary numbers, and what it selects is taken from the original.
        let step = |value: &'v Value, step: &PathElement| match step {
            PathElement::Name(name) => value.get(name),
            PathElement::Index(index) => value.get(index),
        };
        let found = self.query.query_located(&plain);
        found.locations().filter_map(|place| place.iter().try_fold(root, step)).collect()
    }

    pub fn first<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        match &self.names {
            Some(names) => names.iter().try_fold(root, |value, name| value.get(name)),
            None => self.all(root).first().copied(),
        }
    }

    /// Null if it is missing, and an array if the path can match several.
    pub fn value(&self, root: &Value) -> Value {
        match self.singular {
            true => self.first(root).cloned().unwrap_or_default(),
            false => self.all(root).into_iter().cloned().collect(),
        }
    }

    /// What holds the rows.
    pub fn container<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.container.as_ref().map_or(&self.query, |(_, query)| query).query(root).first()
    }

    /// The rows of a reply. A container that is absent, null or a scalar is a fault, not "no rows".
    pub fn rows<'v>(&self, root: &'v Value) -> Result<Vec<&'v Value>, String> {
        let name = self.container.as_ref().map_or(&self.source, |(name, _)| name);
        match self.container(root) {
            None => Err(format!("the reply has nothing at {name}")),
            Some(Value::Null) => Err(format!("the reply has null at {name}")),
            Some(Value::Array(items)) if self.singular => Ok(items.iter().collect()),
            Some(Value::Array(_) | Value::Object(_)) => Ok(self.all(root)),
            Some(_) => Err(format!("the reply has neither an array nor an object at {name}")),
        }
    }
}

/// Errs towards yes. An equality with a string, a boolean or null is the common filter that does not.
fn compares_numbers(source: &str) -> bool {
    let Some((_, filter)) = source.split_once('?') else { return false };
    let mut right_sides = filter.split('=').skip(1).filter(|side| !side.is_empty());
    filter.contains(['<', '>', '('])
        || right_sides.any(|side| !side.trim_start().starts_with(['\'', '"', 't', 'f', 'n']))
}

fn plain_names(source: &str) -> Option<Vec<String>> {
    let is_plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    source.strip_prefix("$.")?.split('.').map(|name| is_plain(name).then(|| name.into())).collect()
}

/// Where the first segment that can select several values starts, in a valid path.
fn first_plural(source: &str) -> Option<usize> {
    let (mut segment, mut quote) = (0, None);
    let mut chars = source.char_indices();
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (Some(_), '\\') => _ = chars.next(),
            (Some(open), _) => quote = quote.filter(|_| c != open),
            (None, '\'' | '"') => quote = Some(c),
            (None, '.') if source[at..].starts_with("..") => return Some(at),
            (None, '.' | '[') => segment = at,
            (None, '*' | '?' | ':' | ',') => return Some(segment),
            (None, _) => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn path(source: &str) -> Path {
        Path::parse(source).unwrap()
    }

    #[test]
    fn a_path_that_can_match_several_gives_an_array() {
        let row = json!({"a": [{"n": 1}], "*,": 2});
        assert_eq!(path("$.a[0].n").value(&row), json!(1));
        assert_eq!(path("$['*,']").value(&row), json!(2));
        assert_eq!(path("$.missing").value(&row), Value::Null);
        for plural in ["$.a[*].n", "$..n", "$.a[0:].n", "$.a[?@.n == 1].n", "$.a[0,1].n"] {
            assert_eq!(path(plural).value(&row), json!([1]), "{plural}");
        }
    }

    #[test]
    fn plain_names_find_what_the_query_finds() {
        let row = json!({"a": {"b_1": [{"c": 1}], "no": null}, "c": "text"});
        for source in
            ["$.a", "$.a.b_1", "$.a.b_1.c", "$.a.no", "$.a.no.c", "$.c.c", "$..c", "$.a.*"]
        {
            assert_eq!(
                path(source).first(&row),
                path(source).all(&row).first().copied(),
                "{source}"
            );
        }
    }

    #[test]
    fn a_filter_compares_numbers_however_they_are_spelled() {
        let reply = r#"[{"p":1.10},{"p":1e3},{"p":-0},{"p":0.12345678901234567890123},{"p":"2"}]"#;
        let reply = crate::value::json::parse_stored(reply).unwrap();
        for (source, expected) in [
            ("$[?@.p > 1].p", "[1.10,1e3]"),
            ("$[?@.p == 1.1].p", "[1.10]"),
            ("$[?1000 == @.p].p", "[1e3]"),
            ("$[?@.p < 1 && @.p != 0].p", "[0.12345678901234567890123]"),
            ("$[?@.p < 'a'].p", r#"["2"]"#),
            ("$[?search(@.p, '[0-9]')].p", r#"["2"]"#),
        ] {
            assert_eq!(
                crate::value::json::to_json(&path(source).value(&reply)),
                expected,
                "{source}"
            );
        }
    }

    #[test]
    fn rows_need_their_container() {
        let reply = json!({"list": [1, 2], "empty": [], "one": {"id": 1}, "no": null, "text": "x"});
        let count = |source| path(source).rows(&reply).map(|rows| rows.len());
        assert_eq!(count("$.list"), Ok(2));
        assert_eq!(count("$.list[*]"), Ok(2));
        assert_eq!(count("$.empty[*].players[*]"), Ok(0));
        assert_eq!(count("$.one"), Ok(1));
        assert_eq!(count("$.gone[*]"), Err("the reply has nothing at $.gone".into()));
        assert_eq!(count("$.no[*]"), Err("the reply has null at $.no".into()));
        assert!(count("$.text[*]").is_err());
    }
}
