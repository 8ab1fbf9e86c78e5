//! JSONPath (RFC 9535), applied to a parsed value.

use std::borrow::Cow;

use serde_json::Value;
use serde_json_path::{JsonPath, PathElement};

#[derive(Clone, Debug)]
pub struct Path {
    source: String,
    query: JsonPath,
    /// It has a filter that could tell an exact number from an ordinary one.
    compares_numbers: bool,
    /// Such as `$.team.id`, which most columns are, and which can be looked up without allocating.
    names: Option<Vec<String>>,
    /// For a path that can match several values, the part before its first such selector.
    container: Option<Box<Path>>,
    parent: Option<Box<Path>>,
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
        let plural = segments(source).find(|(_, segment)| !is_singular(segment));
        let container = plural.map(|(before, _)| Self::parse(before).map(Box::new)).transpose()?;
        let parent = segments(source)
            .last()
            .map(|(before, _)| Self::parse(before).map(Box::new))
            .transpose()?;
        let (names, compares_numbers) = (plain_names(source), compares_numbers(source));
        Ok(Self { source: source.into(), query, compares_numbers, names, container, parent })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Its steps, if they are all plain names.
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// The path without its last step.
    pub fn parent(&self) -> Option<&Self> {
        self.parent.as_deref()
    }

    /// For a value in which it matches nothing: whether that is because of a null or a short list on
    /// the way, which say that there is nothing, and not for want of a field.
    pub fn is_voided_in(&self, root: &Value) -> bool {
        let Some(parent) = &self.parent else { return false };
        match parent.first(root) {
            None => parent.is_voided_in(root),
            Some(Value::Array(items)) => items.is_empty() || self.source.ends_with(']'),
            Some(value) => value.is_null(),
        }
    }

    /// Whether it can match one value at most.
    pub fn is_singular(&self) -> bool {
        self.container.is_none()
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
            None if self.parent.is_none() => Some(root),
            None => self.all(root).first().copied(),
        }
    }

    /// Null if it is missing, and an array if the path can match several.
    pub fn value(&self, root: &Value) -> Value {
        match self.is_singular() {
            true => self.first(root).cloned().unwrap_or_default(),
            false => self.all(root).into_iter().cloned().collect(),
        }
    }

    /// What holds the rows.
    pub fn container(&self) -> &Self {
        self.container.as_deref().unwrap_or(self)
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

/// The characters that are not in quotes, with their places.
fn unquoted(source: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    source.char_indices().filter(move |&(_, c)| {
        let was_quoted = quote.is_some();
        match quote {
            Some(_) if is_escaped || c == '\\' => is_escaped = !is_escaped,
            Some(open) => quote = quote.filter(|_| c != open),
            None => quote = matches!(c, '\'' | '"').then_some(c),
        }
        !was_quoted
    })
}

/// Each segment of a valid path, after the path that comes before it.
pub(super) fn segments(source: &str) -> impl Iterator<Item = (&str, &str)> {
    let (mut starts, mut depth) = (Vec::new(), 0);
    for (at, c) in unquoted(source) {
        if matches!(c, '.' | '[') && depth == 0 && !source[..at].ends_with('.') {
            starts.push(at);
        }
        depth += i32::from(c == '[') - i32::from(c == ']');
    }
    let ends = starts.clone().into_iter().skip(1).chain([source.len()]);
    let bounds = starts.into_iter().zip(ends);
    bounds.map(|(start, end)| (source[..start].trim_end(), source[start..end].trim_end()))
}

/// Whether a segment selects one value at most.
pub(super) fn is_singular(segment: &str) -> bool {
    !segment.starts_with("..") && !unquoted(segment).any(|(_, c)| "*?:,".contains(c))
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
}
