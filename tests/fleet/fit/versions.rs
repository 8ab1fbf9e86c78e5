//! A process and stores of different releases.

use super::*;

const FIRST_RELEASE: [&str; 7] = [
    "0001_tables",
    "0002_lifecycle",
    "0003_job_cycle",
    "0004_runs",
    "0005_schedules",
    "0006_matching",
    "0007_samples",
];

#[tokio::test]
async fn on_an_older_schema_nothing_is_called_until_it_is_migrated() {
    let provider = Provider::ok().await;
    let fleet = Fleet::builder(CONFIG).provider(&provider).unmigrated().await;
    fleet.execute("create schema syncfleet; create table syncfleet.migrations (name text primary key, applied_at timestamptz not null default now())").await;
    for name in FIRST_RELEASE {
        let sql = std::fs::read_to_string(repository(&format!("migrations/{name}.sql"))).unwrap();
        fleet.execute(&format!("{sql}; insert into syncfleet.migrations values ('{name}')")).await;
    }
    let run = fleet.enqueue("ping", json!({})).await;
    fleet.execute("update syncfleet.jobs set routed = true").await;
    fleet.redis::<()>(&["ZADD", QUEUE, "1", "run=000000001 task=ping"]).await;

    let processes = [WORKER, COORDINATOR].map(|role| fleet.command(role).spawn());

    for process in &processes {
        assert_refuses(process, "run `syncfleet migrate`").await;
    }
    fleet.cli(&["run", "ping"]).await.exits(1).says("run `syncfleet migrate`");
    assert_eq!((provider.count(), queued(&fleet).await.len()), (0, 2));

    fleet.cli(&["migrate"]).await.ok();
    fleet.wait_for_state(run, "succeeded").await;
    for process in &processes {
        wait_for_readiness(process, 200).await;
    }
}

#[tokio::test]
async fn a_worker_stops_at_a_layout_that_it_does_not_know_and_goes_on_when_it_does() {
    let (fleet, provider) = start().await;
    let mut worker = fleet.command(WORKER).start().await;
    fleet.cli(&["run", "ping", "--wait"]).await.ok();
    worker.freeze();
    fleet.redis::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    let run = fleet.run("ping", &[]).await;

    fleet.redis::<()>(&["HSET", BUDGET, "layout", "2"]).await;
    worker.thaw();

    assert_refuses(&worker, "have layout 2").await;
    assert_eq!(provider.count(), 1);
    fleet.redis::<()>(&["HSET", BUDGET, "layout", "1"]).await;
    fleet.wait_for_state(run, "succeeded").await;
    wait_for_readiness(&worker, 200).await;
}
