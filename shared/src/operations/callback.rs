//! Callbacks: whoever does an awaiting run's work says how far it has got, or how it ended.

use sha2::{Digest, Sha256};

use super::{OperationError, Result};
use crate::{
    Stores,
    store::postgres::{Tx, awaits, locks::Tries, reports::Reported},
};

/// Every callback token starts with this.
pub const CALLBACK_PREFIX: &str = "sfcb_";

pub enum Callback {
    /// With the run's result, as JSON.
    Complete(String),
    Fail {
        message: String,
        retry: bool,
    },
    Progress(Reported),
}

/// Digests are compared, so the time that it takes tells nothing of the token.
pub async fn is_callback_token_of(stores: &Stores, run: i64, token: &str) -> Result<bool> {
    let known = awaits::tokens(&stores.postgres, run).await?;
    Ok(known.iter().any(|known| Sha256::digest(known) == Sha256::digest(token)))
}

/// With a `token`, it counts only for the attempt that was given that one.
pub async fn call_back(
    stores: &Stores,
    run: i64,
    token: Option<&str>,
    callback: &Callback,
) -> Result<()> {
    let mut tries = Tries::new(&stores.postgres);
    loop {
        let mut tx = tries.begin().await?;
        match apply(&mut tx, run, token, callback).await {
            Ok(touched) => return Ok(stores.commit(tx, &touched).await?),
            Err(error) => {
                tx.rollback().await;
                if !error.is_blocked() {
                    return Err(error);
                } else if !tries.again().await {
                    return Err(OperationError::Locked(format!("run {run}")));
                }
            }
        }
    }
}

async fn apply(
    tx: &mut Tx,
    run: i64,
    token: Option<&str>,
    callback: &Callback,
) -> Result<Vec<i64>> {
    let target = awaits::lock(tx, run).await?.ok_or_else(|| OperationError::no_run(run))?;
    let refuse = |predicate: &str| Err(OperationError::Conflict(format!("run {run} {predicate}")));
    let current = target.callback_token.as_deref();
    if let Some(outcome) = &target.outcome {
        return refuse(&format!("has already ended: {outcome}"));
    }
    match callback {
        _ if target.is_stopping => refuse("is being cancelled"),
        _ if target.is_decided => refuse("has been decided, and is ending"),
        _ if token.is_some() && token != current => {
            refuse("has given up the attempt that had this token")
        }
        Callback::Progress(reported) if current.is_some() || target.is_running => {
            Ok(awaits::report(tx, run, reported).await.map(|()| Vec::new())?)
        }
        Callback::Complete(result) if current.is_some() => {
            Ok(awaits::complete(tx, run, result).await?)
        }
        Callback::Fail { message, retry } if current.is_some() => {
            Ok(awaits::fail(tx, run, &message.replace('\0', "\u{fffd}"), *retry).await?)
        }
        _ => refuse("awaits nothing: it has not made its call, or its task has no `await`"),
    }
}
