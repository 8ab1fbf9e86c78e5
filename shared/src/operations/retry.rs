//! Starting a new run from one that failed.

use super::{
    OperationError, Result, Skip, SkipReason, Tally,
    each_run::{self, Change},
    effect::{Effect, count},
    route,
};
use crate::{
    Stores,
    store::postgres::{Tx, audit, reports::RunFilter, retry},
};

/// Which `Idempotency-Key` an action's new run sends. A sync's always has its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallKey {
    Inherited,
    /// For a provider that would replay its refusal. It cannot recognise a repeat either.
    New,
}

impl CallKey {
    pub fn new_if(wanted: bool) -> Self {
        if wanted { Self::New } else { Self::Inherited }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Retried {
    pub run: i64,
    pub new: i64,
}

impl Tally<Retried> {
    /// The retries that were started now, and then those that had been started before.
    pub fn retries(&self) -> impl Iterator<Item = Retried> {
        let earlier = |skip: &Skip| Some(Retried { run: skip.run, new: skip.retried_as? });
        self.done.iter().copied().chain(self.skipped.iter().filter_map(earlier))
    }

    pub fn effect(&self) -> Effect {
        let clauses = vec![format!("retried {}", count(self.done.len(), "run"))];
        self.completing(Effect { changed: !self.done.is_empty(), falls_short: false, clauses })
    }
}

/// Also returns the new run. Asking twice gives the same one, so an action is never done twice.
pub async fn retry(
    stores: &Stores,
    run: i64,
    key: CallKey,
    actor: &str,
) -> Result<(i64, Tally<Retried>)> {
    let tally = Tally::of_one(each_run::one(stores, &Retry { key, actor }, run).await?)?;
    let new = tally.retries().next().ok_or_else(|| OperationError::no_run(run))?.new;
    route_ordered(stores).await;
    Ok((new, tally))
}

/// The retry of an ordered run has yet to join its line. What fails here, the relay does.
async fn route_ordered(stores: &Stores) {
    let ordered = stores.config.tasks.values().filter(|task| task.ordered);
    let _ = route(stores, &Vec::from_iter(ordered.map(|task| (&**task, 0)))).await;
}

/// Runs that are about to be retried.
pub struct Retries {
    runs: Vec<i64>,
    skipped: Vec<Skip>,
}

impl Retries {
    pub fn of_runs(runs: Vec<i64>) -> Self {
        Self { runs, skipped: Vec::new() }
    }

    /// These tasks' failed runs that have not been retried; of a sync, the latest of each scope that
    /// is still `failed`.
    pub async fn of_tasks(stores: &Stores, tasks: &[String], only: &RunFilter) -> Result<Self> {
        let mut failed = Vec::new();
        for task in tasks {
            stores
                .config
                .task(task)
                .map_err(|error| OperationError::NotFound(error.to_string()))?;
            failed.extend(retry::failed_runs(&stores.postgres, task, only).await?);
        }
        let mut retries = Self::of_runs(Vec::new());
        for (run, is_latest) in failed {
            if is_latest {
                retries.runs.push(run);
            } else {
                let why = "is not the latest failure of a scope that still fails";
                retries.skipped.push(Skip::because(run, SkipReason::Outdated, why));
            }
        }
        Ok(retries)
    }

    pub fn runs(&self) -> &[i64] {
        &self.runs
    }

    /// Those whose retry would repeat a call that may have taken effect, in order.
    pub async fn uncertain(&self, stores: &Stores) -> Result<Vec<i64>> {
        Ok(retry::in_doubt(&stores.postgres, &self.runs).await?)
    }

    /// Leaves out what [`Self::uncertain`] gave.
    pub fn spare(&mut self, uncertain: &[i64]) {
        self.runs.retain(|run| uncertain.binary_search(run).is_err());
        let skip = |&run: &i64| Skip::because(run, SkipReason::Uncertain, "is uncertain");
        self.skipped.extend(uncertain.iter().map(skip));
    }

    pub async fn start(self, stores: &Stores, key: CallKey, actor: &str) -> Result<Tally<Retried>> {
        let mut tally = each_run::many(stores, &Retry { key, actor }, &self.runs).await?;
        tally.skipped.extend(self.skipped);
        route_ordered(stores).await;
        Ok(tally)
    }
}

struct Retry<'a> {
    key: CallKey,
    actor: &'a str,
}

impl Change for Retry<'_> {
    type Done = Result<Retried, Skip>;

    async fn apply(&self, tx: &mut Tx, runs: &[i64]) -> Result<(Vec<Self::Done>, Vec<i64>)> {
        let mut verdicts = Vec::new();
        for &run in runs {
            verdicts.push(retry_in(tx, run, self.key, self.actor).await?);
        }
        let created = verdicts.iter().flatten().map(|it| it.new).collect();
        Ok((verdicts, created))
    }
}

async fn retry_in(
    tx: &mut Tx,
    run: i64,
    key: CallKey,
    actor: &str,
) -> Result<Result<Retried, Skip>> {
    let retry::Retried { verdict, other, detail } = retry::run(tx, run).await?;
    Ok(Err(match (verdict.as_str(), other) {
        ("created", Some(new)) => {
            if key == CallKey::New {
                retry::renew_key(tx, new).await?;
            }
            audit::record(tx, actor, "retry", &detail, &[new]).await?;
            return Ok(Ok(Retried { run, new }));
        }
        ("seen", Some(new)) if key == CallKey::New && retry::share_a_key(tx, run, new).await? => {
            let why =
                format!("was already retried with the same key, as run {new}: retry that one");
            Skip::because(run, SkipReason::SameKey, &why)
        }
        ("seen", Some(new)) => {
            let why = format!("was already retried, as run {new}");
            Skip { retried_as: Some(new), ..Skip::because(run, SkipReason::AlreadyRetried, &why) }
        }
        ("active", Some(active)) => {
            let cause = OperationError::Active { scope: detail, run: active };
            Skip::new(run, SkipReason::ScopeActive, cause)
        }
        ("refused", _) => {
            let reason = match detail.as_str() {
                "it has not ended" => SkipReason::NotEnded,
                ended if ended.starts_with("it ended as") => SkipReason::NotFailed,
                _ => SkipReason::PairGone,
            };
            Skip::because(run, reason, &format!("cannot be retried: {detail}"))
        }
        _ => Skip::unknown(run),
    }))
}

/// Those of these runs of actions for which `key` is a doubtful choice: a new one after a call that
/// may have taken effect, or the old one after the provider's plain refusal.
pub async fn doubtful_retries(stores: &Stores, runs: &[i64], key: CallKey) -> Result<Vec<i64>> {
    Ok(retry::uncertain_or_refused(&stores.postgres, runs, key == CallKey::New).await?)
}
