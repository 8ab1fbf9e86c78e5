//! Changing many runs, of which some may be locked.

use std::collections::HashSet;

use super::{OperationError, Result, Skip, SkipReason, Tally};
use crate::{
    Stores,
    store::postgres::{
        Tx,
        locks::{self, Tries},
    },
};

/// What is done to runs within one transaction.
pub trait Change: Sync {
    type Done: Send;

    /// Returns what it did, and the jobs whose entry in Redis that changed.
    fn apply(
        &self,
        tx: &mut Tx,
        runs: &[i64],
    ) -> impl Future<Output = Result<(Vec<Self::Done>, Vec<i64>)>> + Send;
}

/// Changes each of the runs once. If a store fails on the way, the tally says how far that got.
pub async fn many<T, C>(stores: &Stores, change: &C, runs: &[i64]) -> Result<Tally<T>>
where
    C: Change<Done = Result<T, Skip>>,
{
    let (mut tally, mut left) = (Tally::default(), HashSet::new());
    let runs = Vec::from_iter(runs.iter().copied().filter(|run| left.insert(*run)));
    let ended = in_batches(stores, change, &runs, |runs, verdicts| {
        runs.iter().for_each(|run| _ = left.remove(run));
        tally.add(verdicts);
    });
    let failure = match ended.await {
        Err(error) if left.len() == runs.len() => return Err(error),
        ended => ended.err(),
    };
    let skip = |run| match &failure {
        Some(error) => {
            Skip::because(run, SkipReason::StoreFailed, &format!("is unconfirmed: {error}"))
        }
        None => Skip::new(run, SkipReason::Locked, OperationError::Locked(format!("run {run}"))),
    };
    tally.skipped.extend(runs.into_iter().filter(|run| left.contains(run)).map(skip));
    Ok(tally)
}

/// Runs that are locked come last, each by itself, and are given up after a while.
async fn in_batches<C: Change>(
    stores: &Stores,
    change: &C,
    runs: &[i64],
    mut committed: impl FnMut(&[i64], Vec<C::Done>),
) -> Result<()> {
    let mut later = Vec::new();
    for batch in runs.chunks(100) {
        let blocked = locks::blocked(&stores.postgres, batch).await?;
        let (locked, free): (Vec<i64>, Vec<i64>) =
            batch.iter().partition(|run| blocked.contains_key(run));
        match commit(stores, locks::begin_brief(&stores.postgres).await?, change, &free).await {
            Ok(changed) => committed(&free, changed),
            Err(error) if error.is_blocked() => drop(later.splice(..0, free)),
            Err(error) => return Err(error),
        }
        later.extend(locked);
    }
    // One that stays locked must not keep the others from their first try.
    let mut tries = Tries::new(&stores.postgres);
    loop {
        for run in std::mem::take(&mut later) {
            match commit(stores, tries.begin_many().await?, change, &[run]).await {
                Ok(changed) => committed(&[run], changed),
                Err(error) if error.is_blocked() => later.push(run),
                Err(error) => return Err(error),
            }
        }
        if later.is_empty() || !tries.again().await {
            return Ok(());
        }
    }
}

pub async fn one<C: Change>(stores: &Stores, change: &C, run: i64) -> Result<Option<C::Done>> {
    Ok(patiently(stores, change, &[run], &format!("run {run}")).await?.pop())
}

/// For a change that is to a scope, and names no run.
pub async fn alone<C: Change>(stores: &Stores, change: &C, scope: &str) -> Result<C::Done> {
    let done = patiently(stores, change, &[], scope).await?.pop();
    done.ok_or_else(|| OperationError::NotFound(scope.to_owned()))
}

async fn patiently<C: Change>(
    stores: &Stores,
    change: &C,
    runs: &[i64],
    what: &str,
) -> Result<Vec<C::Done>> {
    let mut tries = Tries::new(&stores.postgres);
    loop {
        match commit(stores, tries.begin().await?, change, runs).await {
            Err(error) if error.is_blocked() => {}
            done => return done,
        }
        if !tries.again().await {
            return Err(OperationError::Locked(what.to_owned()));
        }
    }
}

async fn commit<C: Change>(
    stores: &Stores,
    mut tx: Tx,
    change: &C,
    runs: &[i64],
) -> Result<Vec<C::Done>> {
    match change.apply(&mut tx, runs).await {
        Ok((done, touched)) => Ok(stores.commit(tx, &touched).await.map(|()| done)?),
        Err(OperationError::Store(error)) if error.is_outage() => Err(error.into()),
        Err(error) => {
            tx.rollback().await;
            Err(error)
        }
    }
}
