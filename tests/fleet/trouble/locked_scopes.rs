//! A locked scope or job delays only its own work.

use sqlx::{AssertSqlSafe, PgConnection};

use crate::support::*;

/// With so long a lease, a statement that waits for a lock outlasts the test.
const CONFIG: &str = r#"
fleet = { lease = "5m", rescan = "1h" }
provider.api = { url = "${PROVIDER_URL}", timeout = "5m" }
sync.teams = { provider = "api", params = ["n"], path = "/teams" }
action.send = { provider = "api", path = "/send" }
"#;
const WAITING: &str =
    "pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'";

/// Calls to `/teams` wait at the gate.
async fn start() -> (Fleet, Provider, Gate) {
    let gate = Gate::closed();
    let provider = Provider::start(move |call| async move {
        if call.path == "/teams" {
            gate.pass().await;
        }
        Json(json!({}))
    })
    .await;
    (Fleet::start(CONFIG, "", &provider).await, provider, gate)
}

/// Holds the rows until it is dropped.
pub async fn lock(database: &Database, rows: &str) -> PgConnection {
    let mut holder = database.connect().await;
    let sql = format!("begin; select from syncfleet.{rows} for update");
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut holder).await.unwrap();
    holder
}

async fn enqueue_teams(fleet: &Fleet, first: i32, last: i32) {
    let each = "syncfleet.enqueue('teams', jsonb_build_object('n', n))";
    fleet.execute(&format!("select {each} from generate_series({first}, {last}) n")).await;
}

async fn assert_all_succeed_with_nothing_spent(fleet: &Fleet) {
    fleet.wait_until_idle().await;
    let spent = "syncfleet.jobs where outcome <> 'succeeded' or attempts <> 1 or token <> 1";
    assert_eq!(fleet.count(spent).await, 0);
}

#[tokio::test]
async fn commits_of_locked_scopes_keep_neither_other_commits_nor_slots_waiting() {
    let (fleet, provider, gate) = start().await;
    let worker = fleet.command(&["worker", "--concurrency", "20"]);
    let _processes = (worker.start().await, fleet.coordinator().await);
    enqueue_teams(&fleet, 1, 20).await;
    provider.wait_for_calls(20).await;
    let holder = lock(&fleet, "scopes").await;

    gate.open();

    eventually("a commit to wait", async || fleet.count(WAITING).await > 0).await;
    fleet.wait_for_state(fleet.enqueue("send", json!({})).await, "succeeded").await;
    assert!(fleet.count(WAITING).await <= 2);
    drop(holder);
    assert_all_succeed_with_nothing_spent(&fleet).await;
}

#[tokio::test]
async fn hundreds_of_locked_scopes_and_jobs_keep_no_other_job_from_starting() {
    let (fleet, _provider, gate) = start().await;
    gate.open();
    let _coordinator = fleet.coordinator().await;
    enqueue_teams(&fleet, 1, 200).await;
    fleet.execute("select syncfleet.enqueue('send') from generate_series(1, 100)").await;
    fleet.wait_for_count("syncfleet.jobs where routed", 300).await;
    let holders = (lock(&fleet, "scopes").await, lock(&fleet, "jobs where task = 'send'").await);
    enqueue_teams(&fleet, 201, 205).await;
    fleet.enqueue("send", json!({})).await;

    let _worker = fleet.worker().await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 6).await;
    drop(holders);
    assert_all_succeed_with_nothing_spent(&fleet).await;
}

#[tokio::test]
async fn the_relay_passes_over_more_locked_scopes_than_a_batch_holds() {
    let (fleet, _provider, gate) = start().await;
    gate.open();
    let _processes = (fleet.worker().await, fleet.coordinator().await);
    enqueue_teams(&fleet, 1, 150).await;
    fleet.wait_until_idle().await;
    let holder = lock(&fleet, "scopes").await;
    enqueue_teams(&fleet, 1, 150).await;

    let free = fleet.enqueue("teams", json!({"n": 151})).await;

    fleet.wait_for_state(free, "succeeded").await;
    drop(holder);
    assert_all_succeed_with_nothing_spent(&fleet).await;
}

#[tokio::test]
async fn a_locked_follower_keeps_only_its_own_scope_from_being_routed() {
    let (fleet, _provider, _gate) = start().await;
    let _coordinator = fleet.coordinator().await;
    fleet.enqueue("teams", json!({"n": 1})).await;
    let follower = fleet.enqueue("teams", json!({"n": 1})).await;
    fleet.wait_for_count("syncfleet.jobs where routed", 2).await;
    let holder = lock(&fleet, &format!("jobs where id = {follower}")).await;

    enqueue_teams(&fleet, 1, 3).await;

    fleet.wait_for_count("syncfleet.jobs where routed", 4).await;
    drop(holder);
    fleet.wait_for_state(follower, "superseded").await;
}

#[tokio::test]
async fn requests_for_locked_scopes_hold_no_other_scope_and_few_connections() {
    let (fleet, _provider, _gate) = start().await;
    let coordinator = fleet.coordinator().await;
    enqueue_teams(&fleet, 1, 40).await;
    fleet.wait_for_count("syncfleet.jobs where routed", 40).await;
    let holder = lock(&fleet, "scopes where params ->> 'n' not in ('1', '9')").await;
    let url = coordinator.url().await;
    let post = |path: String| http().post(format!("{url}/v1/{path}")).json(&json!({})).send();

    let cancels =
        Vec::from_iter((2..=30).map(|run| tokio::spawn(post(format!("runs/{run}/cancel")))));
    let mut cancel_all = fleet.command(&["cancel", "--task", "teams"]).spawn();

    fleet.wait_for_count("syncfleet.runs where state = 'cancelled'", 2).await;
    assert_eq!(post("tasks/send/runs".into()).await.unwrap().status(), 202);
    drop(holder);
    for cancel in cancels {
        assert!(cancel.await.unwrap().unwrap().status().is_success());
    }
    assert!(cancel_all.wait().await.success());
    assert_eq!(fleet.count("syncfleet.runs where state = 'cancelled'").await, 40);
}

#[tokio::test]
async fn a_run_for_a_scope_that_stays_locked_is_refused_with_the_cause() {
    let fleet = Fleet::builder("fleet.lease = '1s'\n[sync.teams]").start().await;
    let first = fleet.run("teams", &[]).await;
    fleet.cli(&["cancel", &first.to_string()]).await.ok();
    let _holder = lock(&fleet, "scopes").await;

    fleet.cli(&["run", "teams"]).await.exits(1).says("teams is locked by another transaction");
}

#[tokio::test]
async fn starts_and_commits_take_scopes_in_byte_order_under_any_collation() {
    let (fleet, _provider, _gate) = start().await;
    // As under en-US, `n=a` now sorts before `n=B`. In bytes, and so in Rust, it comes after.
    fleet
        .execute(
            r#"drop view syncfleet.runs, syncfleet.scope_status;
               alter table syncfleet.jobs alter scope type text collate "en-US-x-icu";
               alter table syncfleet.scopes alter scope type text collate "en-US-x-icu";
               select syncfleet.start_sync('teams', 'teams:n=' || n, '{}', 'manual', null, null, false)
               from unnest('{a, B}'::text[]) n"#,
        )
        .await;
    let handed_back = r#"'{"event": "handed_back"}'"#;
    for statement in [
        "start_jobs('{1, 2}', '{teams, teams}', gen_random_uuid(), 'test', 0, 3, true)".to_owned(),
        format!("commit_jobs('{{1, 2}}', '{{1, 1}}', array[{handed_back}, {handed_back}], null)"),
    ] {
        let holder = lock(&fleet, "scopes where scope = 'teams:n=B'").await;
        let sql = format!("select from syncfleet.{statement}");
        let check = async {
            fleet.wait_for_count(WAITING, 1).await;
            let free =
                fleet.count("(select from syncfleet.scopes for update skip locked) free").await;
            drop(holder);
            free
        };
        assert_eq!(tokio::join!(fleet.execute(&sql), check).1, 1, "{statement} holds n=a");
    }
}

#[tokio::test]
async fn a_batch_of_the_api_holds_no_scope_while_it_waits_for_another() {
    let (fleet, _provider, _gate) = start().await;
    let earlier = fleet.run("teams", &["n=2"]).await;
    fleet.cli(&["cancel", &earlier.to_string()]).await.ok();
    let coordinator = fleet.coordinator().await;
    let url = format!("{}/v1/tasks/teams/runs", coordinator.url().await);
    let holder = lock(&fleet, "scopes").await;
    let both = json!([{"params": {"n": 1}}, {"params": {"n": 2}}]);
    let batch = tokio::spawn(http().post(&url).json(&both).send());
    eventually("the batch to wait", async || fleet.count(WAITING).await > 0).await;

    fleet.run("teams", &["n=1"]).await;

    drop(holder);
    assert_eq!(batch.await.unwrap().unwrap().status(), 409);
    assert_eq!(fleet.count("syncfleet.runs").await, 2);
}

#[tokio::test]
async fn the_sweeper_and_retention_pass_over_what_is_locked() {
    let fleet = Fleet::builder("fleet = { keep = '1h', lease = '5m' }\n[sync.teams]").start().await;
    // Runs 1 and 2 were stopped, and 3 and 4 ended long ago. Each has one part.
    fleet
        .execute(
            "insert into syncfleet.scopes select 'teams:n=' || n, 'teams', '{}' from generate_series(1, 4) n;
             insert into syncfleet.jobs (task, origin, scope, phase, stop, outcome, finished_at)
             select 'teams', 'manual', 'teams:n=' || n, 'parts', 'cancelled', 'cancelled',
                    now() - (n > 2)::int * interval '1 day'
             from generate_series(1, 4) n;
             insert into syncfleet.jobs (run_id, role, task, origin, scope, outcome)
             select id, 'part', task, origin, scope, case when id > 2 then outcome end from syncfleet.jobs;
             insert into syncfleet.sweeps values (1), (2)",
        )
        .await;
    let _holders = (
        lock(&fleet, "scopes where scope = 'teams:n=1'").await,
        lock(&fleet, "jobs where run_id = 3").await,
    );

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.jobs where run_id = 2 and outcome = 'cancelled'", 1).await;
    fleet.wait_for_count("syncfleet.jobs where 4 in (id, run_id)", 0).await;
    assert_eq!(fleet.count("syncfleet.jobs where 3 in (id, run_id)").await, 2);
}
