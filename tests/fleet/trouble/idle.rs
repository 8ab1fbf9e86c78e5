//! What a coordinator asks of the stores while there is little to do, and that it still misses nothing.

use sqlx::Executor;

use crate::support::*;

const CONFIG: &str = r#"
fleet.rescan = "200ms"
action.note = {}
sync.teams = { sql = "select 1" }
match.party = { sides = ["owner", "member"], start = "note" }
"#;

async fn counting_fleet(config: &str) -> Fleet {
    let database =
        Database::on_own_server(&["--shared_preload_libraries=pg_stat_statements"]).await;
    let builder = Fleet::builder(config).database(database);
    builder.setup("create extension pg_stat_statements").start().await
}

async fn start_counting(fleet: &Fleet) {
    fleet.execute("select pg_stat_statements_reset()").await;
}

/// Adds up a column over the statements that contain `text`.
async fn counted(fleet: &Fleet, column: &str, text: &str) -> i64 {
    let like = format!("query like '%{text}%' and query not like '%pg_stat_statements%'");
    let sql =
        format!("select coalesce(sum({column}), 0)::bigint from pg_stat_statements where {like}");
    fleet.scalar(&sql).await
}

async fn passes(coordinator: &Process, service: &str) -> i64 {
    let metrics = http().get(format!("{}/metrics", coordinator.url().await)).send().await.unwrap();
    let series =
        format!(r#"syncfleet_service_pass_seconds_count{{name="{service}",outcome="ok"}} "#);
    let text = metrics.text().await.unwrap();
    text.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()).unwrap_or(0)
}

async fn let_pass(coordinator: &Process, service: &str, count: i64) {
    let enough = passes(coordinator, service).await + count;
    eventually(service, async || passes(coordinator, service).await >= enough).await;
}

async fn wait_until_queued(fleet: &Fleet, task: &str, jobs: i64) {
    let queue = format!("syncfleet:{{default}}:queue:{task}");
    eventually("the queue", async || fleet.redis::<i64>(&["ZCARD", &queue]).await == jobs).await;
}

#[tokio::test]
async fn rows_that_an_old_snapshot_keeps_are_not_read_again_and_again() {
    const BUFFERS: &str = "shared_blks_hit + shared_blks_read";
    let fleet = counting_fleet(CONFIG).await;
    // It writes too, and so holds back the oldest open transaction.
    let mut report = fleet.connect().await;
    report
        .execute("begin isolation level repeatable read; select pg_current_xact_id()")
        .await
        .unwrap();
    fleet.execute("select syncfleet.enqueue('note') from generate_series(1, 10000)").await;
    fleet.execute("update syncfleet.jobs set routed = true").await;
    fleet.execute("update syncfleet.jobs set outcome = 'cancelled', finished_at = now()").await;
    fleet.execute("analyze syncfleet.jobs").await;
    start_counting(&fleet).await;
    fleet.count("syncfleet.jobs where task = 'note' and outcome is null and not routed").await;
    let one_walk = counted(&fleet, BUFFERS, "not routed").await;
    let _coordinator = fleet.coordinator().await;
    let rescans = async || counted(&fleet, "calls", "from syncfleet.quotas").await;
    eventually("the first rescans", async || rescans().await >= 3).await;

    start_counting(&fleet).await;
    eventually("more rescans", async || rescans().await >= 10).await;
    let idle = counted(&fleet, BUFFERS, "outcome is null").await;
    start_counting(&fleet).await;
    for jobs in 1..=10 {
        fleet.enqueue("note", json!({})).await;
        wait_until_queued(&fleet, "note", jobs).await;
    }
    let relaying = counted(&fleet, BUFFERS, "not routed").await;

    assert!(one_walk > 200, "{one_walk}");
    assert!(idle < 5 * one_walk, "{idle} buffers while idle, and {one_walk} in one walk");
    assert!(relaying < 5 * one_walk, "{relaying} buffers for ten runs, and {one_walk} in one walk");
}

#[tokio::test]
async fn a_run_is_relayed_however_late_it_commits_or_comes_due() {
    const KEYED: &str = "begin; select syncfleet.enqueue('note', idempotency_key => 'k')";
    let fleet = Fleet::builder(CONFIG).start().await;
    let coordinator = fleet.coordinator().await;
    let (mut early, mut rival) = (fleet.connect().await, fleet.connect().await);
    let mut blocked = fleet.connect().await;
    early.execute("begin; select syncfleet.enqueue('note')").await.unwrap();
    rival.execute(KEYED).await.unwrap();

    // This one has read the clock and taken its id long before it writes anything.
    let overtake = async {
        let waiting =
            "pg_stat_activity where datname = current_database() and wait_event = 'transactionid'";
        fleet.wait_for_count(waiting, 1).await;
        fleet.enqueue("note", json!({})).await;
        wait_until_queued(&fleet, "note", 1).await;
        let_pass(&coordinator, "relay", 3).await;
        rival.execute("rollback").await.unwrap();
    };
    tokio::join!(blocked.execute(KEYED), overtake).0.unwrap();
    for (jobs, mut transaction) in [(2, blocked), (3, early)] {
        let_pass(&coordinator, "relay", 3).await;
        transaction.execute("commit").await.unwrap();
        wait_until_queued(&fleet, "note", jobs).await;
    }

    fleet.execute("select syncfleet.enqueue('teams', run_at => now() + interval '1 day')").await;
    let_pass(&coordinator, "relay", 3).await;
    fleet.execute("select syncfleet.enqueue('teams', run_at => now() + interval '1 second')").await;
    wait_until_queued(&fleet, "teams", 1).await;
    assert_eq!(fleet.count("syncfleet.jobs where not routed").await, 1);
}

#[tokio::test]
async fn a_run_that_comes_due_in_an_idle_fleet_is_rescanned() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let _coordinator = fleet.coordinator().await;
    fleet
        .execute("select syncfleet.enqueue('teams', run_at => now() + interval '2 seconds')")
        .await;
    wait_until_queued(&fleet, "teams", 1).await;

    fleet.redis::<()>(&["DEL", "syncfleet:{default}:queue:teams"]).await;

    wait_until_queued(&fleet, "teams", 1).await;
}

#[tokio::test]
async fn providers_tasks_and_schedules_with_nothing_to_do_cost_no_statement_each() {
    const WIDTH: i64 = 200;
    let one = |n| {
        format!(
            "provider.p{n}.url = 'http://127.0.0.1:1'
             sync.t{n} = {{ provider = 'p{n}', path = '/', schedule = [{{ cron = '0 4 29 2 *' }}] }}\n"
        )
    };
    let config = "fleet.rescan = '1s'\n".to_owned() + &String::from_iter((0..WIDTH).map(one));
    let fleet = counting_fleet(&config).await;
    let _coordinator = fleet.coordinator().await;
    let rescans = async || counted(&fleet, "calls", "sum(hold_version)").await;
    fleet.wait_for_count("syncfleet.schedules", WIDTH).await;
    let restores = async || counted(&fleet, "calls", "from syncfleet.quotas").await;
    eventually("the first rescans", async || restores().await > WIDTH + 20).await;

    start_counting(&fleet).await;
    fleet.redis::<()>(&["CONFIG", "RESETSTAT"]).await;
    // By then, each scheduler has woken and the sampler has been round.
    eventually("more rescans", async || rescans().await >= 12).await;

    let stats: String = fleet.redis(&["INFO", "commandstats"]).await;
    let (_, scripts) = stats.split_once("cmdstat_evalsha:calls=").unwrap();
    let scripts: i64 = scripts.split(',').next().unwrap().parse().unwrap();
    assert!(scripts / rescans().await < WIDTH / 2, "{scripts} scripts");
    let restores = restores().await;
    assert!(restores / rescans().await < WIDTH / 5, "{restores} budgets restored");
    assert_eq!(counted(&fleet, "calls", "with known as").await, 0, "schedules read");
    assert_eq!(counted(&fleet, "calls", "into syncfleet.samples").await, 0, "samples saved");
    assert!(counted(&fleet, "calls", "known (task").await < 10, "tasks were asked after");

    // A pause that Redis was not told of still reaches an idle provider.
    fleet
        .execute("insert into syncfleet.pauses (name, paused, version) values ('p7', true, 1)")
        .await;
    eventually("the pause", async || {
        let paused: Option<String> =
            fleet.redis(&["HGET", "syncfleet:{p7}:budget", "paused"]).await;
        paused.as_deref() == Some("p7")
    })
    .await;
}

#[tokio::test]
async fn a_lone_call_is_tallied_while_its_worker_stays() {
    let provider = Provider::ok().await;
    let config =
        "provider.api.url = '${PROVIDER_URL}'\naction.ping = { provider = 'api', path = '/' }";
    let fleet = Fleet::start(config, "", &provider).await;
    let _worker = fleet.worker().await;

    for calls in 1..=2 {
        fleet.run("ping", &[]).await;

        fleet.wait_for_count("syncfleet.samples, generate_series(1, ok)", calls).await;
    }
}
