//! Ticks that are wide, slow, blocked or failing.

use super::locked_scopes::lock;
use crate::support::*;

const FAR_OFF: &str = "every = '3650d'";

/// Lets a coordinator see the schedules, and then makes one instant of each due.
async fn make_due(fleet: &Fleet, schedules: i64) {
    let mut coordinator = fleet.coordinator().await;
    fleet.wait_for_count("syncfleet.schedules", schedules).await;
    coordinator.terminate().await;
    fleet
        .execute("update syncfleet.schedules set next_at = next_at - interval '87600 hours'")
        .await;
}

fn teams(trigger: &str, when: &str) -> String {
    format!("sync.teams = {{ params = ['n'], schedule = [{{ {trigger}, when = \"{when}\" }}] }}")
}

#[tokio::test]
async fn a_wide_tick_is_finished_by_another_coordinator_with_when_asked_once() {
    let when = "select n, twice from generate_series(1, 10001) n, generate_series(1, 2) twice where (select nextval('asked')) > 0";
    let fleet = Fleet::builder(&teams(FAR_OFF, when)).setup("create sequence asked").start().await;
    make_due(&fleet, 1).await;
    let mut first = fleet.coordinator().await;
    eventually("a second batch", async || fleet.count("syncfleet.jobs").await > 200).await;
    first.kill().await;
    assert!(fleet.count("syncfleet.jobs").await < 10_001);

    let _others = (fleet.coordinator().await, fleet.coordinator().await);

    fleet.wait_for_count("syncfleet.tick_batches", 0).await;
    let seen = "select count(*) as runs, count(distinct scope) as scopes, (select last_value from asked) as asked,
                       (select count(run_id) from syncfleet.ticks where skipped is null) as recorded
                from syncfleet.jobs";
    let expected = json!({"runs": 10_001, "scopes": 10_001, "asked": 1, "recorded": 10_001});
    assert_eq!(fleet.row(seen).await, expected);
}

#[tokio::test]
async fn a_when_past_the_limit_starts_nothing_and_says_so() {
    let fleet =
        Fleet::builder(&teams(FAR_OFF, "select generate_series(0, 1000000) as n")).start().await;
    make_due(&fleet, 1).await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.ticks where skipped = 'error'", 1).await;
    fleet.cli(&["status"]).await.ok().says("more than 1000000 runs");
    assert_eq!(
        fleet.count("syncfleet.jobs").await + fleet.count("syncfleet.tick_batches").await,
        0
    );
}

#[tokio::test]
async fn a_locked_scope_is_started_late_and_the_rest_of_its_tick_on_time() {
    let fleet = Fleet::builder(&teams(FAR_OFF, "select generate_series(1, 3) as n")).start().await;
    make_due(&fleet, 1).await;
    let earlier = fleet.run("teams", &["n=2"]).await;
    fleet.cli(&["cancel", &earlier.to_string()]).await.ok();
    let holder = lock(&fleet, "scopes").await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.runs where origin = 'schedule'", 2).await;
    drop(holder);
    fleet.wait_for_count("syncfleet.runs where origin = 'schedule'", 3).await;
    assert_eq!(fleet.count("syncfleet.ticks where skipped is null").await, 3);
}

#[tokio::test]
async fn a_scope_that_is_still_locked_at_the_next_instant_is_skipped() {
    let fleet = Fleet::builder("sync.teams.schedule = [{ every = '1s' }]").start().await;
    let earlier = fleet.run("teams", &[]).await;
    fleet.cli(&["cancel", &earlier.to_string()]).await.ok();
    let _holder = lock(&fleet, "scopes").await;

    let _coordinator = fleet.coordinator().await;

    let skipped = "syncfleet.ticks where skipped = 'locked' and subject = 'teams'";
    eventually("a skip", async || fleet.count(skipped).await > 0).await;
}

#[tokio::test]
async fn a_failed_tick_is_asked_once_and_shows_until_one_succeeds() {
    let setup = "create sequence asked; create table broken as select;
        create function wanted() returns int language plpgsql as $$ begin
            perform nextval('asked');
            if exists (select from broken) then raise configuration_limit_exceeded using message = 'no <room>'; end if;
            return 1;
        end $$";
    let fleet = Fleet::builder(&teams(FAR_OFF, "select wanted() as n")).setup(setup).start().await;
    make_due(&fleet, 1).await;

    let mut coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.ticks where skipped = 'error'", 1).await;
    assert_eq!(fleet.scalar::<i64>("select last_value from asked").await, 1);
    fleet.cli(&["status"]).await.ok().says("no <room>");
    let status = fleet.cli_json(&["status"]).await;
    let tick = &status["tasks"]["items"][0]["failed_ticks"][0];
    assert_eq!(tick["error"], "`when` failed: PostgreSQL: no <room>");
    let url = coordinator.url().await;
    for (path, shown) in [
        ("/v1/tasks", "no <room>"),
        ("/", "no &lt;room&gt;"),
        ("/metrics", r#"syncfleet_failing_schedules{task="teams"} 1"#),
    ] {
        let text = http().get(format!("{url}{path}")).send().await.unwrap().text().await.unwrap();
        assert!(text.contains(shown), "{path}: {text}");
    }

    coordinator.terminate().await;
    fleet.execute("delete from broken; delete from syncfleet.ticks").await;
    make_due(&fleet, 1).await;
    let _coordinator = fleet.coordinator().await;
    fleet.wait_for_count("syncfleet.runs", 1).await;
    assert_eq!(fleet.cli_json(&["status"]).await["tasks"]["items"][0]["failed_ticks"], json!([]));
}

#[tokio::test]
async fn slow_whens_leave_connections_for_other_schedules_and_the_relay() {
    let slow = |n| {
        format!("action.slow{n}.schedule = [{{ on_start = true, when = 'select from gate' }}]\n")
    };
    let toml =
        String::from_iter((0..12).map(slow)) + "action.ping.schedule = [{ every = '100ms' }]";
    let fleet = Fleet::builder(&toml).setup("create table gate as select").start().await;
    let mut gate = fleet.pool().begin().await.unwrap();
    sqlx::raw_sql("lock gate").execute(&mut *gate).await.unwrap();
    let waiting = "pg_stat_activity where datname = current_database() and wait_event = 'relation'";
    let _coordinator = fleet.coordinator().await;
    eventually("five to wait", async || fleet.count(waiting).await >= 5).await;

    let run = fleet.enqueue("ping", json!({})).await;

    fleet.wait_for_count(&format!("syncfleet.jobs where id = {run} and routed"), 1).await;
    let later = format!("syncfleet.jobs where id > {run}");
    eventually("ticks", async || fleet.count(&later).await >= 3).await;
    assert_eq!(fleet.count("syncfleet.ticks where skipped = 'error'").await, 0);
    gate.rollback().await.unwrap();
    fleet.wait_for_count("syncfleet.runs where origin = 'startup'", 12).await;
}
