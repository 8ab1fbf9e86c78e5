//! Slots and connections: a task that is stuck does not keep them from the others.

use sqlx::{Executor, PgConnection};

use crate::support::*;

const SETUP: &str =
    "create table locked (run bigint); create table free (run bigint); create sequence tries";

fn action(name: &str, provider: &str, sql: &str) -> String {
    format!("action.{name} = {{ provider = '{provider}', path = '/{name}', sql = \"{sql}\" }}\n")
}

fn providers(count: usize) -> String {
    (0..count)
        .map(|n| format!("provider.p{n} = {{ url = '${{PROVIDER_URL}}', timeout = '5m' }}\n"))
        .collect()
}

async fn enqueue(fleet: &Fleet, task: &str, runs: usize) {
    fleet.command(&["enqueue", task]).stdin("{}\n".repeat(runs)).output().await.ok();
}

async fn succeeds_at_once(fleet: &Fleet, task: &str, runs: usize) {
    let done =
        format!("syncfleet.runs where task = '{task}' and state = 'succeeded' and attempts = 1");
    fleet.wait_for_count(&done, runs as i64).await;
}

async fn gets_through(fleet: &Fleet, task: &str) {
    enqueue(fleet, task, 20).await;
    succeeds_at_once(fleet, task, 20).await;
}

async fn lock_table(fleet: &Fleet) -> PgConnection {
    let mut holder = fleet.connect().await;
    holder.execute("begin; lock locked in share mode").await.unwrap();
    holder
}

#[tokio::test]
async fn a_locked_table_delays_only_the_tasks_that_write_to_it_and_no_call_is_repeated() {
    let stuck = Vec::from_iter((0..8).map(|n| format!("stuck{n}")));
    let mut config = providers(2);
    config
        .extend(stuck.iter().map(|name| action(name, "p0", "insert into locked values (:run_id)")));
    config += &action("sibling", "p0", "insert into free values (:run_id)");
    config += &action("other", "p1", "insert into free values (:run_id)");
    let provider = Provider::ok().await;
    let fleet = Fleet::start(&config, SETUP, &provider).await;
    let holder = lock_table(&fleet).await;
    for task in &stuck {
        enqueue(&fleet, task, 10).await;
    }
    let _worker = fleet.worker().await;
    provider.wait_for_calls(64).await;

    tokio::join!(gets_through(&fleet, "sibling"), gets_through(&fleet, "other"));
    drop(holder);

    for task in &stuck {
        succeeds_at_once(&fleet, task, 10).await;
    }
    assert_eq!((fleet.count("locked").await, provider.count()), (80, 120));
}

#[tokio::test]
async fn waiting_for_a_lock_uses_none_of_the_attempts_time_but_nowait_still_fails() {
    let config = r#"
        [action.patient]
        attempt_timeout = "3s"
        sql = ["select nextval('tries')", "insert into locked values (:run_id)"]
        [action.hasty]
        sql = "lock locked nowait"
    "#;
    let fleet = Fleet::builder(config).setup(SETUP).start().await;
    let (holder, _worker) = (lock_table(&fleet).await, fleet.worker().await);

    fleet.wait_for_state(fleet.run("hasty", &[]).await, "retrying").await;
    fleet.run("patient", &[]).await;
    fleet.wait_for_count("tries where last_value >= 5", 1).await;
    drop(holder);

    succeeds_at_once(&fleet, "patient", 1).await;
}

#[tokio::test]
async fn slow_statements_leave_a_connection_to_other_tasks() {
    let config = "action.slow.sql = 'select pg_sleep(600)'\naction.quick.sql = 'insert into free values (1)'";
    let fleet = Fleet::builder(config).setup(SETUP).start().await;
    let _worker = fleet.worker().await;
    enqueue(&fleet, "slow", 100).await;
    let sleeping = "pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()";
    fleet.wait_for_count(sleeping, 5).await;

    gets_through(&fleet, "quick").await;
}

#[tokio::test]
async fn one_of_forty_providers_may_use_every_slot_and_silent_ones_stop_no_other() {
    let answers = Gate::closed();
    let provider = Provider::start(move |call: Call| async move {
        if call.path != "/t2" {
            answers.pass().await;
        }
    })
    .await;
    let mut config = providers(40);
    config.extend((0..40).map(|n| action(&format!("t{n}"), &format!("p{n}"), "select")));
    let fleet = Fleet::start(&config, "", &provider).await;
    let _worker = fleet.worker().await;

    enqueue(&fleet, "t0", 200).await;
    assert_eq!(provider.wait_for_calls(64).await.len(), 64);
    enqueue(&fleet, "t1", 200).await;
    provider.wait_for_call(|call| call.path == "/t1").await;

    gets_through(&fleet, "t2").await;

    assert!(provider.count() <= 64 + 8 + 20, "{}", provider.count());
}
