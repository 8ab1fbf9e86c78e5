//! From rows to a table, and a further one for each list of objects in them.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    fields::{Field, Fields, echoes},
    key::{self, Ground, Hints},
    kinds::Kind,
    names::{Names, among, has_word, last_word, singular, snake},
    spell::{shown, shown_all},
};

const MAX_COLUMNS: usize = 30;
const MAX_CHILD_COLUMNS: usize = 20;
const MAX_CHILDREN: usize = 3;

pub struct Column {
    pub name: String,
    /// A JSONPath or a template.
    pub source: String,
    pub sql: &'static str,
    pub note: Option<&'static str>,
}

#[derive(Default)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// Why the key is only a guess.
    pub key_note: Option<String>,
    /// What has no column, and why.
    pub notes: Vec<String>,
}

pub struct Child {
    pub table: Table,
    pub rows: String,
    /// The columns that hold the parent's key.
    pub parent: Vec<String>,
}

/// The field that says which of two copies of a row is the later.
pub struct Version {
    pub column: String,
    pub path: String,
    pub kind: Kind,
    /// One of its values.
    pub example: String,
}

pub struct Tables {
    pub main: Table,
    pub children: Vec<Child>,
    pub version: Option<Version>,
    /// The column that marks a row as vanished.
    pub mark: String,
}

pub struct Sample<'a> {
    pub rows: &'a [&'a Value],
    pub header: &'a [String],
    pub subject: &'a str,
    pub hints: &'a Hints,
}

impl Tables {
    pub fn new(task: &str, sample: &Sample) -> Result<Self, String> {
        let fields = Fields::of(sample.rows, sample.header, sample.subject);
        let key = key::find(&fields.all, sample.subject, sample.hints).ok_or_else(|| {
            format!(
                "{} rows, but no key: no id, name or code, alone or with two more fields, is set \
                 and different in all of them. Their fields are [{}]",
                sample.rows.len(),
                shown_all(fields.all.iter().map(|field| &field.name))
            )
        })?;
        let keys = Vec::from_iter(key.fields.iter().map(|&index| &fields.all[index]));
        let version =
            version(&fields.all).filter(|it| keys.iter().all(|key| key.place != it.place));
        let lists = fields.all.iter().filter_map(|field| Some((field, field.children()?)));
        let lists = Vec::from_iter(lists.take(MAX_CHILDREN));

        let mut table_names = Names::default();
        let mut main = Builder::new(table_names.take(&snake(task)));
        keys.iter().for_each(|field| main.add_key(field));
        main.table.key_note = key_note(key.ground, sample.rows.len());
        let is_placed = |field: &&Field| {
            keys.iter().chain(lists.iter().map(|(list, _)| list)).any(|it| it.place == field.place)
        };
        let rest = fields.all.iter().filter(|field| !is_placed(field)).collect();
        main.fill(rest, &fields, sample.rows, MAX_COLUMNS);

        let children = lists.iter().map(|(list, items)| {
            let name = table_names.take(&format!("{}_{}", singular(&main.table.name), list.name));
            child(name, list, items, &main.table, &keys)
        });
        let children = children.collect();
        let version = version.and_then(|field| {
            let path = field.place.path();
            let column =
                main.table.columns.iter().find(|column| column.source == path)?.name.clone();
            Some(Version {
                column,
                path,
                kind: field.kind,
                example: json::to_text(field.values.first()?),
            })
        });
        Ok(Self { mark: main.names.take("vanished_at"), main: main.table, children, version })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let children = self.children.iter().map(|child| &child.table);
        [&self.main].into_iter().chain(children).map(|table| table.name.as_str())
    }
}

fn key_note(ground: Ground, rows: usize) -> Option<String> {
    match ground {
        Ground::Named => None,
        Ground::Cursor => Some("A guess: the provider's cursor is made of this.".into()),
        Ground::Unique => Some(format!(
            "A guess: the rows have no id, and this differs in the {rows} seen. Check it, since rows \
             with the same key overwrite each other."
        )),
    }
}

fn is_version(field: &Field) -> bool {
    let mut words = field.name.split('_');
    let is_change = has_word(&field.name, "updated modified changed edited update modification")
        && words.all(|word| {
            among(word, "updated modified changed edited update modification")
                || among(word, "last at on date time timestamp ts utc gmt")
        });
    let is_counter =
        field.kind == Kind::Integer && among(&field.name, "version revision lock_version");
    field.is_always_set() && (is_change && field.kind.is_time() || is_counter)
}

fn version<'f, 'v>(fields: &'f [Field<'v>]) -> Option<&'f Field<'v>> {
    fields.iter().filter(|field| is_version(field)).min_by_key(|field| !field.kind.is_time())
}

fn child(name: String, list: &Field, items: &[&Value], parent: &Table, keys: &[&Field]) -> Child {
    let mut child = Builder::new(name);
    let prefix = singular(&parent.name);
    for (column, field) in parent.columns.iter().zip(keys) {
        let own = column.name.strip_prefix(&format!("{prefix}_")).unwrap_or(&column.name);
        let source = format!("{{{{ {} }}}}", field.place.below("parent"));
        let name = child.push(&format!("{prefix}_{own}"), source, column.sql, None);
        child.table.key.push(name);
    }
    let parent = child.table.key.clone();

    let fields = Fields::of(items, &[], &list.name);
    let id = fields.all.iter().find(|field| field.name == "id" && tells_apart(field, list));
    match id {
        Some(id) => child.add_key(id),
        None => {
            let position = child.push("position", "{{ index }}".into(), "bigint", None);
            child.table.key.push(position);
        }
    }
    let rest = fields.all.iter().filter(|field| id.is_none_or(|id| id.place != field.place));
    child.fill(rest.collect(), &fields, items, MAX_CHILD_COLUMNS);
    Child { table: child.table, rows: list.place.path() + "[*]", parent }
}

/// Whether no list has two items with the same `id`.
fn tells_apart(id: &Field, list: &Field) -> bool {
    let mut ids = id.values.iter().map(|id| json::to_text(id));
    let mut sizes = list.values.iter().filter_map(|list| list.as_array()).map(Vec::len);
    id.is_always_set()
        && id.kind != Kind::Json
        && sizes.all(|size| BTreeSet::from_iter(ids.by_ref().take(size)).len() == size)
}

struct Builder {
    table: Table,
    names: Names,
}

impl Builder {
    fn new(name: String) -> Self {
        Self { table: Table { name, ..Table::default() }, names: Names::of_columns() }
    }

    fn push(
        &mut self,
        name: &str,
        source: String,
        sql: &'static str,
        note: Option<&'static str>,
    ) -> String {
        let name = self.names.take(name);
        self.table.columns.push(Column { name: name.clone(), source, sql, note });
        name
    }

    fn add_key(&mut self, field: &Field) {
        let name = self.push(&field.name, field.place.path(), field.kind.sql(&field.name), None);
        self.table.key.push(name);
    }

    /// Adds as many of `rest` as there is room for, and `raw` if the rows hold more.
    fn fill(&mut self, mut rest: Vec<&Field>, fields: &Fields, rows: &[&Value], most: usize) {
        let mut ranked = rest.clone();
        ranked.sort_by_key(|field| dullness(field));
        let dropped =
            ranked.split_off(most.saturating_sub(self.table.columns.len()).min(rest.len()));
        rest.retain(|field| ranked.iter().any(|kept| kept.place == field.place));
        for field in rest {
            let (sql, note) = column_type(field, &fields.all);
            self.push(&field.name, field.place.path(), sql, note);
        }

        let has_raw =
            (fields.is_partial || !dropped.is_empty()) && !rows.iter().any(|row| echoes(row));
        let raw = has_raw.then(|| self.push("raw", "$".into(), "jsonb", None));
        if !dropped.is_empty() {
            let place = raw.map_or("Left out".into(), |raw| format!("Only in {}", shown(&raw)));
            let names = shown_all(dropped.iter().map(|field| &field.name));
            self.table.notes.push(format!("{place}, to keep this short: {names}."));
        }
        if !fields.echoes.is_empty() {
            let names = shown_all(&fields.echoes);
            self.table.notes.push(format!("Left out, for repeating a credential: {names}."));
        }
    }
}

/// The dullest fields are the first to go without a column.
fn dullness(field: &Field) -> u8 {
    match field.kind {
        _ if is_version(field) || among(&field.name, "name title login status state") => 0,
        Kind::Unknown => 5,
        _ if among(last_word(&field.name), "url href link links") => 6,
        Kind::Json => 4,
        _ if field.is_nested && last_word(&field.name) != "id" => 3,
        Kind::Boolean => 2,
        _ => 1,
    }
}

fn column_type(field: &Field, all: &[Field]) -> (&'static str, Option<&'static str>) {
    const UNSEEN: Option<&str> = Some("a guess: null in every row seen");
    let is_at = |field: &Field| last_word(&field.name) == "at";
    match field.kind {
        Kind::Unknown if is_at(field) && all.iter().any(|it| is_at(it) && it.kind.is_time()) => {
            ("timestamptz", UNSEEN)
        }
        // Both take any value. Rows that nest nothing are unlikely to begin.
        Kind::Unknown if all.iter().all(|it| it.kind != Kind::Json && !it.is_nested) => {
            ("text", UNSEEN)
        }
        Kind::Unknown => ("jsonb", UNSEEN),
        Kind::UnixTime => ("timestamptz", Some("a guess: the numbers look like Unix times")),
        kind => (kind.sql(&field.name), None),
    }
}
