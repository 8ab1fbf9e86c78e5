//! Queueing the jobs and runs that a job's commit created. Whatever fails here, a coordinator mends.

use std::sync::Arc;

use syncfleet_shared::{
    Stores,
    config::Then,
    operations,
    store::postgres::{
        commit::{Committed, Event, Verdict},
        entries,
    },
};

use super::input::Input;

pub async fn announce(stores: &Stores, input: &Input, event: Event, committed: &Committed) {
    // The reply that said what the commit had done was lost, so look at all it could have.
    let unheard = committed.verdict == Verdict::Repeated;
    let has_parts = unheard || event == Event::FannedOut;
    let has_follow_ups =
        !input.task.then.is_empty() && input.closes_run() && (unheard || event == Event::Succeeded);
    let news = async {
        stores.announce_jobs(&committed.touched).await;
        if let Some(scope) = input.start.detail.scope.as_ref().filter(|_| unheard)
            && let Ok(holder) = entries::of_turn(&stores.postgres, scope).await
        {
            stores.announce(&holder).await;
        }

        let mut after = 0;
        while has_parts
            && let Ok(jobs) = entries::of_run(&stores.postgres, input.run_id(), after).await
            && let Some(last) = jobs.last()
            && stores.announce(&jobs).await
        {
            after = last.job;
        }

        if has_follow_ups {
            let task = |then: &Then| stores.config.tasks.get(&then.task).map(Arc::as_ref);
            let tasks = Vec::from_iter(input.task.then.iter().filter_map(task));
            let _ = operations::route(stores, &tasks).await;
        }
    };
    if has_parts || has_follow_ups || !committed.touched.is_empty() {
        Box::pin(news).await;
    }
}
