//! Which fields tell one row from another.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    fields::Field,
    kinds::Kind,
    names::{among, last_word, singular, snake},
};

const MAX_COLUMNS: usize = 3;
const MAX_CANDIDATES: usize = 12;
/// Longer text is prose, which gets edited.
const MAX_TEXT_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ground {
    /// The reply names its key, or the field is called an id.
    Named,
    /// The cursor is made of these fields of the page's last row.
    Cursor,
    /// They only happen to differ in the rows that were seen.
    Unique,
}

#[derive(Debug, PartialEq)]
pub struct Key {
    /// Indexes of fields.
    pub fields: Vec<usize>,
    pub ground: Ground,
}

/// What the reply says besides the rows.
#[derive(Default)]
pub struct Hints {
    pub declared: Vec<String>,
    /// With the index of the row that it follows.
    pub cursor: Option<(String, usize)>,
}

pub fn find(fields: &[Field], subject: &str, hints: &Hints) -> Option<Key> {
    let named = |name: &str| fields.iter().position(|field| field.name == name);
    let declared: Option<Vec<_>> = hints.declared.iter().map(|name| named(&snake(name))).collect();
    let own_id = format!("{}_id", singular(subject));
    // A table shows its `rowid` when it has no other key, so its `id` is none.
    let ids = ["rowid", "id", &own_id, "uuid", "guid", "uid", "gid", "pk"];
    let cursor = in_cursor(fields, hints);
    // A cursor ends in what breaks ties, so an id that comes before that can repeat.
    let tied = cursor.as_ref().and_then(|key| key.split_last()).map_or(&[][..], |(_, rest)| rest);
    let ids = ids.into_iter().filter_map(named).filter(|index| !tied.contains(index));
    let ids = Vec::from_iter(ids.map(|index| vec![index]));
    let by_name =
        declared.into_iter().chain(ids).map(|fields| Key { fields, ground: Ground::Named });
    let by_cursor = cursor.map(|fields| Key { fields, ground: Ground::Cursor });
    let by_chance = std::iter::once_with(|| combinations(fields)).flatten();
    let by_chance = by_chance.map(|fields| Key { fields, ground: Ground::Unique });
    by_name.chain(by_cursor).chain(by_chance).find(|key| is_unique(fields, &key.fields))
}

fn is_unique(fields: &[Field], key: &[usize]) -> bool {
    let key = Vec::from_iter(key.iter().map(|&index| &fields[index]));
    let Some(first) = key.first() else { return false };
    let mut seen = BTreeSet::new();
    key.iter().all(|field| field.is_always_set() && field.kind != Kind::Json)
        && (0..first.values.len()).all(|row| {
            seen.insert(Vec::from_iter(key.iter().map(|it| json::to_text(it.values[row]))))
        })
}

fn in_cursor(fields: &[Field], hints: &Hints) -> Option<Vec<usize>> {
    let (cursor, row) = hints.cursor.as_ref()?;
    let mut key = Vec::new();
    for part in cursor.split(',') {
        // Commas in a value are escaped, with `%` or with `~`.
        let escaped = part.replace('~', "%");
        let decoded = url::form_urlencoded::parse(escaped.as_bytes()).next().unwrap_or_default().0;
        let spells = |value: &&Value| [part, &decoded].contains(&&*json::to_text(value));
        let matching = (0..fields.len()).filter(|index| {
            !key.contains(index) && fields[*index].values.get(*row).is_some_and(spells)
        });
        key.push(matching.min_by_key(|&index| doubt(&fields[index]).unwrap_or(u8::MAX))?);
    }
    Some(key)
}

/// Sets of fields that could be a key, the likeliest first.
fn combinations(fields: &[Field]) -> Vec<Vec<usize>> {
    let doubts = fields.iter().enumerate().filter_map(|(index, it)| Some((doubt(it)?, index)));
    let mut candidates = Vec::from_iter(doubts);
    candidates.sort();
    let mut sets = vec![(0, Vec::new())];
    for (doubt, index) in candidates.into_iter().take(MAX_CANDIDATES) {
        let open = sets.iter().filter(|(_, set)| set.len() < MAX_COLUMNS);
        let longer = open.map(|(sum, set)| (sum + doubt, [&set[..], &[index]].concat()));
        sets.extend(Vec::from_iter(longer));
    }
    sets.iter_mut().for_each(|(_, set)| set.sort());
    sets.sort_by_key(|(doubt, set)| (*doubt, set.len(), set.clone()));
    sets.into_iter().map(|(_, set)| set).collect()
}

/// How unlikely a field is to be part of a key. `None` if it cannot be.
fn doubt(field: &Field) -> Option<u8> {
    let is_short = |value: &&Value| value.as_str().is_none_or(|text| text.len() <= MAX_TEXT_BYTES);
    let word = last_word(&field.name);
    match field.kind {
        _ if !field.is_always_set() || !field.values.iter().all(is_short) => None,
        Kind::Unknown | Kind::Boolean | Kind::Number | Kind::Json => None,
        _ if among(&field.name, "key code slug sku sha hash isbn symbol number") => Some(2),
        _ if among(word, "id uuid key code slug sku number no") => Some(3),
        _ if among(word, "name email url date day month year season") => Some(4),
        _ if field.name.contains("updated") || field.name.contains("modified") => None,
        Kind::Text | Kind::Time | Kind::UnixTime => Some(6),
        Kind::Integer => Some(13),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::fields::Fields, *};

    fn key_of(rows: &Value, hints: &Hints) -> Option<(String, Ground)> {
        let fields = Fields::of(&Vec::from_iter(rows.as_array().unwrap()), &[], "teams").all;
        let key = find(&fields, "teams", hints)?;
        let paths = Vec::from_iter(key.fields.iter().map(|&index| fields[index].place.path()));
        Some((paths.join(" "), key.ground))
    }

    #[test]
    fn a_key_is_set_and_different_in_every_row() {
        let wrapped = |id| json!({ "team": { "id": id }, "arena": { "id": id } });
        let count = |town, year, n| json!({ "town": town, "year": year, "n": n });
        for (rows, expected) in [
            (json!([wrapped(1), wrapped(2)]), Some(("$.team.id", Ground::Named))),
            (
                json!([{ "id": 1, "sku": "a" }, { "id": 1, "sku": "b" }]),
                Some(("$.sku", Ground::Unique)),
            ),
            (json!([{ "id": 1, "uuid": "a" }, { "uuid": "b" }]), Some(("$.uuid", Ground::Named))),
            (
                json!([count("a", 1, 7), count("a", 2, 8), count("b", 1, 9)]),
                Some(("$.town $.year", Ground::Unique)),
            ),
            (json!([{ "on": true, "x": 0.5 }, { "on": false, "x": 1.5 }]), None),
        ] {
            let expected = expected.map(|(paths, ground)| (paths.to_owned(), ground));
            assert_eq!(key_of(&rows, &Hints::default()), expected, "{rows}");
        }
    }

    #[test]
    fn a_cursor_shows_the_part_of_a_key_that_one_page_does_not() {
        let rows = json!([{ "id": "z", "year": 2 }, { "id": "a, b", "year": 2 }]);
        let hints = Hints { cursor: Some(("a~2C+b,2".into(), 1)), ..Hints::default() };

        assert_eq!(key_of(&rows, &hints), Some(("$.id $.year".into(), Ground::Cursor)));
    }
}
