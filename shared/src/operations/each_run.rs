//! Changing many runs, of which some may be locked.

use super::{OperationError, Result};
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

/// Changes the runs a batch at a time. Those that are locked come last, each by itself.
pub async fn many<C: Change>(stores: &Stores, change: &C, runs: &[i64]) -> Result<Vec<C::Done>> {
    let (mut done, mut later) = (Vec::new(), Vec::new());
    for batch in runs.chunks(100) {
        let blocked = locks::blocked(&stores.postgres, batch).await?;
        let (locked, free): (Vec<i64>, Vec<i64>) =
            batch.iter().partition(|run| blocked.contains_key(run));
        match commit(stores, locks::begin_brief(&stores.postgres).await?, change, &free).await {
            Ok(changed) => done.extend(changed),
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
                Ok(changed) => done.extend(changed),
                Err(error) if error.is_blocked() => later.push(run),
                Err(error) => return Err(error),
            }
        }
        let Some(first) = later.first() else { return Ok(done) };
        if !tries.again().await {
            let (left, done) = (later.len(), done.len());
            let what = format!("{done} runs are done and {left} are left, since run {first}");
            return Err(OperationError::Locked(what));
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
