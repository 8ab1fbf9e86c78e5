//! A statement whose binds have their types, and the cache of them.

use std::{
    borrow::Cow,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde_json::Value;
use sqlx::{
    Arguments, Connection, PgConnection,
    postgres::{PgArguments, types::Oid},
};

use super::{
    Doubts, Rejection, SqlError, Type,
    infer::{Probe, infer},
    parse::Statement,
    shape::Shape,
    wrong,
};
use crate::{
    model::failure::Failure,
    value::{json::Rows, template::Context, time::Reading},
};

/// A statement has more than one typing only if its types depend on its values.
const MAX_TYPINGS: usize = 32;

/// A statement as it is sent. Throughout, `values` has one entry for each name.
#[derive(Debug)]
pub(super) struct Typed {
    /// Each bind is a cast from text, such as `($1::integer)`.
    pub sql: Arc<str>,
    pub columns: Vec<String>,
    binds: Vec<Bind>,
    probe: Probe,
    inferred: Vec<Oid>,
}

#[derive(Debug, PartialEq)]
struct Bind {
    index: usize,
    name: String,
    target: Type,
}

impl Bind {
    fn reading(&self) -> Reading {
        let is_from_reply = matches!(self.name.as_str(), "rows" | "result" | "previous");
        Reading { is_own: !is_from_reply, ..Reading::default() }
    }

    fn spell<'v>(
        &self,
        value: &'v Value,
        reading: &mut Reading,
    ) -> Result<Option<Cow<'v, str>>, Failure> {
        self.target
            .spell(value, reading)
            .map_err(|cause| wrong(format!("`:{}`: {cause}", self.name)))
    }

    fn spell_slice(&self, rows: &[&Value], reading: &mut Reading) -> Result<String, Failure> {
        let list = rows.iter().copied().cloned().collect();
        Ok(self.spell(&list, reading)?.unwrap_or_default().into_owned())
    }

    /// Every type spells a list as its items between two brackets, so the slices' can be joined.
    async fn spell_rows(
        &self,
        conn: &mut PgConnection,
        rows: &Rows<'_>,
        reading: &mut Reading,
    ) -> Result<String, SqlError> {
        let mut list = String::with_capacity(rows.text_bytes());
        for slice in 0..rows.slices() {
            let spelled = rows.read(slice, |rows| self.spell_slice(rows, reading))?;
            match list.pop() {
                Some(_) => list.extend([",", spelled.get(1..).unwrap_or_default()]),
                None => list.push_str(&spelled),
            }
            // Gives other jobs their turn, and shows that the transaction is not abandoned.
            conn.ping().await?;
        }
        Ok(list)
    }

    /// Whether PostgreSQL's message quotes this bind's value.
    fn is_refused(&self, rejection: &Rejection, context: &Context, value: &Value) -> bool {
        let quotes = |text: &str| rejection.quotes(&self.target, text);
        let Some(rows) = context.sliced(&self.name) else {
            return matches!(self.spell(value, &mut self.reading()), Ok(Some(text)) if quotes(&text));
        };
        let found = rows.find_in(0..rows.slices(), |rows| {
            Ok(quotes(&self.spell_slice(rows, &mut self.reading())?).then_some(()))
        });
        matches!(found, Ok(Some(())))
    }
}

/// The typings of one statement, oldest first.
#[derive(Debug, Default)]
pub(super) struct Typings(Mutex<Vec<Arc<Typed>>>);

impl Typings {
    pub async fn get(
        &self,
        conn: &mut PgConnection,
        statement: &Statement,
        values: &[&Value],
    ) -> Result<Arc<Typed>, SqlError> {
        refuse_lists_after_in(statement, values)?;
        let cached = self.lock().iter().find(|typed| typed.suits(values)).cloned();
        if let Some(typed) = cached {
            let is_current = typed.is_current(conn).await;
            if matches!(is_current, Ok(true)) {
                return Ok(typed);
            }
            self.lock().clear();
            is_current?;
        }
        let typed = Arc::new(Typed::new(conn, statement, values).await?);
        let mut typings = self.lock();
        if typings.len() == MAX_TYPINGS {
            typings.remove(0);
        }
        typings.push(Arc::clone(&typed));
        Ok(typed)
    }

    pub fn forget(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Arc<Typed>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Typed {
    pub async fn new(
        conn: &mut PgConnection,
        statement: &Statement,
        values: &[&Value],
    ) -> Result<Self, SqlError> {
        let shapes: Vec<_> = values.iter().map(|value| Shape::of(value)).collect();
        let (probe, description) = infer(conn, statement, &shapes).await?;
        let types = Type::look_up(conn, description.types.iter().map(|&oid| (oid, -1))).await?;
        let (mut sql, mut binds) = (String::new(), Vec::new());
        for (site, &parameter) in statement.sites.iter().zip(&probe.at_site) {
            let name = statement.names[site.name].clone();
            let target =
                types.get(parameter).ok_or_else(|| wrong(format!("`:{name}` has no type")))?;
            let bind = Bind { index: site.name, name, target: target.clone() };
            let number = binds.iter().position(|known| *known == bind).unwrap_or_else(|| {
                binds.push(bind);
                binds.len() - 1
            });
            sql.push_str(&format!("{}(${}::{})", site.before, number + 1, target.name()));
        }
        sql.push_str(&statement.tail);
        let (columns, inferred) = (description.columns, description.types);
        Ok(Self { sql: sql.into(), columns, binds, probe, inferred })
    }

    fn suits(&self, values: &[&Value]) -> bool {
        self.probe.parameters.iter().filter(|parameter| parameter.depends_on_shape()).all(
            |parameter| {
                let value = values[parameter.name];
                value.is_null() || Shape::of(value) == parameter.shape
            },
        )
    }

    /// Costs a round trip, so that no run fails because a column was widened under a live worker.
    async fn is_current(&self, conn: &mut PgConnection) -> sqlx::Result<bool> {
        Ok(self.binds.is_empty() || self.probe.describe(conn).await?.types == self.inferred)
    }

    pub async fn arguments(
        &self,
        conn: &mut PgConnection,
        context: &Context,
        values: &[&Value],
        doubts: &Doubts,
    ) -> Result<PgArguments, SqlError> {
        let mut arguments = PgArguments::default();
        for bind @ Bind { index, name, .. } in &self.binds {
            let mut reading = bind.reading();
            let spelled = match context.sliced(name) {
                Some(rows) => Some(bind.spell_rows(conn, &rows, &mut reading).await?.into()),
                None => bind.spell(values[*index], &mut reading)?,
            };
            doubts.warn(format_args!("`:{name}`"), &reading);
            arguments.add(spelled.as_deref()).map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }

    /// Names the bind whose value PostgreSQL refused, if that is what happened.
    pub fn explain(&self, error: sqlx::Error, context: &Context, values: &[&Value]) -> SqlError {
        let explained = Rejection::of(&error).and_then(|rejection| {
            let is_refused =
                |bind: &&Bind| bind.is_refused(&rejection, context, values[bind.index]);
            let bind = self.binds.iter().find(is_refused)?;
            Some(wrong(format!("`:{}`: {}", bind.name, rejection.message())))
        });
        explained.map_or(SqlError::Database(error), SqlError::Failed)
    }
}

/// `name in (:names)` would compare each name with the list's JSON, and quietly match nothing.
fn refuse_lists_after_in(statement: &Statement, values: &[&Value]) -> Result<(), SqlError> {
    for (index, site) in statement.sites.iter().enumerate() {
        if statement.opened_by(index).is_some_and(|word| word == "in")
            && statement.after(index).trim_start().starts_with(')')
            && Shape::of(values[site.name]).is_list()
        {
            let name = &statement.names[site.name];
            let advice = format!("`:{name}` is a list: write `= any(:{name})`, not `in (:{name})`");
            return Err(wrong(advice).into());
        }
    }
    Ok(())
}
