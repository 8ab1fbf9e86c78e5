//! The relay: takes runs from the outbox to their queues.
//!
//! It polls, because NOTIFY would make the user's commits queue up, and LISTEN needs a session.
//! A poll reads the outbox only if a run may have arrived, and only from where that can be.

use std::{collections::HashMap, time::Duration};

use syncfleet_shared::{
    StoreError, Stores,
    config::{Kind, Task},
    operations,
    store::postgres::routing::{self, Start},
};

use super::{
    arrivals::Arrivals,
    service::{Pass, Service},
};

pub struct Relay {
    stores: Stores,
    arrivals: Arrivals,
    /// Runs of any task that are due from this time on may have arrived unseen.
    unseen: Option<i64>,
    /// The tasks that were last seen with runs in the outbox, and when the first is due.
    waiting: HashMap<String, i64>,
}

impl Relay {
    pub fn new(stores: Stores) -> Self {
        Self { stores, arrivals: Arrivals::default(), unseen: None, waiting: HashMap::new() }
    }
}

impl Service for Relay {
    fn interval(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn run_once(&mut self) -> Result<Pass, StoreError> {
        let Self { stores, arrivals, unseen, waiting } = self;
        let news = arrivals.news(stores).await?;
        *unseen = unseen.iter().copied().chain(news.since).min();
        let asked = match *unseen {
            None => ready(stores, waiting, news.now),
            Some(since) => {
                let start =
                    |task: &Task| waiting.get(&task.name).map_or(since, |due| since.min(*due));
                stores.config.tasks.values().map(|task| (&**task, start(task))).collect()
            }
        };
        if asked.is_empty() {
            return Ok(Pass::default());
        }
        let found = routing::earliest(&stores.postgres, &asked).await?;
        asked.iter().for_each(|(task, _)| _ = waiting.remove(&task.name));
        waiting.extend(found);
        *unseen = None;

        let ready = ready(stores, waiting, news.now);
        Ok(Pass::of(if ready.is_empty() { 0 } else { operations::route(stores, &ready).await? }))
    }
}

/// When a task's run that is `due` then leaves the outbox. An action waits in its queue instead.
pub fn routed_at(task: &Task, due: i64) -> i64 {
    if task.kind == Kind::Sync { due } else { 0 }
}

fn ready<'a>(stores: &'a Stores, waiting: &HashMap<String, i64>, now: i64) -> Vec<Start<'a>> {
    let tasks = &stores.config.tasks;
    let all = waiting.iter().filter_map(|(task, due)| Some((&**tasks.get(task)?, *due)));
    all.filter(|(task, due)| routed_at(task, *due) <= now).collect()
}
