//! What can go wrong with PostgreSQL, and which of it passes.

pub type Result<T, E = PostgresError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum PostgresError {
    #[error("DATABASE_URL is not a PostgreSQL URL such as postgres://user:password@host/database")]
    Url,
    #[error("PostgreSQL did not answer in time")]
    Timeout,
    #[error("the database has no syncfleet schema, or an older one: run `syncfleet migrate`")]
    NotMigrated,
    #[error("cannot connect to PostgreSQL: {}", describe(.0))]
    Connect(#[source] sqlx::Error),
    #[error("PostgreSQL: {}", describe(.0))]
    Query(#[from] sqlx::Error),
}

fn describe(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

impl PostgresError {
    /// The SQLSTATE, if the server gave one.
    pub fn code(&self) -> Option<String> {
        let Self::Query(sqlx::Error::Database(error)) = self else { return None };
        error.code().map(Into::into)
    }

    /// Whether the server is unreachable or takes no writes, whatever the statement.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Timeout | Self::Connect(_) => true,
            Self::Query(sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::Protocol(_)) => {
                true
            }
            // Connection, resources, shutdown, system; read-only; idle in a transaction.
            _ => self.code().is_some_and(|code| {
                ["08", "53", "57P", "58", "25006", "25P03"]
                    .iter()
                    .any(|class| code.starts_with(class))
            }),
        }
    }

    /// Whether the server turned down the login or knows no such database. A process that starts
    /// gives up on that, and one that has been working takes it for an outage.
    pub fn is_refusal(&self) -> bool {
        let Self::Connect(sqlx::Error::Database(error)) = self else { return false };
        error.code().is_some_and(|code| code.starts_with("28") || code == "3D000")
    }

    /// Whether the transaction lost to another, and may simply be repeated.
    pub fn is_conflict(&self) -> bool {
        matches!(self.code().as_deref(), Some("40001" | "40P01"))
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.code().as_deref() == Some("55P03")
    }

    /// Whether a statement or lock timeout ended it.
    pub fn is_impatience(&self) -> bool {
        matches!(self.code().as_deref(), Some("57014" | "55P03"))
    }
}
