//! Which tasks have open jobs, so that a service can pass over the others.

use std::collections::HashSet;

use syncfleet_shared::{
    StoreError, Stores,
    store::postgres::{rescan, routing},
};

use super::{arrivals::Arrivals, relay::routed_at};

#[derive(Default)]
pub struct Census {
    arrivals: Arrivals,
    was_empty: bool,
    /// Unless a job arrives, none is open before this time, in Unix milliseconds.
    empty_until: i64,
}

impl Census {
    /// Reads no table while the fleet stays idle.
    pub async fn open_tasks(&mut self, stores: &Stores) -> Result<HashSet<String>, StoreError> {
        let (postgres, tasks) = (&stores.postgres, &stores.config.tasks);
        let news = self.arrivals.news(stores).await?;
        if news.since.is_some() {
            (self.was_empty, self.empty_until) = (false, 0);
        }
        if news.now < self.empty_until {
            return Ok(HashSet::new());
        }
        // The outbox comes first, so that a run which is being routed shows in one of the two.
        let mut next_routed = 0;
        if self.was_empty {
            let all = Vec::from_iter(tasks.values().map(|task| (&**task, 0)));
            let waiting = routing::earliest(postgres, &all).await?.into_iter();
            let times = waiting.filter_map(|(task, due)| Some(routed_at(tasks.get(&task)?, due)));
            next_routed = times.min().unwrap_or(i64::MAX);
        }
        let names = Vec::from_iter(tasks.keys().map(String::as_str));
        let open = rescan::open_tasks(postgres, &names).await?;
        self.was_empty = open.is_empty();
        self.empty_until = if self.was_empty { next_routed } else { 0 };
        Ok(open.into_iter().collect())
    }
}
