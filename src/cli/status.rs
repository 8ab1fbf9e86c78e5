//! `syncfleet status`: what is stale, and why work waits.

use serde::Serialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{
        self, Limit, List, Obstacle, Provider, SyncFilter, SyncScope, Task, Waiting, Worker,
    },
    value::json,
};

use super::{
    Error, Global,
    table::{Table, brief, or_none, relative, say_json, say_sections},
};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Each list is as the HTTP API's route of that name gives it.
#[derive(Serialize)]
struct Status {
    obstacles: List<Obstacle>,
    syncs: List<SyncScope>,
    tasks: List<Task>,
    providers: List<Provider>,
    workers: List<Worker>,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let stores = global.stores().await?;
    // Said at once, since an obstacle may hold up the other reports or fail them.
    let obstacles = reports::obstacles(&stores).await;
    if args.json {
        obstacles.iter().for_each(|obstacle| tracing::warn!("{}", obstacle.message));
    } else if let Some(table) = self::obstacles(&obstacles) {
        say_sections([Some(table + "\n")]);
    }
    let (providers, workers) =
        tokio::try_join!(reports::providers(&stores), reports::workers(&stores))?;
    let status = Status {
        obstacles: List::whole(obstacles),
        syncs: List::whole(all_syncs(&stores).await?),
        tasks: List::whole(reports::tasks(&stores).await?),
        providers: List::whole(providers),
        workers: List::whole(workers),
    };
    if args.json {
        return say_json(&status);
    }
    say_sections([
        syncs(&status.syncs.items),
        failures(&status.syncs.items),
        failed_ticks(&status.tasks.items),
        tasks(&status.tasks.items),
        self::providers(&status.providers.items),
        self::workers(&status.workers.items).or(Some("No worker is running.".into())),
    ]);
    Ok(())
}

async fn all_syncs(stores: &Stores) -> Result<Vec<SyncScope>, Error> {
    let mut filter = SyncFilter { limit: Limit::MAX, ..SyncFilter::default() };
    let mut all = Vec::new();
    loop {
        let List { items, next, .. } = reports::syncs(stores, &filter).await?;
        all.extend(items);
        if next.is_none() {
            return Ok(all);
        }
        filter.cursor = next;
    }
}

fn obstacles(obstacles: &[Obstacle]) -> Option<String> {
    let mut table = Table::new(&["seen by", "work is stuck because"]);
    for obstacle in obstacles {
        table.row(&[&obstacle.witnesses().unwrap_or("this command".into()), &obstacle.message]);
    }
    table.render()
}

fn syncs(syncs: &[SyncScope]) -> Option<String> {
    let mut table =
        Table::new(&["sync", "status", "last success", "active run", "next retry", "next tick"]);
    for sync in syncs {
        let stale = if sync.stale && sync.last_success_at.is_some() { " (stale)" } else { "" };
        table.row(&[
            &sync.scope,
            &sync.status,
            &format_args!("{}{stale}", or_none(sync.last_success_at.map(relative))),
            &or_none(sync.active_run_id),
            &or_none(sync.next_retry_at.map(relative)),
            &or_none(sync.next_tick_at.map(relative)),
        ]);
    }
    table.render()
}

fn failures(syncs: &[SyncScope]) -> Option<String> {
    let mut table = Table::new(&["failing", "key", "run", "error"]);
    for sync in syncs {
        for failure in &sync.failures {
            table.row(&[
                &sync.scope,
                &or_none(failure.key.as_ref()),
                &failure.run_id,
                &brief(&failure.error),
            ]);
        }
        if let more @ 1.. = sync.failed_keys - sync.failures.len() as i64 {
            table.row(&[&sync.scope, &format_args!("and {more} more")]);
        }
    }
    table.render()
}

fn failed_ticks(tasks: &[Task]) -> Option<String> {
    let mut table = Table::new(&["failing schedule", "of", "last tick", "error"]);
    for tick in tasks.iter().flat_map(|task| &task.failed_ticks) {
        table.row(&[&tick.schedule, &tick.task, &relative(tick.instant), &brief(&tick.error)]);
    }
    table.render()
}

/// Only those with something to tell.
fn tasks(tasks: &[Task]) -> Option<String> {
    let mut table = Table::new(&["task", "provider", "open jobs", "note"]);
    for task in tasks.iter().filter(|task| task.open_jobs > 0 || task.paused) {
        let notes = [
            (task.paused, "paused"),
            (!task.known, "not in this config"),
            (task.workers == 0, "no live worker has it"),
        ];
        let notes: Vec<_> =
            notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        table.row(&[
            &task.name,
            &or_none(task.provider.as_ref()),
            &task.open_jobs,
            &notes.join(", "),
        ]);
    }
    table.render()
}

fn providers(providers: &[Provider]) -> Option<String> {
    let headings =
        ["provider", "breaker", "rate", "quota left", "running", "due", "queued", "waits because"];
    let mut table = Table::new(&headings);
    for Provider { name, breaker, rate, quotas, backlog, waiting, .. } in providers {
        let quota = |quota: &reports::Quota| {
            format!("{:.0} of {} {}/{}", quota.left, quota.limit, quota.unit, quota.window)
        };
        let why = |Waiting { message, until, .. }: &Waiting| match until {
            Some(until) => format!("{message}; that ends {}", relative(*until)),
            None => message.clone(),
        };
        table.row(&[
            name,
            &or_none(breaker.map(|breaker| json::to_text(&serde_json::json!(breaker.state)))),
            &or_none(*rate),
            &or_none(quotas.iter().map(quota).reduce(|all, next| all + ", " + &next)),
            &or_none(backlog.map(|backlog| backlog.running)),
            &or_none(backlog.map(|backlog| backlog.due)),
            &or_none(backlog.map(|backlog| backlog.queued)),
            &or_none(waiting.as_ref().map(why)),
        ]);
    }
    table.render()
}

fn workers(workers: &[Worker]) -> Option<String> {
    let mut table = Table::new(&["worker", "config", "jobs", "started"]);
    for worker in workers {
        let jobs = format!("{} of {}", worker.running, worker.concurrency);
        table.row(&[&worker.id, &worker.config_hash, &jobs, &relative(worker.started_at)]);
    }
    table.render()
}
