//! Asks PostgreSQL which type each bind's site wants.
//!
//! Most statements need one question. Where the server cannot tell (`:a is null`, `:a + :b`,
//! `unnest(:ids)`), binds are *pinned*, one at a time, to a type that suits their value.

use sqlx::{
    AssertSqlSafe, Column, Either, Executor, PgConnection, SqlSafeStr, Statement as _,
    postgres::{PgDatabaseError, PgErrorPosition, PgTypeInfo, types::Oid},
};

use super::{
    SqlError,
    parse::Statement,
    shape::{JSONB, Shape, TEXT, TEXT_ARRAY},
    wrong,
};

/// The built-in names that are jsonb unless their site wants something else.
const JSONB_NAMES: [&str; 4] = ["rows", "result", "usage", "error"];

// PostgreSQL does not say where such a function failed, so their arguments are pinned up front.
const FUNCTIONS_OF_ANYTHING: [&str; 2] = ["to_json", "to_jsonb"];
const FUNCTIONS_OF_ARRAYS: [&str; 3] = ["array_length", "array_to_string", "cardinality"];

/// A statement with numbered parameters, to be described but never run.
#[derive(Debug)]
pub(super) struct Probe {
    sql: String,
    pub parameters: Vec<Parameter>,
    /// The parameter at each of the statement's sites.
    pub at_site: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Parameter {
    /// Its index among the statement's names.
    pub name: usize,
    pub shape: Shape,
    prefers_jsonb: bool,
    /// Where it first appears, in characters from 1, as PostgreSQL counts.
    position: usize,
    pin: Option<Oid>,
}

/// What PostgreSQL made of a probe.
#[derive(Debug)]
pub(super) struct Description {
    pub types: Vec<Oid>,
    pub columns: Vec<String>,
}

/// Why PostgreSQL could not analyse a probe.
#[derive(Clone, PartialEq)]
struct Fault {
    code: String,
    message: String,
    position: Option<usize>,
}

type Answer = Result<Description, Fault>;

/// Finds a probe that PostgreSQL accepts. `shapes` has one entry for each name.
pub(super) async fn infer(
    conn: &mut PgConnection,
    statement: &Statement,
    shapes: &[Shape],
) -> Result<(Probe, Description), SqlError> {
    conn.execute("savepoint syncfleet_probe").await?;
    let mut probe = Probe::new(statement, shapes, Numbering::BySite);
    let mut answer = probe.solve(conn).await?;
    if answer.as_ref().is_err_and(Fault::wants_equal_expressions) {
        probe = Probe::new(statement, shapes, Numbering::ByName);
        answer = probe.solve(conn).await?;
    }
    conn.execute("release syncfleet_probe").await?;
    match answer {
        Ok(description) => Ok((probe, description)),
        Err(fault) => Err(wrong(fault.explain(&probe, statement)).into()),
    }
}

#[derive(PartialEq)]
enum Numbering {
    /// Lets one name have a different type in each site.
    BySite,
    /// Lets `group by f(:a)` match `select f(:a)`.
    ByName,
}

impl Probe {
    fn new(statement: &Statement, shapes: &[Shape], numbering: Numbering) -> Self {
        let mut probe = Self { sql: String::new(), parameters: Vec::new(), at_site: Vec::new() };
        for (index, site) in statement.sites.iter().enumerate() {
            probe.sql.push_str(&site.before);
            let earlier = probe.parameters.iter().position(|known| known.name == site.name);
            let number = earlier.filter(|_| numbering == Numbering::ByName).unwrap_or_else(|| {
                let mut parameter = Parameter {
                    name: site.name,
                    shape: shapes[site.name],
                    prefers_jsonb: JSONB_NAMES.contains(&statement.names[site.name].as_str()),
                    position: probe.sql.chars().count() + 1,
                    pin: None,
                };
                parameter.pin = parameter.evident_type(statement, index);
                probe.parameters.push(parameter);
                probe.parameters.len() - 1
            });
            probe.sql.push_str(&format!(" ${} ", number + 1));
            probe.at_site.push(number);
        }
        probe.sql.push_str(&statement.tail);
        // For whoever finds a refused probe in the server's log.
        probe.sql.push_str(" -- syncfleet is only asking for the types of the binds");
        probe
    }

    pub async fn describe(&self, conn: &mut PgConnection) -> sqlx::Result<Description> {
        const UNSPECIFIED: Oid = Oid(0);
        let pins = self.parameters.iter().map(|parameter| parameter.pin.unwrap_or(UNSPECIFIED));
        let pins: Vec<_> = pins.map(PgTypeInfo::with_oid).collect();
        let sql = AssertSqlSafe(self.sql.as_str()).into_sql_str();
        let prepared = conn.prepare_with(sql, &pins).await?;
        // sqlx remembers a statement by its text alone, and the next probe may have other pins.
        sqlx::Connection::clear_cached_statements(conn).await?;
        let types = prepared.parameters().and_then(Either::left).unwrap_or_default();
        Ok(Description {
            types: types.iter().map(|info| info.oid().unwrap_or(TEXT)).collect(),
            columns: prepared.columns().iter().map(|column| column.name().to_owned()).collect(),
        })
    }

    /// Like `describe`, but the transaction survives a refusal.
    async fn ask(&self, conn: &mut PgConnection) -> sqlx::Result<Answer> {
        let error = match self.describe(conn).await {
            Ok(description) => return Ok(Ok(description)),
            Err(error) => error,
        };
        let fault = Fault::of(&error).ok_or(error)?;
        conn.execute("rollback to syncfleet_probe").await?;
        Ok(Err(fault))
    }

    async fn solve(&mut self, conn: &mut PgConnection) -> sqlx::Result<Answer> {
        let mut answer = self.ask(conn).await?;
        let mut first_mismatch = None;
        loop {
            let fault = match answer {
                Ok(description) => return Ok(Ok(self.prefer_jsonb(conn, description).await?)),
                Err(fault) if fault.is_ambiguity() || fault.is_mismatch() => fault,
                Err(fault) => return Ok(Err(fault)),
            };
            if fault.is_mismatch() {
                // Later ones may be of our own making.
                first_mismatch.get_or_insert_with(|| fault.clone());
            }
            match self.pin_one(conn, &fault).await? {
                Some(next) => answer = next,
                None => return Ok(Err(first_mismatch.unwrap_or(fault))),
            }
        }
    }

    /// Pins the parameter that gets PostgreSQL past `fault`, if there is one.
    async fn pin_one(
        &mut self,
        conn: &mut PgConnection,
        fault: &Fault,
    ) -> sqlx::Result<Option<Answer>> {
        let mut second_best = None;
        for index in self.suspects(fault) {
            for candidate in self.parameters[index].candidates() {
                self.parameters[index].pin = Some(candidate);
                match self.ask(conn).await? {
                    // It played no part, unless text is what it had fallen back on.
                    Err(next) if next == *fault && candidate != TEXT => break,
                    Err(next) if next == *fault || next.is_bad_literal() => {}
                    // Either the next obstacle, or a sign that this type is wrong.
                    Err(next) if next.is_mismatch() => {
                        if next.position >= fault.position {
                            second_best.get_or_insert((index, candidate, next));
                        }
                    }
                    answer => return Ok(Some(answer)),
                }
            }
            self.parameters[index].pin = None;
        }
        Ok(second_best.map(|(index, candidate, next)| {
            self.parameters[index].pin = Some(candidate);
            Err(next)
        }))
    }

    /// The parameters that may be behind `fault`, the likeliest first.
    fn suspects(&self, fault: &Fault) -> Vec<usize> {
        let mut suspects: Vec<_> = (0..self.parameters.len())
            .filter(|&index| self.parameters[index].pin.is_none())
            .filter(|&index| fault.parameter().is_none_or(|named| named == index))
            .collect();
        // In `:a + :b` one side's type decides the other's, so a decimal must go first.
        suspects.sort_by_key(|&index| {
            let Parameter { shape, position, .. } = self.parameters[index];
            (shape != Shape::Decimal, position.abs_diff(fault.position.unwrap_or(0)))
        });
        suspects
    }

    /// `text` is also what PostgreSQL falls back on, as in `:result || '{"seen": true}'`.
    async fn prefer_jsonb(
        &mut self,
        conn: &mut PgConnection,
        mut description: Description,
    ) -> sqlx::Result<Description> {
        for index in 0..self.parameters.len() {
            let Parameter { prefers_jsonb, shape, pin, .. } = self.parameters[index];
            let is_text = description.types.get(index) == Some(&TEXT);
            if prefers_jsonb && is_text && pin.is_none() && shape != Shape::Text {
                self.parameters[index].pin = Some(JSONB);
                match self.ask(conn).await? {
                    Ok(better) => description = better,
                    Err(_) => self.parameters[index].pin = None,
                }
            }
        }
        Ok(description)
    }
}

impl Parameter {
    /// Whether a value of another shape might have led to another type.
    pub fn depends_on_shape(&self) -> bool {
        self.pin.is_some() || self.prefers_jsonb
    }

    fn candidates(&self) -> Vec<Oid> {
        let jsonb: &[Oid] = if self.prefers_jsonb { &[JSONB] } else { &[] };
        [jsonb, self.shape.types()].concat()
    }

    /// The type that the SQL around a site gives away.
    fn evident_type(&self, statement: &Statement, site: usize) -> Option<Oid> {
        let after = statement.after(site).trim_start();
        if after.starts_with("->") || after.starts_with("#>") {
            return Some(JSONB);
        }
        let function = statement.opened_by(site).filter(|_| after.starts_with([')', ',']))?;
        if FUNCTIONS_OF_ANYTHING.contains(&function.as_str()) {
            self.candidates().first().copied()
        } else if FUNCTIONS_OF_ARRAYS.contains(&function.as_str()) {
            Some(TEXT_ARRAY)
        } else {
            None
        }
    }
}

impl Fault {
    /// Other errors, such as a lock timeout, say nothing about the statement.
    fn of(error: &sqlx::Error) -> Option<Self> {
        let error = error.as_database_error()?.try_downcast_ref::<PgDatabaseError>()?;
        let position = match error.position() {
            Some(PgErrorPosition::Original(position)) => Some(position),
            _ => None,
        };
        let (code, message) = (error.code().to_owned(), error.message().to_owned());
        (code.starts_with("42") || code.starts_with("22")).then_some(Self {
            code,
            message,
            position,
        })
    }

    /// A type is unknown, or several functions or operators would do.
    fn is_ambiguity(&self) -> bool {
        matches!(self.code.as_str(), "42P18" | "42P08" | "42725")
            || self.code == "42804" && self.position.is_none()
    }

    /// Two types do not go together, perhaps because a bind fell back on `text`.
    fn is_mismatch(&self) -> bool {
        matches!(self.code.as_str(), "42804" | "42809" | "42846" | "42883") && !self.is_ambiguity()
    }

    fn is_bad_literal(&self) -> bool {
        self.code.starts_with("22")
    }

    /// The complaints of `group by` and of `distinct … order by`.
    fn wants_equal_expressions(&self) -> bool {
        matches!(self.code.as_str(), "42803" | "42P10")
    }

    /// The index of the `$n` that the message mentions.
    fn parameter(&self) -> Option<usize> {
        let (_, after) = self.message.split_once('$')?;
        after.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?.checked_sub(1)
    }

    fn explain(&self, probe: &Probe, statement: &Statement) -> String {
        match self.parameter().and_then(|index| probe.parameters.get(index)) {
            Some(parameter) if self.code == "42601" => format!(
                "syntax error at `:{}`: a bind can stand only where a value can",
                statement.names[parameter.name]
            ),
            _ if self.is_ambiguity() && !probe.parameters.is_empty() => {
                format!("{}; give the bind a type, as in `:name::bigint`", self.message)
            }
            _ => self.message.clone(),
        }
    }
}
