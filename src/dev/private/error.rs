//! Why a private server did not start.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{what} is not installed: run `sudo apt-get install {apt}` (Debian, Ubuntu) or \
         `brew install {brew}` (macOS)"
    )]
    NotInstalled { what: &'static str, apt: &'static str, brew: &'static str },
    #[error("cannot {step}: {source}")]
    Io { step: String, source: io::Error },
    #[error("{program} did not start; it said:\n{log}")]
    DidNotStart { program: String, log: String },
}

impl Error {
    pub(crate) fn io(step: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { step: step.into(), source }
    }
}
