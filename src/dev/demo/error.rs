//! Why the demo failed.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Recordings(String),
    #[error(transparent)]
    Private(#[from] crate::dev::private::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cannot read the results from PostgreSQL: {0}")]
    Database(#[from] sqlx::Error),
    #[error("`syncfleet {0}` failed")]
    Command(String),
    #[error("the data is INCOMPLETE: {0}")]
    Incomplete(String),
}
