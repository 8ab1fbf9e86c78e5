//! The user's SQL: one statement, with `:name` binds.

mod parse;

use parse::Statement;

/// One statement from the config.
#[derive(Clone, Debug)]
pub struct Sql {
    source: String,
    statement: Statement,
}

impl Sql {
    /// Finds the binds. Whether the SQL is valid is for PostgreSQL to say.
    pub fn parse(source: &str) -> Result<Self, String> {
        Ok(Self { source: source.to_owned(), statement: Statement::parse(source)? })
    }

    /// The statement as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The names that it binds, each once, in order of appearance.
    pub fn names(&self) -> &[String] {
        &self.statement.names
    }

    /// Whether it binds `name`.
    pub fn uses(&self, name: &str) -> bool {
        self.names().iter().any(|known| known == name)
    }
}
