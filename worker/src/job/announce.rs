//! Queueing the jobs and runs that a job's commit created. Whatever fails here, a coordinator mends.

use std::sync::Arc;

use syncfleet_shared::{config::Then, operations, store::postgres::entries};

use super::Job;
use crate::cycle::commit::{Committed, Event, Verdict};

impl Job {
    pub(super) fn has_news(&self, event: Event, committed: &Committed) -> bool {
        !committed.touched.is_empty()
            || event == Event::FannedOut
            || committed.verdict == Verdict::Repeated
            || !self.task().then.is_empty()
    }

    pub(super) async fn announce(&self, event: Event, committed: &Committed) {
        let stores = &self.engine.stores;
        stores.announce_jobs(&committed.touched).await;
        // The reply that said what the commit had done was lost, so look at all it could have.
        let unheard = committed.verdict == Verdict::Repeated;
        if let Some(scope) = self.start.detail.scope.as_ref().filter(|_| unheard)
            && let Ok(holder) = entries::of_slot(&stores.postgres, scope).await
        {
            stores.announce(&holder).await;
        }

        let mut after = 0;
        while (unheard || event == Event::FannedOut)
            && let Ok(jobs) = entries::of_run(&stores.postgres, self.run_id(), after).await
            && let Some(last) = jobs.last()
            && stores.announce(&jobs).await
        {
            after = last.job;
        }

        let follow_up = |then: &Then| stores.config.tasks.get(&then.task).map(Arc::as_ref);
        let tasks: Vec<_> = self.task().then.iter().filter_map(follow_up).collect();
        if !tasks.is_empty() && self.closes_run() && (unheard || event == Event::Succeeded) {
            let _ = operations::route(stores, &tasks).await;
        }
    }
}
