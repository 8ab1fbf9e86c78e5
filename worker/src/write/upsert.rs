//! Upserts a page of rows with one statement.

use std::{
    borrow::Cow,
    sync::{Arc, Mutex, PoisonError},
};

use serde_json::Value;
use sqlx::{AssertSqlSafe, PgConnection};
use syncfleet_shared::{
    config::{Column, Upsert},
    model::failure::Failure,
    user_sql::{Doubts, Rejection, SqlError},
    value::{json::Map, template::Context, time::Reading},
};

use super::{
    error::{excerpt, wrong},
    table::{Definition, Table, Target},
};

/// One column of a page, spelled for PostgreSQL.
type Cells<'r> = Vec<Option<Cow<'r, str>>>;

const ROUNDED_KEY: &str = "is a key with fewer decimal places than its values, so rows whose keys \
    round alike become one. Widen it, or make it plain numeric";

/// Writes the pages of one sync.
pub struct Upserter {
    upsert: Upsert,
    table: Mutex<Option<Arc<Table>>>,
    doubts: Doubts,
}

impl Upserter {
    /// The table is not looked at until the first page.
    pub fn new(upsert: &Upsert) -> Self {
        Self { upsert: upsert.clone(), table: Mutex::default(), doubts: Doubts::default() }
    }

    /// Inserts the new rows and updates the changed ones.
    pub async fn write(
        &self,
        conn: &mut PgConnection,
        rows: &[&Value],
        context: &Context,
    ) -> Result<(), SqlError> {
        if rows.is_empty() {
            return Ok(());
        }
        let table = self.table(conn).await?;
        let columns = self.upsert.columns.iter().zip(&table.targets);
        let page = columns.map(|((_, column), target)| {
            let (cells, reading) = cells(column, target, rows, context)?;
            self.doubts
                .warn(format_args!("column `{}` of `{}`", target.name, table.name()), &reading);
            Ok(cells)
        });
        let page = page.collect::<Result<Vec<_>, Failure>>()?;
        let query = sqlx::query(AssertSqlSafe(Arc::clone(&table.statement))).persistent(false);
        let outcome = page.iter().fold(query, |query, cells| query.bind(cells)).execute(conn).await;
        outcome.map(drop).map_err(|error| self.explain(error, &table, &page))
    }

    /// Checks the table, the columns, the key's index and our rights, and writes nothing.
    pub async fn verify(&self, conn: &mut PgConnection) -> Result<(), SqlError> {
        let table = self.table(conn).await?;
        // Only planning looks for the index, and running it would fire statement triggers.
        let query = sqlx::query(AssertSqlSafe(format!("explain {}", table.statement)));
        let query = table.targets.iter().fold(query, |query, _| query.bind(Cells::new()));
        let outcome = query.persistent(false).execute(conn).await;
        outcome.map(drop).map_err(|error| self.explain(error, &table, &[]))
    }

    /// Looks again for every page, because tables are altered under live workers.
    async fn table(&self, conn: &mut PgConnection) -> Result<Arc<Table>, SqlError> {
        let cache = || self.table.lock().unwrap_or_else(PoisonError::into_inner);
        let definition = Definition::read(conn, &self.upsert.table).await?;
        if let Some(table) = cache().clone().filter(|table| table.definition == definition) {
            return Ok(table);
        }
        let table = Arc::new(Table::new(conn, definition, &self.upsert).await?);
        *cache() = Some(Arc::clone(&table));
        Ok(table)
    }

    fn explain(&self, error: sqlx::Error, table: &Table, page: &[Cells]) -> SqlError {
        const NO_MATCHING_INDEX: &str = "42P10";
        let code = error.as_database_error().and_then(|error| error.code());
        let message = if code.is_some_and(|code| code == NO_MATCHING_INDEX) {
            let (table, key) = (table.name(), self.upsert.key.join(", "));
            Some(format!(
                "table `{table}` needs a primary key or a unique index on exactly ({key})"
            ))
        } else {
            Rejection::of(&error).and_then(|rejection| blame(&rejection, table, page))
        };
        message.map_or(SqlError::Database(error), |message| wrong(message).into())
    }
}

/// What one row gives each column, before the table's types apply.
pub fn columns(upsert: &Upsert, row: &Value, context: &Context) -> Result<Map, Failure> {
    let entry = |(name, column): &(String, Column)| {
        Ok((name.clone(), value(column, row, context)?.into_owned()))
    };
    upsert.columns.iter().map(entry).collect()
}

fn value<'r>(
    column: &Column,
    row: &'r Value,
    context: &Context,
) -> Result<Cow<'r, Value>, Failure> {
    Ok(match column {
        Column::Path(path) if path.is_singular() => {
            Cow::Borrowed(path.first(row).unwrap_or(&Value::Null))
        }
        Column::Path(path) => Cow::Owned(path.value(row)),
        Column::Template(template) => Cow::Owned(template.render_with(context, "row", row)?),
    })
}

/// A column's cells, and what was guessed about them.
fn cells<'r>(
    column: &Column,
    target: &Target,
    rows: &[&'r Value],
    context: &Context,
) -> Result<(Cells<'r>, Reading), Failure> {
    let is_own = matches!(column, Column::Template(template) if !template.uses("row"));
    let mut reading = Reading { is_own, ..Reading::default() };
    let mut cell = |index: usize, row: &'r Value| {
        let located = |cause: &str| {
            format!("column `{}` of row {}: {cause}: {}", target.name, index + 1, excerpt(row))
        };
        let value = value(column, row, context)
            .map_err(|failure| Failure::new(failure.category, located(&failure.message)))?;
        let spelled = match value {
            Cow::Borrowed(value) => target.cast.spell(value, &mut reading),
            Cow::Owned(value) => target
                .cast
                .spell(&value, &mut reading)
                .map(|text| text.map(|text| text.into_owned().into())),
        };
        match spelled {
            Ok(None) if target.is_key => Err(wrong(located("a key cannot be null"))),
            spelled => spelled.map_err(|cause| wrong(located(&cause))),
        }
    };
    let cells: Cells = match rows.first() {
        Some(first) if is_own => vec![cell(0, first)?; rows.len()],
        _ => rows
            .iter()
            .enumerate()
            .map(|(index, row)| cell(index, row))
            .collect::<Result<_, _>>()?,
    };
    let is_rounded = target.is_key && cells.iter().flatten().any(|cell| target.cast.rounds(cell));
    reading.doubts.extend(is_rounded.then_some(ROUNDED_KEY));
    Ok((cells, reading))
}

/// Names the columns that may hold the value that PostgreSQL refused.
fn blame(rejection: &Rejection, table: &Table, page: &[Cells]) -> Option<String> {
    let suspects = table.targets.iter().zip(page).filter_map(|(target, cells)| {
        let is_quoted = |text: &str| rejection.quotes(&target.cast, text);
        match cells.iter().position(|cell| cell.as_deref().is_some_and(is_quoted)) {
            Some(index) => Some(format!("column `{}` of row {}", target.name, index + 1)),
            None if rejection.names(&target.cast, &target.declared) => {
                Some(format!("column `{}`", target.name))
            }
            None => None,
        }
    });
    let suspects: Vec<_> = suspects.collect();
    (!suspects.is_empty()).then(|| format!("{}: {}", suspects.join(" or "), rejection.message()))
}
