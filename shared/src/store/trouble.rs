//! Whose fault an error of a store is, and the names under which trouble is reported.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// The store cannot be reached.
    Outage,
    /// It answers, but refuses our work until an operator mends something.
    Setup,
    /// Only this statement has failed, and the store is well.
    Statement,
}

/// More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    PostgresUnavailable,
    PostgresReadOnly,
    PostgresConnections,
    PostgresRefuses,
    RedisUnavailable,
    RedisRefuses,
    WrongType,
    Misfit,
    Lock,
    NotRelayed,
    ReplyMemory,
}

impl Trouble {
    pub const ALL: [Self; 11] = [
        Self::PostgresUnavailable,
        Self::PostgresReadOnly,
        Self::PostgresConnections,
        Self::PostgresRefuses,
        Self::RedisUnavailable,
        Self::RedisRefuses,
        Self::WrongType,
        Self::Misfit,
        Self::Lock,
        Self::NotRelayed,
        Self::ReplyMemory,
    ];

    pub fn because(self, message: impl ToString) -> Fault {
        Fault { cause: self, message: message.to_string() }
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[error("{message}")]
pub struct Fault {
    pub cause: Trouble,
    pub message: String,
}

/// What a process cannot get past. It leaves this in whichever store still takes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Complaint {
    pub process: String,
    pub faults: Vec<Fault>,
    /// The jobs that it has given up, with their owners, for another process to hand back.
    pub stranded: Vec<(i64, String)>,
}
