//! Upserts a page of rows with one statement, or a very large one with a few.

use std::{
    borrow::Cow,
    ops::Range,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use sqlx::{Arguments, AssertSqlSafe, Connection, PgConnection, postgres::PgArguments};
use syncfleet_shared::{
    config::{Column, Upsert},
    locked,
    model::Failure,
    user_sql::{Doubts, Rejection, SqlError, wrong},
    value::{
        json::{Map, Rows, aside},
        template::Context,
        time::Reading,
    },
};

use super::{
    cells::Cells,
    error::excerpt,
    table::{Definition, Table},
};

/// The driver copies a statement's cells three times. So one takes this many bytes of them, or a
/// third of the reply's size if that is more.
const BATCH_BYTES: usize = 2 << 20;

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
        rows: &Rows<'_>,
        context: &Context,
    ) -> Result<(), SqlError> {
        if rows.is_empty() {
            return Ok(());
        }
        let table = self.table(conn).await?;
        let page = Page { upsert: &self.upsert, table: &table, rows, context };
        let mut batch = Batch::default();
        while batch.slices.end < rows.slices() {
            let (arguments, next) = self.gather(conn, &page, &batch).await?;
            batch = next;
            let query = sqlx::query_with(AssertSqlSafe(Arc::clone(&table.statement)), arguments);
            query.persistent(false).execute(&mut *conn).await.map_err(|error| {
                self.explain(error, &table, |rejection| aside(|| page.blame(rejection, &batch)))
            })?;
        }
        Ok(())
    }

    /// The batch that follows `last`, and its cells.
    async fn gather(
        &self,
        conn: &mut PgConnection,
        page: &Page<'_>,
        last: &Batch,
    ) -> Result<(PgArguments, Batch), SqlError> {
        let Page { table, rows, .. } = page;
        let after = |range: &Range<usize>| range.end..range.end;
        let mut batch = Batch { slices: after(&last.slices), rows: after(&last.rows) };
        let mut columns = Vec::from_iter(table.targets.iter().map(|_| Cells::default()));
        let bytes = |columns: &[Cells]| columns.iter().map(Cells::bytes).sum::<usize>();
        let most = BATCH_BYTES.max(rows.text_bytes() / 3);
        while batch.slices.end < rows.slices() && bytes(&columns) < most {
            if !batch.slices.is_empty() {
                // Gives other jobs their turn, and shows that the transaction is not abandoned.
                conn.ping().await?;
            }
            batch.rows.end += rows.read(batch.slices.end, |rows| {
                for (at, (target, cells)) in table.targets.iter().zip(&mut columns).enumerate() {
                    let reading =
                        page.spell(at, rows, batch.rows.end, |_, cell| cells.push(cell))?;
                    let subject = format_args!("column `{}` of `{}`", target.name, table.name());
                    self.doubts.warn(subject, &reading);
                }
                Ok(rows.len())
            })?;
            batch.slices.end += 1;
        }
        let mut arguments = PgArguments::default();
        arguments.reserve(columns.len(), bytes(&columns));
        for cells in columns {
            arguments.add(cells).map_err(sqlx::Error::Encode)?;
        }
        Ok((arguments, batch))
    }

    /// Checks the table, the columns, the key's index and our rights, and writes nothing.
    pub async fn verify(&self, conn: &mut PgConnection) -> Result<(), SqlError> {
        let table = self.table(conn).await?;
        // Only planning looks for the index, and running it would fire statement triggers.
        let query = sqlx::query(AssertSqlSafe(format!("explain {}", table.statement)));
        let query = table.targets.iter().fold(query, |query, _| query.bind(Cells::default()));
        let outcome = query.persistent(false).execute(conn).await;
        outcome.map(drop).map_err(|error| self.explain(error, &table, |_| None))
    }

    /// Looks again for every page, because tables are altered under live workers.
    async fn table(&self, conn: &mut PgConnection) -> Result<Arc<Table>, SqlError> {
        let definition = Definition::read(conn, &self.upsert.table).await?;
        let known = locked(&self.table).clone();
        if let Some(table) = known.filter(|table| table.definition == definition) {
            return Ok(table);
        }
        let table = Arc::new(Table::new(conn, definition, &self.upsert).await?);
        *locked(&self.table) = Some(Arc::clone(&table));
        Ok(table)
    }

    fn explain(
        &self,
        error: sqlx::Error,
        table: &Table,
        blame: impl FnOnce(&Rejection) -> Option<String>,
    ) -> SqlError {
        const NO_MATCHING_INDEX: &str = "42P10";
        let code = error.as_database_error().and_then(|error| error.code());
        let message = if code.is_some_and(|code| code == NO_MATCHING_INDEX) {
            let (table, key) = (table.name(), self.upsert.key.join(", "));
            Some(format!(
                "table `{table}` needs a primary key or a unique index on exactly ({key})"
            ))
        } else {
            Rejection::of(&error).and_then(|rejection| blame(&rejection))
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
        Column::Template(template) => Cow::Owned(template.render_row(context, row)?),
    })
}

/// The part of a page that one statement writes.
#[derive(Default)]
struct Batch {
    slices: Range<usize>,
    rows: Range<usize>,
}

/// Rows on their way into a table.
struct Page<'a> {
    upsert: &'a Upsert,
    table: &'a Table,
    rows: &'a Rows<'a>,
    context: &'a Context,
}

impl Page<'_> {
    /// Lends each cell of one column with its row's number, for `rows` that have `before` others
    /// before them. Returns what was guessed about them.
    fn spell(
        &self,
        column: usize,
        rows: &[&Value],
        before: usize,
        mut each: impl FnMut(usize, Option<&str>),
    ) -> Result<Reading, Failure> {
        let (target, (_, column)) = (&self.table.targets[column], &self.upsert.columns[column]);
        let is_own = matches!(column, Column::Template(template) if !template.uses("row"));
        let mut reading = Reading { is_own, ..Reading::default() };
        // A cell that does not depend on its row is spelled once.
        let repeats = if is_own { rows.len().max(1) } else { 1 };
        for (number, row) in (before + 1..).zip(rows).step_by(repeats) {
            let located = |cause: &str| {
                format!("column `{}` of row {number}: {cause}: {}", target.name, excerpt(row))
            };
            let value = value(column, row, self.context)
                .map_err(|failure| Failure::new(failure.category, located(&failure.message)))?;
            let cell = target.cast.spell(&value, &mut reading).map_err(|it| wrong(located(&it)))?;
            if target.is_key {
                let key = cell.as_deref().ok_or_else(|| wrong(located("a key cannot be null")))?;
                reading.doubts.extend(target.cast.rounds(key).then_some(ROUNDED_KEY));
            }
            (number..number + repeats).for_each(|number| each(number, cell.as_deref()));
        }
        Ok(reading)
    }

    /// Names the columns that may hold the value that PostgreSQL refused.
    fn blame(&self, rejection: &Rejection, batch: &Batch) -> Option<String> {
        let targets = &self.table.targets;
        let (mut quoted, mut before) = (vec![None; targets.len()], batch.rows.start);
        for slice in batch.slices.clone() {
            let search = |rows: &[&Value]| {
                for (at, (target, first)) in targets.iter().zip(&mut quoted).enumerate() {
                    self.spell(at, rows, before, |number, cell| {
                        if cell.is_some_and(|text| rejection.quotes(&target.cast, text)) {
                            first.get_or_insert(number);
                        }
                    })?;
                }
                Ok(rows.len())
            };
            before += self.rows.read(slice, search).ok()?;
        }
        let suspects = targets.iter().zip(quoted).filter_map(|(target, quoted)| match quoted {
            Some(number) => Some(format!("column `{}` of row {number}", target.name)),
            None if rejection.names(&target.cast, &target.declared) => {
                Some(format!("column `{}`", target.name))
            }
            None => None,
        });
        let suspects: Vec<_> = suspects.collect();
        (!suspects.is_empty())
            .then(|| format!("{}: {}", suspects.join(" or "), rejection.message()))
    }
}
