//! `renamed_from` and `part_key`: a new name costs no call.

use super::shop::{PROVIDER, calls_from, shop, sync, watermarks};
use crate::support::*;

const REPOS: &str = "create table repos (id int, name text);
                     insert into repos values (1, 'a:b'), (2, 'b'), (3, repeat('long', 99))";
const EACH: &str = "each = 'select id, name as about from repos'";

#[tokio::test]
async fn a_renamed_sync_fetches_nothing_again_during_the_rollout_or_after() {
    let mended = Gate::closed();
    let provider = shop(mended).await;
    let config = |[orders, issues]: [&str; 2], [was_orders, was_issues]: [&str; 2]| {
        let orders = sync(orders, &format!("params = ['id']\n{was_orders}"));
        let issues = sync(issues, &format!("{EACH}\n{was_issues}"));
        format!("fleet.rescan = '200ms'\n{PROVIDER}{orders}{issues}")
    };
    let old = config(["orders", "issues"], ["", ""]);
    let renamed = ["renamed_from = 'orders'", "renamed_from = 'issues'"];
    let fleet = Fleet::start(&old, REPOS, &provider).await;
    let run_old = async |arguments: &[&str]| {
        fleet.command(&[&["run", "--wait"], arguments].concat()).config(&old).output().await.ok();
    };
    let (mut old_worker, mut old_coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    for arguments in
        [&["issues"][..], &["orders", "id=1"], &["orders", "id=2"], &["orders", "id=3"]]
    {
        run_old(arguments).await;
    }
    let retrying = fleet.enqueue("orders", json!({ "id": 500 })).await;
    let due = fleet.wait_for_state(retrying, "retrying").await["next_attempt_at"].take();

    // Both configs run, and neither takes anything from the other.
    fleet.write("syncfleet.toml", &config(["sales", "tickets"], renamed));
    let (mut worker, _coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    let before = provider.count();
    fleet.cli(&["run", "sales", "id=1", "--wait"]).await.ok();
    fleet.cli(&["run", "tickets", "--wait"]).await.ok();
    run_old(&["orders", "id=1"]).await;
    fleet.cli(&["watermarks", "sales", "id=3", "--reset"]).await.ok();
    assert_eq!(fleet.run_row(retrying).await["state"], "retrying");

    tokio::join!(old_worker.terminate(), old_coordinator.terminate());
    fleet.wait_for_count("syncfleet.scopes where task in ('orders', 'issues')", 0).await;
    let successor = fleet.wait_for_state(retrying, "superseded").await["superseded_by"].take();
    let successor = fleet.run_row(successor.as_i64().unwrap()).await;
    assert_eq!((&successor["task"], &successor["next_attempt_at"]), (&json!("sales"), &due));
    let status = fleet.cli_json(&["status"]).await;
    let status = status["syncs"]["items"].as_array().unwrap().iter();
    let status = status.map(|it| format!("{} {}", it["scope"], it["status"]).replace('"', ""));
    assert_eq!(
        Vec::from_iter(status),
        ["sales:id=1 ok", "sales:id=2 ok", "sales:id=3 ok", "sales:id=500 failed", "tickets ok"]
    );
    eventually("Redis to be empty", async || leftovers(&fleet).await.is_empty()).await;

    // An application may go on using the old name.
    let enqueued = fleet.enqueue("orders", json!({ "id": 1 })).await;
    let successor = fleet.wait_for_state(enqueued, "superseded").await["superseded_by"].take();
    fleet.wait_for_state(successor.as_i64().unwrap(), "succeeded").await;

    // The key has done its work.
    worker.terminate().await;
    fleet.write("syncfleet.toml", &config(["sales", "tickets"], ["", ""]));
    let _worker = fleet.worker().await;
    mended.open();
    for id in ["id=2", "id=3", "id=500"] {
        fleet.cli(&["run", "sales", id, "--wait"]).await.ok();
    }
    let ones = ["/1?since=10"; 4];
    let others = ["/2?since=20", "/2?since=20", "/3?since=0", "/3?since=30", "/500?since=0"];
    assert_eq!(calls_from(&provider, before), [&ones[..], &others].concat());
    assert_eq!(fleet.count("syncfleet.failures").await, 0);
}

#[tokio::test]
async fn with_a_part_key_other_columns_may_change_and_nothing_is_fetched_again() {
    let mended = Gate::closed();
    let provider = shop(mended).await;
    let config = |more: &str| format!("{PROVIDER}{}", sync("issues", &format!("{EACH}\n{more}")));
    let fleet = Fleet::start(&config(""), REPOS, &provider).await;
    let (mut old_worker, _coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    fleet.execute("insert into repos values (500, 'flaky')").await;
    let retrying = fleet.enqueue("issues", json!({})).await;
    fleet.wait_for_state(retrying, "retrying").await;
    old_worker.terminate().await;
    mended.open();

    // The key comes only after the first renaming, and beside a worker of another config.
    fleet.write("syncfleet.toml", &config("part_key = ['id']"));
    let _worker = fleet.worker().await;
    let other = "insert into syncfleet.workers values ('old', 'old', now(), '{}', '{issues}', 1, 0, now(), 'infinity')";
    fleet.execute(&format!("{other}; update repos set name = 'renamed' where id = 1")).await;
    let before = provider.count();
    fleet.cli(&["run", "issues", "--wait"]).await.ok();
    assert_eq!(
        calls_from(&provider, before),
        ["/1?since=10", "/2?since=20", "/3?since=30", "/500?since=0"]
    );
    assert_eq!(fleet.run_row(retrying).await["state"], "superseded");
    assert_eq!(fleet.count("syncfleet.failures").await, 0);
    assert_eq!(
        watermarks(&fleet, &["issues", "--part", "id=2"]).await,
        ["issues about=b:id=2 20", "issues id=2 20"]
    );

    fleet.execute("delete from syncfleet.workers where id = 'old'; update repos set name = 'again' where id <> 3").await;
    let before = provider.count();
    fleet.cli(&["run", "issues", "--wait"]).await.ok();
    assert_eq!(
        calls_from(&provider, before),
        ["/1?since=10", "/2?since=20", "/3?since=30", "/500?since=5000"]
    );
    assert_eq!(
        watermarks(&fleet, &["issues"]).await,
        ["issues id=1 10", "issues id=2 20", "issues id=3 30", "issues id=500 5000"]
    );

    fleet.execute("insert into repos values (1, 'again')").await;
    fleet.cli(&["run", "issues", "--wait"]).await.ok();
    fleet.execute("insert into repos values (2, 'another')").await;
    fleet.cli(&["run", "issues", "--wait"]).await.exits(1).says("different rows for the part id=2");
    for command in [&["check"][..], &["try", "issues"]] {
        let output = fleet.command(command).config(&config("part_key = 'name'")).output().await;
        output.exits(2).says("`each` has no column `name` for `part_key`; the choices are");
    }
}

#[tokio::test]
async fn the_new_name_runs_an_on_failure_that_the_old_one_left() {
    let config =
        |name| format!("[sync.{name}]\non_failure = 'insert into failed values (:run_id)'\n");
    let fleet =
        Fleet::builder(&config("old")).setup("create table failed (run bigint)").start().await;
    let run = fleet.run("old", &[]).await;
    fleet.cli(&["cancel", &run.to_string()]).await.ok();

    fleet.write("syncfleet.toml", &(config("new") + "renamed_from = 'old'"));
    let _processes = tokio::join!(fleet.worker(), fleet.coordinator());

    fleet.wait_for_count(&format!("failed where run = {run}"), 1).await;
    eventually("Redis to be empty", async || leftovers(&fleet).await.is_empty()).await;
}

#[tokio::test]
async fn parts_that_a_part_key_merges_inherit_no_watermark() {
    let provider = shop(Gate::closed()).await;
    let config = sync("issues", "each = 'select 9 as id'\npart_key = ['id']");
    let fleet = Fleet::start(&format!("{PROVIDER}{config}"), "", &provider).await;
    let stored = "('issues', 'branch=a:id=9', '80'), ('issues', 'branch=b:id=9', '10')";
    fleet.execute(&format!("insert into syncfleet.watermarks values {stored}")).await;
    let _worker = fleet.worker().await;

    fleet.cli(&["run", "issues", "--wait"]).await.ok();

    assert_eq!(provider.targets(), ["/9?since=0"]);
}
