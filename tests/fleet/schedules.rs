//! The scheduler, with real coordinators. Outages are seeded by moving a schedule's row back.

use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;

use crate::support::*;

const FAR_OFF: &str = "every = '3650d'";
const PERIOD: &str = "interval '3650 days'";

async fn fleet(toml: &str, setup: &str) -> Fleet {
    Fleet::builder(toml).setup(setup).start().await
}

/// Lets a coordinator see each schedule, and then makes `periods` of each one's instants due.
async fn miss(fleet: &Fleet, schedules: i64, periods: i64) {
    let mut coordinator = fleet.coordinator().await;
    fleet.wait_for_count("syncfleet.schedules", schedules).await;
    coordinator.terminate().await;
    assert_eq!(fleet.count("syncfleet.runs").await, 0, "a new schedule has missed nothing");
    let back = format!("update syncfleet.schedules set next_at = next_at - {periods} * {PERIOD}");
    fleet.execute(&format!("set local timezone = 'UTC'; {back}")).await;
}

async fn wait_until_caught_up(fleet: &Fleet) {
    fleet.wait_for_count("syncfleet.schedules where next_at < now()", 0).await;
}

async fn wait_for_at_least(fleet: &Fleet, from: &str, count: i64) {
    eventually(&format!("{count} of {from}"), async || fleet.count(from).await >= count).await;
}

/// Checks in one snapshot that runs and instants pair off, with no instant left out.
async fn assert_one_run_per_instant(fleet: &Fleet, millis: i64) {
    let seen = fleet
        .row(&format!(
            "select (select count(*) from syncfleet.runs where origin = 'schedule') as runs,
                    count(distinct run_id) as recorded, count(distinct instant) as instants,
                    (extract(epoch from max(instant) - min(instant)) * 1000 / {millis})::int + 1 as spanned,
                    count(*) filter (where created_at < instant) as early
             from syncfleet.ticks left join syncfleet.runs on id = run_id"
        ))
        .await;
    let n = &seen["runs"];
    assert_eq!(seen, json!({"runs": n, "recorded": n, "instants": n, "spanned": n, "early": 0}));
}

#[tokio::test]
async fn three_coordinators_killed_at_random_start_one_run_per_instant() {
    // The slow `when` makes kills land inside the transaction.
    let toml = "[action.ping]
        schedule = [{ every = '100ms', missed = 'all', when = 'select 1 from pg_sleep(0.04)' }]";
    let fleet = fleet(toml, "").await;
    let mut coordinators = join_all([(); 3].map(|()| fleet.coordinator())).await;

    for _ in 0..12 {
        let (victim, pause) = (rand::rng().random_range(0..3), rand::rng().random_range(0..250));
        tokio::time::sleep(Duration::from_millis(pause)).await;
        coordinators[victim].kill().await;
        coordinators[victim] = fleet.coordinator().await;
    }

    wait_for_at_least(&fleet, "syncfleet.runs", 30).await;
    assert_one_run_per_instant(&fleet, 100).await;
}

#[tokio::test]
async fn five_coordinators_starting_together_start_one_startup_run() {
    let toml = "
        sync.teams.schedule = [{ on_start = true }]
        action.greet.schedule = [{ on_start = true }]";
    let fleet = fleet(toml, "").await;
    let _worker = fleet.worker().await;

    let _coordinators = join_all([(); 5].map(|()| fleet.coordinator())).await;
    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 2).await;
    let late = fleet.coordinator().await;

    eventually("both skips", async || late.log().matches("recent").count() == 2).await;
    assert_eq!(
        fleet.rows("select task, origin from syncfleet.runs order by task").await,
        json!([{"task": "greet", "origin": "startup"}, {"task": "teams", "origin": "startup"}])
    );
}

#[tokio::test]
async fn when_starts_one_run_for_each_distinct_set_of_params() {
    let toml = format!(
        "params = {{ country = 'uk' }}
        [sync.teams]
        params = ['league', 'season', 'country']
        [[sync.teams.schedule]]
        {FAR_OFF}
        params = {{ season = 2022 }}
        when = 'select league, note from followed where season = :season'"
    );
    let setup = "create table followed (league int, season int, note text);
        insert into followed values (39, 2022, 'a'), (39, 2022, 'b'), (61, 2022, 'c'), (78, 2021, 'd'), (null, 2022, 'e')";
    let fleet = fleet(&toml, setup).await;
    miss(&fleet, 1, 1).await;

    let _coordinator = fleet.coordinator().await;

    wait_until_caught_up(&fleet).await;
    assert_eq!(
        fleet.rows("select scope from syncfleet.runs order by id").await,
        json!([
            {"scope": "teams:country=uk:league=39:season=2022"},
            {"scope": "teams:country=uk:league=61:season=2022"},
        ])
    );
    assert_eq!(
        fleet.count("syncfleet.ticks where skipped = 'error' and message ~ 'league'").await,
        1
    );
}

#[tokio::test]
async fn a_when_that_fails_or_finds_no_row_skips_its_instant_and_no_other() {
    let toml = "sync.live.schedule = [{ every = '100ms', when = 'select 1 from matches' }]";
    let fleet = fleet(toml, "").await;
    let _worker = fleet.worker().await;
    let coordinator = fleet.coordinator().await;

    coordinator.wait_for_log("does not exist").await;
    fleet.execute("create table matches (id int)").await;
    wait_for_at_least(&fleet, "syncfleet.ticks where skipped = 'no_rows'", 2).await;
    assert_eq!(fleet.count("syncfleet.runs").await, 0);
    fleet.execute("insert into matches values (1), (2)").await;

    wait_for_at_least(&fleet, "syncfleet.runs where state = 'succeeded'", 1).await;
}

#[tokio::test]
async fn missed_instants_follow_their_policy() {
    let schedule =
        |missed| format!("action.{missed}.schedule = [{{ {FAR_OFF}, missed = '{missed}' }}]");
    let fleet = fleet(&["all", "latest", "skip"].map(schedule).join("\n"), "").await;
    miss(&fleet, 3, 4).await;

    let _coordinators = join_all([(); 2].map(|()| fleet.coordinator())).await;

    wait_until_caught_up(&fleet).await;
    let tally =
        "select task, (select count(*) from syncfleet.runs where task = ticks.task) as runs,
                        sum(instants) filter (where skipped = 'missed') as missed
                 from syncfleet.ticks group by task order by task";
    assert_eq!(
        fleet.rows(tally).await,
        json!([
            {"task": "all", "runs": 4, "missed": null},
            {"task": "latest", "runs": 1, "missed": 3},
            {"task": "skip", "runs": 0, "missed": 4},
        ])
    );
}

#[tokio::test]
async fn instants_are_skipped_while_the_scope_is_active() {
    let fleet = fleet("sync.teams.schedule = [{ every = '100ms' }]", "").await;
    let manual = fleet.run("teams", &[]).await;
    let _coordinator = fleet.coordinator().await;

    let skipped = format!("syncfleet.ticks where skipped = 'active' and run_id = {manual}");
    wait_for_at_least(&fleet, &skipped, 3).await;
    assert_eq!(fleet.count("syncfleet.runs").await, 1);

    let _worker = fleet.worker().await;
    wait_for_at_least(
        &fleet,
        "syncfleet.runs where origin = 'schedule' and state = 'succeeded'",
        2,
    )
    .await;
}

#[tokio::test]
async fn old_and_new_configs_start_one_run_for_an_instant_that_they_share() {
    let fleet = fleet("action.ping.schedule = [{ every = '200ms', missed = 'all' }]", "").await;
    let _old = fleet.coordinator().await;
    wait_for_at_least(&fleet, "syncfleet.runs", 1).await;

    let new = "action.ping.schedule = [{ cron = '* * * * * *', missed = 'all' }, { every = '400ms', missed = 'all' }]";
    let _new = fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]).config(new).start().await;

    fleet.wait_for_count("syncfleet.schedules", 3).await;
    let until: String = fleet.scalar("select (now() + interval '2 seconds')::text").await;
    fleet.wait_for_count(&format!("syncfleet.schedules where next_at < '{until}'"), 0).await;
    let later = format!("syncfleet.ticks where instant >= '{until}'");
    let seen = fleet
        .row(&format!(
            "select (select count(*) from syncfleet.runs) as runs, count(distinct instant) as instants,
                    count(*) - (select count(*) from {later}) >= 10 as enough
             from syncfleet.ticks"
        ))
        .await;
    assert_eq!(
        seen,
        json!({"runs": seen["instants"], "instants": seen["instants"], "enough": true})
    );
}

#[tokio::test]
async fn a_frozen_coordinator_holds_an_instant_for_one_lease_at_most() {
    let toml = "fleet.lease = '2s'
        action.ping.schedule = [{ every = '200ms', missed = 'all', when = 'select 1 from gate' }]";
    let fleet = fleet(toml, "create table gate as select 1").await;
    let mut gate = fleet.pool().begin().await.unwrap();
    sqlx::raw_sql("lock gate").execute(&mut *gate).await.unwrap();
    let mut frozen = fleet.coordinator().await;
    let waiting = "pg_stat_activity where datname = current_database() and wait_event = 'relation'";
    fleet.wait_for_count(waiting, 1).await;
    frozen.freeze();
    gate.rollback().await.unwrap();

    let _other = fleet.coordinator().await;
    wait_for_at_least(&fleet, "syncfleet.runs", 3).await;
    frozen.thaw();

    wait_for_at_least(&fleet, "syncfleet.runs", fleet.count("syncfleet.runs").await + 5).await;
    assert_one_run_per_instant(&fleet, 200).await;
}

#[tokio::test]
async fn old_records_and_abandoned_schedules_are_deleted() {
    let fleet =
        fleet(&format!("fleet.keep = '1d'\nsync.teams.schedule = [{{ {FAR_OFF} }}]"), "").await;
    fleet
        .execute(
            "insert into syncfleet.ticks (task, instant, subject, recorded_at)
             select 'teams', now(), n::text, now() - interval '25 hours' from generate_series(1, 6000) n
             union all select 'teams', now(), 'young', now() - interval '23 hours';
             insert into syncfleet.schedules values
                 ('gone', 'every 1m', now() - interval '2 hours'), ('rolling', 'every 1m', now())",
        )
        .await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.ticks", 1).await;
    assert_eq!(fleet.count("syncfleet.ticks where subject = 'young'").await, 1);
    let left = fleet.rows("select task from syncfleet.schedules where task <> 'teams'").await;
    assert_eq!(left, json!([{"task": "rolling"}]));
}
