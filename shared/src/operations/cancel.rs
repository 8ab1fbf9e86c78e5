//! Cancelling runs.

use std::collections::BTreeMap;

use super::{
    OperationError, Result, Skip, SkipReason, Tally,
    each_run::{self, Change},
    effect::{Effect, count},
    removed,
};
use crate::{
    StoreError, Stores,
    store::postgres::{Tx, audit, cancel, reports::RunFilter},
};

#[derive(Clone, Copy, Debug)]
pub struct Cancelled {
    pub run: i64,
    /// False while a job of it is under way.
    pub has_ended: bool,
}

impl Tally<Cancelled> {
    pub fn effect(&self) -> Effect {
        let (ended, stopping): (Vec<Cancelled>, Vec<Cancelled>) =
            self.done.iter().partition(|it| it.has_ended);
        let name = |runs: &[Cancelled]| match runs {
            [only] => format!("run {}", only.run),
            _ => count(runs.len(), "run"),
        };
        let mut effect = Effect { changed: !self.done.is_empty(), ..Effect::default() };
        if !ended.is_empty() || stopping.is_empty() {
            effect.clauses.push(format!("cancelled {}", name(&ended)));
        }
        if !stopping.is_empty() {
            let caveat = "an action that is under way may still succeed";
            effect.did_not(format!("asked {} to stop: {caveat}", name(&stopping)));
        }
        self.completing(effect)
    }
}

/// Cancels a run. One that is already cancelled, or being cancelled, is no error.
pub async fn cancel(stores: &Stores, run: i64, actor: &str) -> Result<Tally<Cancelled>> {
    Tally::of_one(each_run::one(stores, &Cancel { actor }, run).await?)
}

pub async fn cancel_runs(stores: &Stores, runs: &[i64], actor: &str) -> Result<Tally<Cancelled>> {
    // Newest first, so that a follower does not take the turn of the run cancelled before it.
    let mut runs = runs.to_vec();
    runs.sort_unstable_by(|a, b| b.cmp(a));
    let mut tally = each_run::many(stores, &Cancel { actor }, &runs).await?;
    tally.done.sort_unstable_by_key(|it| it.run);
    Ok(tally)
}

/// Cancels the runs that a task has open now, known to this config or not.
pub async fn cancel_task(
    stores: &Stores,
    task: &str,
    only: &RunFilter,
    actor: &str,
) -> Result<Tally<Cancelled>> {
    let open = cancel::open_runs(&stores.postgres, task, only).await?;
    let cancelled = cancel_runs(stores, &open, actor).await?;
    if let Err(unknown) = stores.config.task(task)
        && !only.narrows_a_task()
        && !removed::clear_away(stores, task).await?
        && open.is_empty()
    {
        return Err(OperationError::NotFound(unknown.to_string()));
    }
    Ok(cancelled)
}

struct Cancel<'a> {
    actor: &'a str,
}

impl Change for Cancel<'_> {
    type Done = Result<Cancelled, Skip>;

    async fn apply(&self, tx: &mut Tx, runs: &[i64]) -> Result<(Vec<Self::Done>, Vec<i64>)> {
        let (changed, touched): (Vec<_>, Vec<_>) =
            cancel::runs(tx, runs).await?.into_iter().unzip();
        let targets = cancel::targets(tx, runs).await?;
        let mut by_task = BTreeMap::<_, Vec<_>>::new();
        for target in targets.iter().filter(|target| changed.contains(&target.id)) {
            by_task.entry(&target.task).or_default().push(target.id);
        }
        for (task, runs) in by_task {
            audit::record(tx, self.actor, "cancel", task, &runs).await?;
        }
        let verdict = |&run: &i64| {
            let target =
                targets.iter().find(|it| it.id == run).ok_or_else(|| Skip::unknown(run))?;
            let skip = |reason, predicate: &str| Err(Skip::because(run, reason, predicate));
            match target.outcome.as_deref() {
                outcome if changed.contains(&run) => {
                    Ok(Cancelled { run, has_ended: outcome.is_some() })
                }
                None if !target.is_stopping => {
                    skip(SkipReason::Ended, "has been decided, and is ending")
                }
                None => skip(SkipReason::AlreadyStopping, "was already asked to stop"),
                Some("cancelled") => skip(SkipReason::AlreadyCancelled, "was already cancelled"),
                Some(other) => skip(SkipReason::Ended, &format!("has already ended: {other}")),
            }
        };
        Ok((runs.iter().map(verdict).collect(), touched.concat()))
    }
}

/// Ends one batch of the waiting jobs of stopped runs, and returns how many.
pub async fn sweep(stores: &Stores) -> Result<usize, StoreError> {
    let swept = cancel::sweep(&stores.postgres).await?;
    stores.announce_jobs(&swept).await;
    Ok(swept.len())
}
