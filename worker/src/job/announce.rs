//! Queueing the jobs and runs that a job's commit created. Whatever fails here, a coordinator mends.

use syncfleet_shared::{
    config::Then,
    operations,
    store::{
        clock,
        postgres::{
            commit::{Committed, Event, Verdict},
            entries,
        },
    },
};

use super::attempt::Attempt;

/// How far the clock may be ahead of the database's, in milliseconds.
const CLOCK_ERROR: i64 = 250;

pub async fn announce(attempt: &Attempt, event: Event, committed: &Committed) {
    let (stores, input) = (&attempt.tools.stores, &attempt.input);
    // The reply that said what the commit had done was lost, so look at all it could have.
    let unheard = committed.verdict == Verdict::Repeated;
    let has_parts = unheard || event == Event::FannedOut;
    let has_follow_ups = input.follows_up() && (unheard || event == Event::Succeeded);
    let news = async {
        stores.announce_jobs(&committed.touched).await;
        if let Some(scope) = input.start.detail.scope.as_ref().filter(|_| unheard)
            && let Ok(holder) = entries::of_turn(&stores.postgres, scope).await
        {
            stores.announce(&holder).await;
        }

        if unheard
            && (input.task.ordered || input.task.awaits.is_some())
            && let Ok(jobs) = entries::around_run(&stores.postgres, input.run_id()).await
        {
            stores.announce(&jobs).await;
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
            let took = attempt.ledger.began.elapsed().as_millis() as i64;
            let began = clock::now().as_millisecond() - took - CLOCK_ERROR;
            let task = |then: &Then| Some((&**stores.config.tasks.get(&then.task)?, began));
            let tasks = Vec::from_iter(input.task.then.iter().filter_map(task));
            let _ = operations::route(stores, &tasks).await;
        }
    };
    if has_parts || has_follow_ups || !committed.touched.is_empty() {
        Box::pin(news).await;
    }
}
