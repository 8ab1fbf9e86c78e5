//! Why runs and scopes wait, as `show`, `status` and the API say it, and `status` of a wide fleet.

use sqlx::Executor;

use crate::support::*;

const CONFIG: &str = r#"
[provider.api]
url = "${PROVIDER_URL}"
timeout = "10m"

[sync.shops]
params = ["shop"]
stale_after = "1h"
schedule = [{ every = "1s", when = "select shop from wanted" }, { cron = "0 0 29 2 *", params = { shop = "leap" } }]
then = [{ task = "stock" }]

[sync.stock]
params = ["shop"]

[action.edit]
provider = "api"
lock = "issue"
path = "/hang"
"#;

async fn fleet() -> (Fleet, Provider) {
    let provider = Provider::start(|_| std::future::pending::<Response>()).await;
    (Fleet::start(CONFIG, "create table wanted (shop text)", &provider).await, provider)
}

async fn run_waits_for(fleet: &Fleet, run: i64, reason: &str) -> Value {
    eventually(reason, async || {
        let waiting = fleet.cli_json(&["show", &run.to_string()]).await["waiting"].take();
        if waiting["reason"] == reason { Ok(waiting) } else { Err(waiting) }
    })
    .await
}

async fn scope_waits_for(fleet: &Fleet, scope: &str, reason: &str) -> Value {
    eventually(reason, async || {
        let syncs = fleet.cli_json(&["status"]).await["syncs"]["items"].take();
        let sync = syncs.as_array().unwrap().iter().find(|sync| sync["scope"] == scope).cloned();
        sync.filter(|sync| sync["waiting"]["reason"] == reason).ok_or(syncs)
    })
    .await
}

#[tokio::test]
async fn a_runs_reason_follows_what_is_in_its_way_and_is_the_same_in_show_and_the_api() {
    let (fleet, provider) = fleet().await;
    let holder = fleet.run("edit", &[]).await;
    run_waits_for(&fleet, holder, "no_worker").await;
    let mut other = fleet.connect().await;
    other.execute("begin; select from syncfleet.jobs for update").await.unwrap();
    let locked = run_waits_for(&fleet, holder, "lock").await;
    assert!(locked["message"].as_str().unwrap().contains("locked by process"), "{locked}");
    other.execute("rollback").await.unwrap();

    let _worker = fleet.worker().await;
    provider.wait_for_calls(1).await;
    assert_eq!(fleet.cli_json(&["show", &holder.to_string()]).await["waiting"], Value::Null);
    let later = fleet.scalar("select syncfleet.enqueue('edit', run_at => '2100-01-01Z')").await;
    assert_eq!(run_waits_for(&fleet, later, "not_due").await["until"], "2100-01-01T00:00:00.000Z");
    let run = fleet.enqueue("edit", json!({})).await;
    run_waits_for(&fleet, run, "no_coordinator").await;

    let coordinator = fleet.coordinator().await;
    let behind = run_waits_for(&fleet, run, "lock").await;
    assert_eq!(behind["run_id"], holder);
    let asked = http().get(format!("{}/v1/runs/{run}", coordinator.url().await)).send().await;
    assert_eq!(asked.unwrap().json::<Value>().await.unwrap()["waiting"], behind);
    fleet.cli(&["show", &run.to_string()]).await.ok().says("holds its lock issue");
    for (name, reason) in [("api", "paused"), ("edit", "task_paused")] {
        fleet.cli(&["pause", name]).await.ok();
        run_waits_for(&fleet, run, reason).await;
    }
}

#[tokio::test]
async fn a_stale_scope_says_why_nothing_starts_it() {
    let (fleet, _provider) = fleet().await;
    let scopes = "
        insert into syncfleet.scopes (scope, task, params, last_success_at)
        select task || ':shop=' || shop, task, jsonb_build_object('shop', shop), now() - interval '9 days'
        from (values ('shops', 'a'), ('shops', 'leap'), ('stock', 'a'), ('gone', 'a')) scope (task, shop)";
    fleet.execute(scopes).await;
    scope_waits_for(&fleet, "shops:shop=a", "no_coordinator").await;
    scope_waits_for(&fleet, "gone:shop=a", "not_configured").await;
    fleet.cli(&["status"]).await.ok().says("no schedule starts it, only a success of shops");

    let _coordinator = fleet.coordinator().await;
    let left_out = scope_waits_for(&fleet, "shops:shop=a", "not_returned").await;
    assert_eq!(left_out["next_tick_at"], Value::Null);
    let leap = scope_waits_for(&fleet, "shops:shop=leap", "not_due").await;
    assert!(leap["next_tick_at"].as_str().unwrap().contains("-02-29T"), "{leap}");

    fleet.execute("alter table wanted rename to hidden").await;
    scope_waits_for(&fleet, "shops:shop=a", "tick_failed").await;
    fleet.execute("insert into hidden values ('a'); alter table hidden rename to wanted").await;
    let started = scope_waits_for(&fleet, "shops:shop=a", "no_worker").await;
    assert!(started["next_tick_at"].is_string(), "{started}");
}

#[tokio::test]
async fn status_of_twenty_thousand_scopes_is_short_with_trouble_first_and_can_show_the_rest() {
    let (fleet, _provider) = fleet().await;
    let scopes = "
        insert into syncfleet.scopes (scope, task, params, last_success_at)
        select 'stock:shop=' || n, 'stock', jsonb_build_object('shop', n), now() - (n between 98 and 99)::int * interval '9 days'
        from generate_series(1, 20000) n;
        insert into syncfleet.failures
        select 'stock:shop=9999', 'item=' || n, 1, 1, syncfleet.failure('auth', 'no') from generate_series(1, 30) n;
        select syncfleet.enqueue('typo' || n) from generate_series(1, 25) n";
    fleet.execute(scopes).await;

    let short = fleet.cli(&["status"]).await.ok();
    let short = short
        .says("20,001 scopes, 3 in trouble. These are the first 20")
        .says("and 5 more, with --all");
    let lines = Vec::from_iter(short.stdout.lines());
    let first = Vec::from_iter(lines[1..4].iter().filter_map(|line| line.split(' ').next()));
    assert_eq!(first, ["stock:shop=9999", "stock:shop=98", "stock:shop=99"]);
    assert!(lines.len() < 80, "{}", short.stdout);
    assert!(
        lines.iter().any(|line| line.split_whitespace().take(4).eq(["stock", "20,000", "1", "2"]))
    );

    assert_eq!(
        fleet.cli_json(&["status"]).await["syncs"]["items"].as_array().unwrap().len(),
        20_001
    );
    fleet
        .execute("delete from syncfleet.scopes where length(scope) > length('stock:shop=99')")
        .await;
    let all = fleet.cli(&["status", "--all", "--task=stock"]).await.ok().stdout;
    assert_eq!(all.lines().filter(|line| line.starts_with("stock:")).count(), 99);
    assert!(!all.contains("shops:") && !all.contains("--all"), "{all}");
    fleet.cli(&["status", "--task=stok"]).await.exits(2).says("stock");
}
