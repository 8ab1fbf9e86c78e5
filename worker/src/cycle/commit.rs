//! Step four of the job cycle, for the reports that come with no write of the user's: they share
//! transactions.

use std::collections::HashSet;

use syncfleet_shared::{
    observe::metrics,
    store::postgres::{
        Postgres,
        commit::{self, Committed},
    },
};
use tokio::time::sleep;

use crate::{
    batcher::{Inbox, RETRY, Waiter},
    job::Pending,
};

type Batch = Vec<Waiter<Pending, Result<Committed, String>>>;

pub async fn commit(postgres: Postgres, mut inbox: Inbox<Pending, Result<Committed, String>>) {
    while let Some(mut pending) = inbox.next_by(|pending| pending.leave).await {
        // A job may come only once, and an old holder's report may lie beside its successor's.
        while !pending.is_empty() {
            let mut jobs = HashSet::with_capacity(pending.len());
            let (batch, later) =
                pending.into_iter().partition(|(it, _)| jobs.insert(it.commit.job));
            pending = later;
            // One report that PostgreSQL objects to must not fail the others.
            for waiter in send(&postgres, batch).await {
                send(&postgres, vec![waiter]).await;
            }
        }
    }
}

/// Waits out an outage. Returns the reports of a batch that failed, to be tried one by one.
async fn send(postgres: &Postgres, mut batch: Batch) -> Batch {
    loop {
        batch.retain(|(_, answer)| !answer.is_closed());
        let commits = Vec::from_iter(batch.iter().map(|(pending, _)| &pending.commit));
        if commits.is_empty() {
            return batch;
        }
        match commit::batch(postgres, &commits).await {
            Ok(answers) => {
                for ((_, waiter), committed) in batch.drain(..).zip(answers) {
                    metrics::count_verdict(committed.verdict);
                    let _ = waiter.send(Ok(committed));
                }
            }
            Err(error) if error.is_outage() || error.is_conflict() || error.is_impatience() => {
                sleep(RETRY).await
            }
            Err(_) if batch.len() > 1 => return batch,
            Err(error) => {
                batch.drain(..).for_each(|(_, waiter)| _ = waiter.send(Err(error.to_string())))
            }
        }
    }
}
