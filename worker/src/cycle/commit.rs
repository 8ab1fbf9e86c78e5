//! Step four of the job cycle, for the reports that come with no write of the user's: they share
//! transactions. Those whose scope or job is locked are set aside, so that the rest go on.

use std::{
    collections::{HashMap, HashSet},
    mem,
};

use syncfleet_shared::{
    observe::metrics,
    store::postgres::{
        Postgres,
        commit::{self, Committed},
        locks,
    },
};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    batcher::{Inbox, RETRY, Waiter},
    job::Pending,
};

type Answer = Result<Committed, String>;
type Batch = Vec<Waiter<Pending, Answer>>;

pub async fn commit(postgres: Postgres, mut inbox: Inbox<Pending, Answer>) {
    // Unbounded, since each job has at most one report under way.
    let (aside, blocked) = mpsc::unbounded_channel();
    let shared = async {
        while let Some(batch) = inbox.next_by(|pending| pending.leave).await {
            let batch = send(&postgres, batch, None).await;
            if !batch.is_empty() {
                let (free, locked) = sort_out(&postgres, batch).await;
                let still_blocked = send(&postgres, free, None).await;
                let _ = aside.send(locked.into_iter().chain([still_blocked]).flatten().collect());
            }
        }
    };
    tokio::select! {
        () = shared => {}
        () = commit_blocked(&postgres, blocked) => {}
    }
}

/// In each round, sends the reports that have come free, and waits for one of the locked scopes.
async fn commit_blocked(postgres: &Postgres, mut arrivals: mpsc::UnboundedReceiver<Batch>) {
    let mut blocked = Batch::new();
    loop {
        if blocked.is_empty() {
            let Some(batch) = arrivals.recv().await else { return };
            blocked = batch;
        }
        while let Ok(batch) = arrivals.try_recv() {
            blocked.extend(batch);
        }
        blocked.retain(|(_, answer)| !answer.is_closed());
        let leases = blocked.iter().filter_map(|(pending, _)| pending.last_of.as_ref());
        leases.for_each(|lease| lease.idle.notify_one());

        let (free, mut locked) = sort_out(postgres, mem::take(&mut blocked)).await;
        // Some row other than a scope's or a job's may be what blocks one of them.
        for report in send(postgres, free, None).await {
            blocked.extend(send(postgres, vec![report], None).await);
        }
        if !locked.is_empty() {
            let next = locked.swap_remove(rand::random_range(0..locked.len()));
            blocked.extend(locked.into_iter().flatten());
            match locks::Waiter::new(postgres) {
                Some(waiter) => blocked.extend(send(postgres, next, Some(&waiter)).await),
                None => {
                    blocked.extend(next);
                    sleep(RETRY).await;
                }
            }
        }
    }
}

/// The reports that nothing seems to block, and the others by what they wait for.
async fn sort_out(postgres: &Postgres, batch: Batch) -> (Batch, Vec<Batch>) {
    let jobs = Vec::from_iter(batch.iter().map(|(pending, _)| pending.commit.job));
    let blocked = locks::blocked(postgres, &jobs).await.unwrap_or_default();
    let mut groups = HashMap::<_, Batch>::new();
    for report in batch {
        groups.entry(blocked.get(&report.0.commit.job)).or_default().push(report);
    }
    (groups.remove(&None).unwrap_or_default(), groups.into_values().collect())
}

/// Answers the reports, and waits out an outage. Returns those whose transaction met a lock.
async fn send(postgres: &Postgres, batch: Batch, waiter: Option<&locks::Waiter>) -> Batch {
    let (mut batches, mut blocked) = (vec![batch], Batch::new());
    while let Some(mut batch) = batches.pop() {
        batch.retain(|(_, answer)| !answer.is_closed());
        if batch.is_empty() {
            continue;
        }
        // A job may come only once, and an old holder's report may lie beside its successor's.
        let mut jobs = HashSet::with_capacity(batch.len());
        let (batch, later): (Batch, _) =
            batch.into_iter().partition(|(it, _)| jobs.insert(it.commit.job));
        batches.push(later);

        let commits = Vec::from_iter(batch.iter().map(|(pending, _)| &pending.commit));
        let sent = async {
            let tx = match waiter {
                Some(waiter) => waiter.begin().await?,
                None => locks::begin_brief(postgres).await?,
            };
            commit::batch(tx, &commits).await
        };
        match sent.await {
            Ok(answers) => {
                for ((_, answer), committed) in batch.into_iter().zip(answers) {
                    metrics::count_verdict(committed.verdict);
                    let _ = answer.send(Ok(committed));
                }
            }
            Err(error) if error.is_impatience() || error.is_conflict() => blocked.extend(batch),
            Err(error) if error.is_outage() => {
                sleep(RETRY).await;
                batches.push(batch);
            }
            // One report that PostgreSQL objects to must not fail the others.
            Err(_) if batch.len() > 1 => batches.extend(batch.into_iter().rev().map(|it| vec![it])),
            Err(error) => {
                batch.into_iter().for_each(|(_, answer)| _ = answer.send(Err(error.to_string())));
            }
        }
    }
    blocked
}
