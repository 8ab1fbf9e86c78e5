//! syncfleet.toml: reading it, checking it, and the model that the rest of the program works from.
//!
//! Settings are expanded when the file is read. Credentials, and variables inside templates, are
//! expanded when they are used, so a process needs only the variables that it uses.

mod error;
mod keys;
mod model;
mod names;
mod params;
mod read;
mod schedule;
mod schema;
mod source;
#[cfg(test)]
mod tests;
mod units;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
    sync::Arc,
};

pub use error::{ConfigError, Excerpt, Problem, UnknownName, suggest};
pub use model::*;
pub use params::ParamsError;
pub use schedule::{Missed, Schedule, Trigger};
pub use schema::json_schema;
use source::Source;
pub use units::parse_duration;
pub use variables::Secret;
pub(crate) use variables::{Piece, typed};

use crate::value::json::Map;

#[derive(Clone)]
pub struct Config {
    /// Short. Covers the file and the settings that variables supplied, but not credentials'.
    pub hash: String,
    pub fleet: Fleet,
    pub params: Map,
    pub providers: BTreeMap<String, Arc<Provider>>,
    pub tasks: BTreeMap<String, Arc<Task>>,
    pub matches: BTreeMap<String, Match>,
    /// For each dotted setting that a variable supplied, that variable's name.
    pub variables: BTreeMap<String, String>,
    /// What is allowed, but probably not meant.
    pub warnings: Vec<Problem>,
    /// Every string whose expansion was put off.
    secrets: Vec<Secret>,
    source: Arc<Source>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::NotFound => {
                    "; pass --config, or write one with `syncfleet init`"
                }
                std::io::ErrorKind::InvalidData => "; save it as UTF-8",
                _ => "",
            };
            let message = format!("cannot read the config: {error}{hint}");
            Problem { message, file: path.display().to_string(), excerpt: None }
        })?;
        Self::parse(&text, path)
    }

    /// `path` is for messages, and for finding the files that the config names.
    pub fn parse(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::parse_with(text, path, environment.collect())
    }

    /// Like [`parse`](Self::parse), with these variables instead of the process's.
    pub fn parse_with(
        text: &str,
        path: &Path,
        environment: BTreeMap<String, String>,
    ) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        read::config(&Arc::new(Source { path: path.into(), text, environment }))
    }

    /// Checks that everything needed for calling providers is at hand.
    pub fn resolve_secrets(&self) -> Result<(), ConfigError> {
        match [self.absent_secrets(), self.malformed_secrets()].concat() {
            problems if problems.is_empty() => Ok(()),
            problems => Err(ConfigError { problems }),
        }
    }

    /// The variables and files that a worker needs and this process lacks, each once.
    pub fn absent_secrets(&self) -> Vec<Problem> {
        let mut seen = BTreeSet::new();
        let errors = self.secrets.iter().filter_map(|secret| secret.reveal().err());
        errors.flat_map(|error| error.problems).filter(|p| seen.insert(p.message.clone())).collect()
    }

    /// The URLs and headers whose variables are set, but to something unusable.
    pub fn malformed_secrets(&self) -> Vec<Problem> {
        self.providers.values().flat_map(|provider| read::malformed_secrets(provider)).collect()
    }

    pub fn task(&self, name: &str) -> Result<&Arc<Task>, UnknownName> {
        self.tasks.get(name).ok_or_else(|| UnknownName::new("task", name, self.tasks.keys()))
    }

    /// A mistake at the line of a dotted setting, such as `sync.teams.sql.0`.
    pub fn problem(&self, setting: &str, message: impl Into<String>) -> Problem {
        self.source.problem(self.source.find(setting), message)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("hash", &self.hash).finish_non_exhaustive()
    }
}
