//! The fields of some rows, with one level of their objects laid flat.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    kinds::Kind,
    names::{among, singular, snake},
    place::Place,
    secrets::REDACTED,
};

/// Bounds the work on objects whose names are data.
const MAX_FIELDS: usize = 500;
/// An object with more fields than this gets no column for each.
const MAX_FLATTENED: usize = 8;
/// Objects that hold the row's own fields.
const WRAPPERS: &str = "attributes fields properties node source data";
const LABELS: [&str; 6] = ["login", "username", "name", "title", "slug", "email"];

#[derive(Clone)]
pub struct Field<'v> {
    pub place: Place,
    /// In snake case, after the name of the object that it is in.
    pub name: String,
    /// One for each row.
    pub values: Vec<&'v Value>,
    pub kind: Kind,
    pub is_nested: bool,
}

#[derive(Default)]
pub struct Fields<'v> {
    pub all: Vec<Field<'v>>,
    /// Whether the rows hold more than these.
    pub is_partial: bool,
    /// The names of those that were left out because they repeat a credential.
    pub echoes: Vec<String>,
}

impl<'v> Field<'v> {
    fn new(place: Place, name: String, values: Vec<&'v Value>) -> Self {
        Self { kind: Kind::of(&name, &values), place, name, values, is_nested: false }
    }

    fn present(&self) -> impl Iterator<Item = &'v Value> {
        self.values.iter().copied().filter(|value| !value.is_null())
    }

    pub fn is_always_set(&self) -> bool {
        self.present().count() == self.values.len()
    }

    fn is_object(&self) -> bool {
        self.kind == Kind::Json && self.present().all(Value::is_object)
    }

    /// The objects in its lists, if it holds nothing else.
    pub fn children(&self) -> Option<Vec<&'v Value>> {
        let lists: Option<Vec<_>> = self.present().map(Value::as_array).collect();
        let items = Vec::from_iter(lists?.into_iter().flatten());
        (!items.is_empty() && items.iter().all(|item| item.is_object())).then_some(items)
    }

    fn inner(&self) -> Vec<Self> {
        let names = self.present().filter_map(Value::as_object).flat_map(|object| object.keys());
        let field = |name: &String| {
            let values = self.values.iter().map(|&value| &value[name]).collect();
            Self::new(self.place.field(name), snake(name), values)
        };
        BTreeSet::from_iter(names).into_iter().take(MAX_FIELDS).map(field).collect()
    }
}

impl<'v> Fields<'v> {
    /// `header` names the values of rows that are lists.
    pub fn of(rows: &[&'v Value], header: &[String], subject: &str) -> Self {
        let width = rows.iter().map(|row| row.as_array().map(Vec::len)).collect::<Option<Vec<_>>>();
        let own = match width.and_then(|widths| widths.into_iter().max()) {
            Some(width) => Vec::from_iter((0..width.min(MAX_FIELDS)).map(|index| {
                let name = header.get(index).filter(|name| !name.contains(REDACTED));
                let name = name.map_or_else(|| format!("column_{}", index + 1), |it| snake(it));
                Field::new(Place::item(index), name, rows.iter().map(|&row| &row[index]).collect())
            })),
            None => Field::new(Place::default(), String::new(), rows.to_vec()).inner(),
        };
        let has_id = own.iter().any(|field| field.name == "id");
        let (wrappers, own): (Vec<_>, Vec<_>) = own.into_iter().partition(|field| {
            let is_subject = !has_id && field.name == singular(subject);
            field.is_object()
                && field.is_always_set()
                && (is_subject || among(&field.name, WRAPPERS))
        });
        let mut this = Self::default();
        for field in own.into_iter().chain(wrappers.iter().flat_map(Field::inner)) {
            this.add(field);
        }
        this.all.sort_by_key(|field| field.is_nested);
        this
    }

    fn add(&mut self, field: Field<'v>) {
        if !field.is_object() || field.place.spelled().contains(REDACTED) {
            return self.keep(field);
        }
        let mut inner = field.inner();
        let objects = field.present().count();
        // Names that are numbers, or that change from row to row, are data.
        let is_record = inner.iter().all(|it| {
            let having = field.present().filter(|row| row.get(it.place.spelled()).is_some());
            it.name.starts_with(char::is_alphabetic) && having.count() * 2 > objects
        });
        let is_small = (1..=MAX_FLATTENED).contains(&inner.len());
        if !(is_small && is_record) {
            let named = |name: &str| inner.iter().find(|it| it.name == name).cloned();
            let Some(id) = named("id") else { return self.keep(field) };
            // A thing of its own, to which the row only refers.
            inner = [id].into_iter().chain(LABELS.into_iter().find_map(named)).collect();
            self.is_partial = true;
        }
        inner.sort_by_key(|it| it.name != "id");
        for it in inner {
            self.keep(Field {
                name: snake(&format!("{} {}", field.name, it.name)),
                is_nested: true,
                ..it
            });
        }
    }

    fn keep(&mut self, field: Field<'v>) {
        if field.place.spelled().contains(REDACTED) || field.values.iter().any(|it| echoes(it)) {
            self.echoes.push(field.name);
        } else {
            self.all.push(field);
        }
    }
}

/// Whether a credential was taken out of it.
pub fn echoes(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(REDACTED),
        Value::Array(items) => items.iter().any(echoes),
        Value::Object(fields) => {
            fields.iter().any(|(name, it)| name.contains(REDACTED) || echoes(it))
        }
        _ => false,
    }
}
