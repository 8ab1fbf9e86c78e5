//! Reads the user's table from the catalog, and matches it with an upsert.

use sqlx::{FromRow, PgConnection, Row, postgres::types::Oid};
use syncfleet_shared::{
    config::{Children, Upsert},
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
    pub upsert: Upsert,
    /// In the order of the upsert's `columns`.
    pub targets: Vec<Target>,
    /// The targets in the key, in the table's order, which all its writers share.
    pub keys: Vec<usize>,
    pub mark: Option<Mark>,
}

/// The column that says that a row has vanished.
pub(super) struct Mark {
    pub name: String,
    pub is_boolean: bool,
}

/// A column that is written.
pub(super) struct Target {
    pub name: String,
    pub cast: Type,
    /// The name of its type, which may be a domain.
    pub declared: String,
    pub is_key: bool,
    pub collation: Option<String>,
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

        let mark = upsert.mark.as_ref().map(|name| definition.ordinal_of(name)).transpose()?;

        let attributes =
            Vec::from_iter(ordinals.iter().chain(&mark).map(|&at| &definition.attributes[at]));
        let types: Vec<_> = attributes.iter().map(|a| (a.type_id, a.modifier)).collect();
        let mut casts = Type::look_up(conn, types).await?;
        let mark = mark
            .and_then(|at| Some(Mark::new(&definition.attributes[at].name, &casts.pop()?)))
            .transpose()?;
        let details: Vec<(String, Option<String>)> = sqlx::query_as(DETAILS)
            .bind(attributes.iter().map(|a| a.type_id).collect::<Vec<_>>())
            .bind(attributes.iter().map(|a| a.collation).collect::<Vec<_>>())
            .persistent(false)
            .fetch_all(conn)
            .await?;

        let mut by_table =
            Vec::from_iter(ordinals.iter().enumerate().filter(|(_, it)| keys.contains(it)));
        by_table.sort_by_key(|(_, ordinal)| **ordinal);
        let key_targets = by_table.into_iter().map(|(at, _)| at).collect();
        let targets = ordinals.into_iter().zip(casts).zip(details);
        let targets = targets.map(|((ordinal, cast), (declared, collation))| {
            let name = definition.attributes[ordinal].name.clone();
            Target { name, cast, declared, is_key: keys.contains(&ordinal), collation }
        });
        let (targets, upsert) = (targets.collect(), upsert.clone());
        Ok(Self { definition, upsert, targets, keys: key_targets, mark })
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// What our own tables know it by. A key means nothing without its columns and their kinds.
    pub fn target(&self) -> String {
        let column = |&at: &usize| match &self.targets[at] {
            Target { name, cast, .. } if cast.is_text() => format!("{name} text"),
            Target { name, cast, .. } if ["smallint", "integer"].contains(&cast.name()) => {
                format!("{name} bigint")
            }
            Target { name, cast, .. } => format!("{name} {}", cast.name()),
        };
        let key = Vec::from_iter(self.keys.iter().map(column));
        format!("{} ({})", self.name(), key.join(", "))
    }

    /// The target that `newer` names.
    pub fn version(&self) -> Option<usize> {
        self.upsert.newer.as_ref().map(|name| self.upsert.position(name))
    }

    /// The targets that `replace` names.
    pub fn replaced(&self) -> Vec<usize> {
        let names = self.upsert.children.iter().flat_map(|children| &children.replace);
        names.map(|name| self.upsert.position(name)).collect()
    }

    pub fn parent(&self) -> Option<usize> {
        self.upsert.children.as_ref()?.parent
    }

    /// Whether a target has one value for the whole page.
    pub fn is_own(&self, at: usize) -> bool {
        let (column, is_child) = (&self.upsert.columns[at].1, self.upsert.children.is_some());
        !(column.varies(is_child) || is_child && column.uses("parent"))
    }
}

impl Mark {
    fn new(name: &str, kind: &Type) -> Result<Self, Failure> {
        let (kind, is_boolean) = (kind.name(), kind.name() == "boolean");
        if !is_boolean
            && kind != "date"
            && !(kind.starts_with("timestamp") && kind.ends_with("zone"))
        {
            return Err(wrong(format!(
                "the mark `{name}` must be a timestamptz or a boolean, not {kind}"
            )));
        }
        Ok(Self { name: name.into(), is_boolean })
    }
}

impl Target {
    /// Whether values that the table takes for equal have the same text.
    pub fn has_one_spelling(&self) -> bool {
        let plain = ["smallint", "integer", "bigint", "uuid", "date", "text", "character varying"];
        plain.contains(&self.cast.name()) && self.collation.as_ref().is_none_or(|it| it == "\"C\"")
    }
}

/// The tables whose rows go when a row of `tables[parent]` is deleted.
pub(super) fn children_of<'t>(tables: &[&'t Table], parent: usize) -> Vec<&'t Table> {
    let belongs =
        |it: &Children| it.parent == Some(parent) && !it.replace.is_empty() && !it.link.is_empty();
    tables
        .iter()
        .copied()
        .filter(|table| table.upsert.children.as_ref().is_some_and(belongs))
        .collect()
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

pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
