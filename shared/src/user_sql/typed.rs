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
    Doubts, Rejection, SqlError, Staging, Type,
    infer::{Probe, infer},
    parse::Statement,
    shape::Shape,
    wrong,
};
use crate::{
    model::Failure,
    value::{
        json::Rows,
        template::{Context, Large},
        time::Reading,
    },
};

/// A statement has more than one typing only if its types depend on its values.
const MAX_TYPINGS: usize = 32;

/// A statement as it is sent. Throughout, `values` has one entry for each name.
#[derive(Debug)]
pub(super) struct Typed {
    /// Each bind is a cast from text, such as `($1::integer)`.
    sql: Arc<str>,
    pub columns: Vec<String>,
    binds: Vec<Bind>,
    /// For each site, its index in `binds`.
    at_site: Vec<usize>,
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

    /// Its value, if that is a large list that has to be spelled item by item.
    fn rows(&self, context: &Context) -> Option<Rows<'static>> {
        match context.large(&self.name)? {
            Large::List(rows) => Some(Rows::Sliced(rows.clone())),
            Large::Text(text) => {
                (text.is_array() && self.target.name().ends_with("[]")).then(|| text.items())
            }
        }
    }

    fn spell_slice(&self, rows: &[&Value], reading: &mut Reading) -> Result<String, Failure> {
        let list = rows.iter().copied().cloned().collect();
        Ok(self.spell(&list, reading)?.unwrap_or_default().into_owned())
    }

    /// Every type spells a list as its items between two brackets, so the slices' can be joined.
    async fn write_rows(
        &self,
        conn: &mut PgConnection,
        staging: &mut Staging,
        rows: &Rows<'_>,
        reading: &mut Reading,
    ) -> Result<(), SqlError> {
        for slice in 0..rows.slices() {
            let mut spelled = rows.read(slice, |rows| self.spell_slice(rows, reading))?;
            if slice + 1 < rows.slices() {
                spelled.pop();
                spelled.push(',');
            }
            staging.write(conn, spelled.get(usize::from(slice > 0)..).unwrap_or_default()).await?;
            // Gives other jobs their turn, and shows that the transaction is not abandoned.
            conn.ping().await?;
        }
        Ok(())
    }

    /// Whether PostgreSQL's message quotes this bind's value.
    fn is_refused(&self, rejection: &Rejection, context: &Context) -> bool {
        let quotes = |text: &str| rejection.quotes(&self.target, text);
        let Some(rows) = self.rows(context) else {
            let value = context.get(&self.name).unwrap_or(&Value::Null);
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
        let (mut binds, mut at_site) = (Vec::new(), Vec::new());
        for (site, &parameter) in statement.sites.iter().zip(&probe.at_site) {
            let name = statement.names[site.name].clone();
            let target =
                types.get(parameter).ok_or_else(|| wrong(format!("`:{name}` has no type")))?;
            let bind = Bind { index: site.name, name, target: target.clone() };
            let number = binds.iter().position(|known| *known == bind).unwrap_or_else(|| {
                binds.push(bind);
                binds.len() - 1
            });
            at_site.push(number);
        }
        let sql = compose(statement, &binds, &at_site, &[]);
        let (columns, inferred) = (description.columns, description.types);
        Ok(Self { sql, columns, binds, at_site, probe, inferred })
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

    /// The SQL to send, with its arguments.
    pub async fn bind(
        &self,
        conn: &mut PgConnection,
        statement: &Statement,
        context: &Context,
        values: &[&Value],
        doubts: &Doubts,
    ) -> Result<(Arc<str>, PgArguments), SqlError> {
        let (mut arguments, mut staged) = (PgArguments::default(), Vec::new());
        for (number, bind @ Bind { index, name, .. }) in self.binds.iter().enumerate() {
            let mut reading = bind.reading();
            let mut staging = Staging::new(format!("syncfleet.bind_{number}"));
            match (bind.rows(context), context.large(name)) {
                (Some(rows), _) => bind.write_rows(conn, &mut staging, &rows, &mut reading).await?,
                (_, Some(Large::Text(text))) => staging.write(conn, text.as_str()).await?,
                _ => {
                    let spelled = bind.spell(values[*index], &mut reading)?;
                    staging.write(conn, &spelled.unwrap_or_default()).await?;
                }
            }
            doubts.warn(format_args!("`:{name}`"), &reading);
            let (argument, is_staged) = staging.finish(conn).await?;
            staged.extend(is_staged.then_some(number));
            let is_null = values[*index].is_null();
            arguments.add((!is_null).then_some(argument)).map_err(sqlx::Error::Encode)?;
        }
        match staged[..] {
            [] => Ok((self.sql.clone(), arguments)),
            _ => Ok((compose(statement, &self.binds, &self.at_site, &staged), arguments)),
        }
    }

    /// Names the bind whose value PostgreSQL refused, if that is what happened.
    pub fn explain(&self, error: sqlx::Error, context: &Context) -> SqlError {
        let explained = Rejection::of(&error).and_then(|rejection| {
            let bind = self.binds.iter().find(|bind| bind.is_refused(&rejection, context))?;
            Some(wrong(format!("`:{}`: {}", bind.name, rejection.message())))
        });
        explained.map_or(SqlError::Database(error), SqlError::Failed)
    }
}

/// The statement as it is sent. The `$n` of each bind in `staged` names the setting that has its value.
fn compose(statement: &Statement, binds: &[Bind], at_site: &[usize], staged: &[usize]) -> Arc<str> {
    let mut sql = String::new();
    for (index, (site, &bind)) in statement.sites.iter().zip(at_site).enumerate() {
        let (n, target) = (bind + 1, binds[bind].target.name());
        let value = match staged.contains(&bind) {
            false => format!("${n}"),
            // The planner can count an array's elements this way, and a `call` takes no subquery.
            true if statement.is_call
                || statement.opened_by(index).is_some_and(|it| it == "unnest") =>
            {
                format!("current_setting(${n})")
            }
            // Or it would be parsed again for each row.
            true => format!("(select current_setting(${n})::{target})"),
        };
        sql.push_str(&format!("{}({value}::{target})", site.before));
    }
    (sql + &statement.tail).into()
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
