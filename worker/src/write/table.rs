//! Reads the user's table from the catalog, and writes the statement that upserts into it.

use std::sync::Arc;

use sqlx::{FromRow, PgConnection, Row, postgres::types::Oid};
use syncfleet_shared::{
    config::Upsert,
    model::Failure,
    user_sql::{SqlError, Type, wrong},
};

/// This runs for every page, so it has no join to plan.
const ATTRIBUTES: &str = "
    select attrelid::regclass::text, attname::text as name, atttypid as type_id,
           atttypmod as modifier, attcollation as collation
    from pg_catalog.pg_attribute
    where attrelid = coalesce(to_regclass($1), to_regclass($2)) and attnum > 0 and not attisdropped
    order by attnum";

/// For each column: its type's own name, and the fastest collation with the same idea of equality.
const DETAILS: &str = r#"
    select typname::text,
           case when collisdeterministic then '"C"' else c.oid::regcollation::text end
    from unnest($1::oid[], $2::oid[]) with ordinality as asked (type, collation_id, ordinal)
    join pg_catalog.pg_type t on t.oid = asked.type
    left join pg_catalog.pg_collation c on c.oid = asked.collation_id
    order by ordinal"#;

/// A table as the catalog has it now.
#[derive(PartialEq)]
pub(super) struct Definition {
    /// Quoted and qualified as far as needed.
    name: String,
    attributes: Vec<Attribute>,
}

#[derive(PartialEq, FromRow)]
struct Attribute {
    name: String,
    type_id: Oid,
    modifier: i32,
    collation: Oid,
}

/// A table, matched with an upsert's columns.
pub(super) struct Table {
    pub definition: Definition,
    /// In the order of the upsert's `columns`.
    pub targets: Vec<Target>,
    /// Takes one `text[]` for each target.
    pub statement: Arc<str>,
}

/// A column that is written.
pub(super) struct Target {
    pub name: String,
    pub cast: Type,
    /// The name of its type, which may be a domain.
    pub declared: String,
    pub is_key: bool,
    /// Its position in the table.
    ordinal: usize,
    collation: Option<String>,
}

impl Definition {
    /// A name means what is spelled exactly so, or else what SQL would fold it to.
    pub async fn read(conn: &mut PgConnection, table: &str) -> Result<Self, SqlError> {
        let qualified = |spell: fn(&str) -> String| {
            parts(table).map(|part| quote(&spell(part))).collect::<Vec<_>>().join(".")
        };
        let query = sqlx::query(ATTRIBUTES).bind(qualified(exact)).bind(qualified(folded));
        let rows = query.persistent(false).fetch_all(conn).await?;
        let first = rows.first().ok_or_else(|| wrong(format!("table `{table}` does not exist")))?;
        let attributes = rows.iter().map(Attribute::from_row).collect::<sqlx::Result<_>>()?;
        Ok(Self { name: first.try_get(0)?, attributes })
    }

    fn ordinal_of(&self, column: &str) -> Result<usize, Failure> {
        let names = || self.attributes.iter().map(|attribute| attribute.name.as_str());
        let find = |wanted: String| names().position(|name| name == wanted);
        find(exact(column)).or_else(|| find(folded(column))).ok_or_else(|| {
            let known = names().collect::<Vec<_>>().join(", ");
            wrong(format!("table `{}` has no column `{column}`; it has {known}", self.name))
        })
    }
}

impl Table {
    pub async fn new(
        conn: &mut PgConnection,
        definition: Definition,
        upsert: &Upsert,
    ) -> Result<Self, SqlError> {
        let ordinals = upsert.columns.iter().map(|(name, _)| definition.ordinal_of(name));
        let ordinals = ordinals.collect::<Result<Vec<_>, _>>()?;
        let keys = upsert.key.iter().map(|name| definition.ordinal_of(name));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;

        let attributes: Vec<_> = ordinals.iter().map(|&at| &definition.attributes[at]).collect();
        let types: Vec<_> = attributes.iter().map(|a| (a.type_id, a.modifier)).collect();
        let casts = Type::look_up(conn, types).await?;
        let details: Vec<(String, Option<String>)> = sqlx::query_as(DETAILS)
            .bind(attributes.iter().map(|a| a.type_id).collect::<Vec<_>>())
            .bind(attributes.iter().map(|a| a.collation).collect::<Vec<_>>())
            .persistent(false)
            .fetch_all(conn)
            .await?;

        let targets = ordinals.into_iter().zip(casts).zip(details);
        let targets = targets.map(|((ordinal, cast), (declared, collation))| {
            let name = definition.attributes[ordinal].name.clone();
            Target { name, cast, declared, is_key: keys.contains(&ordinal), ordinal, collation }
        });
        let targets: Vec<_> = targets.collect();
        Ok(Self { statement: statement(&definition.name, &targets).into(), definition, targets })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }
}

impl Target {
    /// The input column `number` as the table's unique index will compare it.
    fn as_key(&self, number: usize) -> String {
        // Rounding makes two keys one. Cutting text short would hide a value that is too long.
        let name = if self.cast.is_text() { self.cast.name() } else { self.cast.modified_name() };
        match &self.collation {
            Some(collation) => format!("c{number}::{name} collate {collation}"),
            None => format!("c{number}::{name}"),
        }
    }
}

/// Rows go in sorted by key, so that two writers take their locks in the same order. They are
/// compared as stored bytes, since `json` and `point` have no `=` and `citext` has a loose one.
fn statement(table: &str, targets: &[Target]) -> String {
    let all: Vec<_> = (1..).zip(targets).collect();
    let (mut keys, others): (Vec<_>, Vec<_>) = all.iter().partition(|(_, target)| target.is_key);
    keys.sort_by_key(|(_, target)| target.ordinal);

    let names = |columns, prefix: &str| list(columns, |_, t| format!("{prefix}{}", quote(&t.name)));
    let on_conflict = if others.is_empty() {
        "nothing".to_owned()
    } else {
        let (old, new) = (names(&others, "stored."), names(&others, "excluded."));
        format!(
            "update set ({}) = row({new}) where record_image_ne(row({old}), row({new}))",
            names(&others, "")
        )
    };
    format!(
        "insert into {table} as stored ({columns}) \
         select distinct on ({key}) {values} \
         from unnest({arrays}) with ordinality as page ({inputs}, ordinal) \
         order by {key}, ordinal desc \
         on conflict ({key_columns}) do {on_conflict}",
        columns = names(&all, ""),
        key = list(&keys, |number, target| target.as_key(number)),
        values = list(&all, |number, target| format!("c{number}::{}", target.cast.name())),
        arrays = list(&all, |number, _| format!("${number}::text[]")),
        inputs = list(&all, |number, _| format!("c{number}")),
        key_columns = names(&keys, ""),
    )
}

fn list(columns: &[(usize, &Target)], item: impl Fn(usize, &Target) -> String) -> String {
    columns.iter().map(|&(number, target)| item(number, target)).collect::<Vec<_>>().join(", ")
}

/// Splits `schema.table` at the dots that are outside quotes.
fn parts(name: &str) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    name.split(move |c| {
        quoted ^= c == '"';
        c == '.' && !quoted
    })
}

fn unquoted(name: &str) -> Option<String> {
    Some(name.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\""))
}

fn exact(name: &str) -> String {
    unquoted(name).unwrap_or_else(|| name.to_owned())
}

fn folded(name: &str) -> String {
    unquoted(name).unwrap_or_else(|| name.to_ascii_lowercase())
}

fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
