//! Finds the rows in a reply.

use serde_json::{Map, Value};

use super::{
    names::{among, has_word, singular},
    place::Place,
    secrets::REDACTED,
};

const MAX_DEPTH: usize = 4;
const ROWS: &str = "data items results result rows records response entries elements value values \
    hits list objects edges nodes features content docs resources";
/// Lists that describe a reply.
const ASIDES: &str = "error errors warnings link links included includes facets columns fields \
    headers meta metadata schema parameters params sort filters aggregations";

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Objects,
    /// Each row is a list of values. The reply may name them, at this place.
    Lists(Option<Place>),
    /// An object with a row under each of its names.
    Map,
    /// The object is the only row.
    Single,
    /// Numbers or strings, which make no table.
    Scalars,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub place: Place,
    pub shape: Shape,
    /// Other lists that might have been meant.
    pub rivals: Vec<Place>,
}

impl Listing {
    pub fn find(body: &Value, subject: &str) -> Option<Self> {
        let mut found = Vec::new();
        gather(body, Place::default(), subject, &mut found);
        let is_named = |it: &Self| it.place.depth() == 0 || names_rows(&it.place.name(), subject);
        let size = |it: &Self| it.rows(body).map_or(0, |rows| rows.len());
        // An empty list of the right name is the answer, though another list be full.
        found.retain(|it| is_named(it) || it.shape != Shape::Scalars);
        found.sort_by_cached_key(|it| (it.shape != Shape::Scalars, is_named(it), size(it)));
        let best = found.pop();
        let single = single(body, subject);
        match best {
            Some(best) if single.is_none() || is_named(&best) => {
                found.retain(|it| size(it) > 0 && (is_named(it) || !is_named(&best)));
                Some(Self { rivals: found.into_iter().map(|it| it.place).collect(), ..best })
            }
            _ => single.map(|place| Self { place, shape: Shape::Single, rivals: Vec::new() }),
        }
    }

    pub fn path(&self) -> String {
        self.place.path() + if self.shape == Shape::Single { "" } else { "[*]" }
    }

    /// `None` if this reply has no such list.
    pub fn rows<'v>(&self, body: &'v Value) -> Option<Vec<&'v Value>> {
        match (self.place.find(body)?, &self.shape) {
            (row, Shape::Single) => Some(vec![row]),
            (Value::Array(rows), _) => Some(rows.iter().collect()),
            (Value::Object(rows), Shape::Map) => Some(rows.values().collect()),
            _ => None,
        }
    }

    /// The names of the values in rows that are lists.
    pub fn header(&self, body: &Value) -> Vec<String> {
        let Shape::Lists(Some(place)) = &self.shape else { return Vec::new() };
        place.find(body).and_then(header).unwrap_or_default()
    }
}

fn names_rows(name: &str, subject: &str) -> bool {
    among(name, ROWS) || singular(name) == singular(subject)
}

fn gather(value: &Value, place: Place, subject: &str, found: &mut Vec<Listing>) {
    let mut add = |shape| found.push(Listing { place: place.clone(), shape, rivals: Vec::new() });
    match value {
        Value::Array(items) if items.iter().all(Value::is_array) && !items.is_empty() => {
            add(Shape::Lists(None));
        }
        Value::Array(items) if items.is_empty() || items.iter().any(Value::is_object) => {
            add(Shape::Objects);
        }
        Value::Array(_) => add(Shape::Scalars),
        Value::Object(fields) if is_map(fields, subject) => add(Shape::Map),
        Value::Object(fields) if place.depth() < MAX_DEPTH => {
            let before = found.len();
            for (name, field) in fields.iter().filter(|(name, _)| !name.contains(REDACTED)) {
                let below = place.field(name);
                if !has_word(&below.name(), ASIDES) || names_rows(&below.name(), subject) {
                    gather(field, below, subject, found);
                }
            }
            for listing in found[before..].iter_mut().filter(|it| it.shape == Shape::Lists(None)) {
                let first = listing.place.spelled();
                let width = fields.get(first).and_then(|rows| rows[0].as_array()).map(Vec::len);
                let header = fields.iter().find(|(name, list)| {
                    has_word(&place.field(name).name(), "columns cols column fields headers header")
                        && header(list).is_some_and(|names| Some(names.len()) == width)
                });
                listing.shape = Shape::Lists(header.map(|(name, _)| place.field(name)));
            }
        }
        _ => {}
    }
}

fn header(list: &Value) -> Option<Vec<String>> {
    let name = |item: &Value| Some(item.get("name").unwrap_or(item).as_str()?.to_owned());
    list.as_array()?.iter().map(name).collect()
}

/// Whether its values are objects that all have the same fields.
fn is_map(fields: &Map<String, Value>, subject: &str) -> bool {
    let Some(Value::Object(first)) = fields.values().next() else { return false };
    let is_alike = |row: &Value| row.as_object().is_some_and(|row| row.keys().eq(first.keys()));
    let is_keyed = fields.len() > 1 || fields.keys().all(|name| name.parse::<u64>().is_ok());
    is_keyed
        && first.values().any(|value| !value.is_array() && !value.is_object())
        && fields.iter().all(|(name, row)| is_alike(row) && !names_rows(name, subject))
}

/// The place of a reply's one row, which must have an id.
fn single(body: &Value, subject: &str) -> Option<Place> {
    let root = Place::default();
    let inner = body.as_object()?.keys().map(|name| root.field(name));
    let mut places =
        [root.clone()].into_iter().chain(inner.filter(|it| names_rows(&it.name(), subject)));
    places.find(|place| place.find(body).is_some_and(|row| row.get("id").is_some()))
}
