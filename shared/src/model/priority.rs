//! How urgent a task or a run is.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Which of a provider's due jobs go first. It sorts the most urgent first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, sqlx::Type,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Priority {
    /// Before all others.
    High,
    /// The default.
    Normal,
    /// Only when no other job is due.
    Low,
}

impl Priority {
    /// The name used in the config, the API and SQL.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        }
    }
}

impl FromStr for Priority {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known =
            [Self::High, Self::Normal, Self::Low].into_iter().find(|it| it.as_str() == name);
        known.ok_or("a priority is high, normal or low")
    }
}
