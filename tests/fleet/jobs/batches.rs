//! `each` for actions, and `after = "any"`.

use std::collections::BTreeSet;

use super::*;

const TASKS: &str = r#"
[action.import]
provider = "api"
lock = "batch"
each = "select generate_series(1, cast(:size as integer)) as id"
method = "POST"
path = "/{{ id }}"
sql = "insert into items values (:id)"
on_success = "insert into notes (note) values (jsonb_build_object('on_success', cast(:result as jsonb)))"
then = ["cheer", { task = "report", after = "any" }]

[sync.children]
provider = "api"
each = "select generate_series(1, 3) as id"
path = "/{{ id }}"
then = ["cheer", { task = "report", after = "any", when = "select where cast(:result as jsonb) -> 'succeeded' > '0'" }]

[action.cheer]
sql = "insert into notes (note) values ('\"cheer\"')"

[action.report]
sql = "insert into notes (note) values (:previous)"
"#;

async fn fleet(provider: &Provider) -> Fleet {
    builder(TASKS, provider)
        .setup(&format!("{SETUP}; create table items (id integer)"))
        .start()
        .await
}

/// Refuses the second part until it is mended.
async fn provider(mended: Gate) -> Provider {
    Provider::start(move |call| async move {
        if call.path == "/2" && !mended.is_open() { StatusCode::NOT_FOUND } else { StatusCode::OK }
    })
    .await
}

fn counts(succeeded: u32, failed: u32) -> Value {
    json!({ "total": succeeded + failed, "succeeded": succeeded, "failed": failed })
}

#[tokio::test]
async fn a_batch_ends_once_with_its_counts_and_a_retry_repeats_only_what_failed() {
    let mended = Gate::closed();
    let provider = provider(mended).await;
    let fleet = fleet(&provider).await;
    let _workers = fleet.workers(2).await;

    let run = fleet.run("import", &["size=40"]).await;

    let failed = fleet.wait_for_state(run, "failed").await;
    assert_eq!((&failed["parts"], &failed["error"]["uncertain"]), (&counts(39, 1), &json!(true)));
    assert_nothing_is_left(&fleet).await;
    assert_eq!(notes(&fleet).await, json!([counts(39, 1)]));
    let key = |call: &Call| (call.header("idempotency-key").unwrap().to_owned(), call.path.clone());
    let keys = BTreeSet::from_iter(provider.calls().iter().map(key));
    assert_eq!(BTreeSet::from_iter(keys.iter().map(|(key, _)| key)).len(), 40);

    mended.open();
    fleet.execute("truncate notes").await;
    fleet.cli(&["retry", &run.to_string()]).await.ok();

    assert_nothing_is_left(&fleet).await;
    let repeated = Vec::from_iter(provider.calls()[40..].iter().map(key));
    assert!(
        repeated.len() == 1 && repeated[0].1 == "/2" && keys.contains(&repeated[0]),
        "{repeated:?}"
    );
    assert_eq!(fleet.scalar::<i64>("select sum(id) from items").await, 820);
    let notes = notes(&fleet).await.as_array().unwrap().clone();
    assert_eq!((notes.len(), &notes[0]), (3, &json!({ "on_success": counts(40, 0) })));
    assert!(notes.contains(&counts(40, 0)) && notes.contains(&json!("cheer")), "{notes:?}");
}

#[tokio::test]
async fn a_cancelled_batch_starts_nothing_more_and_an_empty_one_succeeds() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| gate.pass()).await;
    let fleet = fleet(&provider).await;
    let _worker = fleet.command(&["worker", "--concurrency", "2"]).start().await;
    let run = fleet.run("import", &["size=30"]).await;
    provider.wait_for_calls(2).await;

    fleet.cli(&["cancel", &run.to_string()]).await.ok();

    assert_eq!(fleet.wait_for_state(run, "cancelled").await["parts"]["total"], 30);
    assert_nothing_is_left(&fleet).await;
    assert_eq!((provider.count(), notes(&fleet).await), (2, json!([])));
    fleet.cli(&["run", "import", "size=0", "--wait"]).await.ok();
    assert_eq!(fleet.count("notes").await, 3);
}

#[tokio::test]
async fn one_deleted_parent_stops_only_the_follow_ups_that_need_every_part() {
    let provider = provider(Gate::closed()).await;
    let fleet = fleet(&provider).await;
    let _worker = fleet.worker().await;

    let run = fleet.run("children", &[]).await;

    fleet.wait_for_state(run, "failed").await;
    assert_nothing_is_left(&fleet).await;
    assert_eq!(notes(&fleet).await, json!([counts(2, 1)]));
}

#[tokio::test]
async fn try_shows_the_request_of_a_part() {
    let provider = Provider::ok().await;
    let fleet = fleet(&provider).await;

    fleet.cli(&["try", "import", "size=3"]).await.ok().says("/1\n");
    fleet.cli(&["try", "import", "--part", "id=7"]).await.ok().says("/7\n");

    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn a_batch_whose_parts_keep_failing_needs_attention() {
    let provider = Provider::start(|_| async { StatusCode::BAD_GATEWAY }).await;
    let fleet = builder(TASKS, &provider).env("RETRY", "1h").start().await;
    let _worker = fleet.worker().await;

    fleet.wait_for_state(fleet.run("import", &["size=3"]).await, "retrying").await;

    let status = fleet.cli(&["status"]).await.ok().stdout;
    assert!(
        status.lines().any(|line| line.contains("1 retrying") && line.contains("502")),
        "{status}"
    );
}
