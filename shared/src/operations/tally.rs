//! Which runs a cancel or a retry changed, and why it left out the others.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{OperationError, Result, effect::Effect};

const RUNS_NAMED: usize = 3;

#[derive(Debug)]
pub struct Tally<T> {
    pub done: Vec<T>,
    pub skipped: Vec<Skip>,
}

/// A run that was left out.
#[derive(Debug)]
pub struct Skip {
    pub run: i64,
    pub reason: SkipReason,
    /// What to say of this run alone.
    pub cause: OperationError,
    /// The run that retries it.
    pub retried_as: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    StoreFailed,
    Locked,
    Unknown,
    Ended,
    NotEnded,
    NotFailed,
    ScopeActive,
    PairGone,
    SameKey,
    Outdated,
    Uncertain,
    AlreadyCancelled,
    AlreadyStopping,
    AlreadyRetried,
}

impl SkipReason {
    /// Whether what was asked for is so already.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::AlreadyCancelled | Self::AlreadyStopping | Self::AlreadyRetried)
    }

    /// Whether asking again may help.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::StoreFailed | Self::Locked)
    }

    fn of_many(self) -> &'static str {
        match self {
            Self::StoreFailed => "are unconfirmed, because a store failed",
            Self::Locked => "are locked by another transaction in PostgreSQL",
            Self::Unknown => "do not exist",
            Self::Ended => "have already ended",
            Self::NotEnded => "have not ended",
            Self::NotFailed => "have succeeded or were superseded",
            Self::ScopeActive => "are of a scope that is already active",
            Self::PairGone => "have an offer that has since been paired, withdrawn or replaced",
            Self::SameKey => "were already retried with the same key",
            Self::Outdated => "are not the latest failure of a scope that still fails",
            Self::Uncertain => "are uncertain",
            Self::AlreadyCancelled => "were already cancelled",
            Self::AlreadyStopping => "were already asked to stop",
            Self::AlreadyRetried => "were already retried",
        }
    }
}

impl Skip {
    pub(super) fn new(run: i64, reason: SkipReason, cause: OperationError) -> Self {
        Self { run, reason, cause, retried_as: None }
    }

    /// `predicate` follows the run's name.
    pub(super) fn because(run: i64, reason: SkipReason, predicate: &str) -> Self {
        Self::new(run, reason, OperationError::Conflict(format!("run {run} {predicate}")))
    }

    pub(super) fn unknown(run: i64) -> Self {
        Self::new(run, SkipReason::Unknown, OperationError::no_run(run))
    }
}

impl<T> Default for Tally<T> {
    fn default() -> Self {
        Self { done: Vec::new(), skipped: Vec::new() }
    }
}

impl<T> Tally<T> {
    pub(super) fn add(&mut self, verdicts: impl IntoIterator<Item = Result<T, Skip>>) {
        for verdict in verdicts {
            match verdict {
                Ok(done) => self.done.push(done),
                Err(skip) => self.skipped.push(skip),
            }
        }
    }

    /// For a request that names one run, whose refusal is then an error.
    pub(super) fn of_one(verdict: Option<Result<T, Skip>>) -> Result<Self> {
        let mut tally = Self::default();
        match verdict {
            Some(Err(skip)) if !skip.reason.is_harmless() => return Err(skip.cause),
            verdict => tally.add(verdict),
        }
        Ok(tally)
    }

    pub fn by_reason(&self) -> BTreeMap<SkipReason, Vec<&Skip>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.skipped.iter().for_each(|skip| groups.entry(skip.reason).or_default().push(skip));
        groups
    }

    /// Adds what was left out to an account of what was done.
    pub(super) fn completing(&self, mut effect: Effect) -> Effect {
        let describe = |(reason, skips): (SkipReason, Vec<&Skip>)| match skips[..] {
            [only] => only.cause.to_string(),
            _ => {
                let mut named =
                    Vec::from_iter(skips.iter().take(RUNS_NAMED).map(|it| it.run.to_string()));
                named.extend((skips.len() > RUNS_NAMED).then(|| "…".to_owned()));
                format!("{} {} (runs {})", skips.len(), reason.of_many(), named.join(", "))
            }
        };
        let reasons = Vec::from_iter(self.by_reason().into_iter().map(describe)).join("; ");
        match &self.skipped[..] {
            [] => {}
            [only] if self.done.is_empty() && only.reason.is_harmless() => {
                effect.clauses.clear();
                effect.did_not(reasons);
            }
            skipped => effect.did_not(format!("left out {}: {reasons}", skipped.len())),
        }
        effect
    }
}
