//! A database that comes back at an earlier time wins.

use super::*;
use crate::budget::{budget, now_ms};

#[tokio::test]
async fn runs_enqueued_after_a_restore_inherit_nothing_and_pauses_follow_the_database() {
    let (fleet, provider) = start().await;
    fleet.cli(&["pause", "other"]).await.ok();
    let backup = copy_of(&fleet).await;
    let _processes = (fleet.worker().await, fleet.coordinator().await);
    let later = "select syncfleet.enqueue('ping', run_at => now() + interval '1 day')";
    fleet.execute(&format!("{later} from generate_series(1, 20)")).await;
    eventually("the entries", async || queued(&fleet).await.len() == 40).await;
    fleet.cli(&["resume", "other"]).await.ok();
    fleet.cli(&["pause", "api"]).await.ok();

    // The application is first to reach the restored database, and gets the same ids again.
    backup.execute("select syncfleet.enqueue('pong')").await;
    backup.execute("select syncfleet.enqueue('ping') from generate_series(1, 10)").await;
    overwrite(&fleet, &backup).await;

    provider.wait_for_calls(10).await;
    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 10).await;
    assert_eq!(provider.targets(), ["/ping"; 10]);
    assert_eq!(queued(&fleet).await, [""; 0]);
    fleet.cli(&["resume", "other"]).await.ok();
    fleet.wait_for_state(1, "succeeded").await;
}

#[tokio::test]
async fn a_worker_alone_takes_up_what_a_restored_database_still_owes() {
    let (fleet, provider) = start().await;
    enqueue_many(&fleet, "ping", 3).await;
    let backup = copy_of(&fleet).await;
    let _worker = fleet.worker().await;
    fleet.wait_until_idle().await;

    overwrite(&fleet, &backup).await;

    provider.wait_for_calls(6).await;
    fleet.wait_until_idle().await;
}

#[tokio::test]
async fn a_hold_that_was_cleared_after_the_backup_is_back() {
    let (fleet, _provider) = start().await;
    let until = now_ms() + 3_600_000;
    fleet.execute(&format!("insert into syncfleet.budgets values ('api', {until}, 'quota')")).await;
    let backup = copy_of(&fleet).await;
    fleet.cli(&["resume", "api", "--clear-hold"]).await.ok();
    assert_eq!(budget(&fleet, "hold_until").await, 0);

    overwrite(&fleet, &backup).await;
    let _worker = fleet.worker().await;

    eventually("the hold", async || budget(&fleet, "hold_until").await == until).await;
}

#[tokio::test]
async fn a_lease_on_a_run_that_the_restore_took_away_frees_its_lock_and_never_returns() {
    let gate = Gate::closed();
    let provider = Provider::start(move |_| async move {
        gate.pass().await;
        Json(json!({}))
    })
    .await;
    let config = CONFIG.replace("path = \"/ping\"", "path = '/ping'\nlock = '{{ account }}'");
    let fleet =
        Fleet::start(&config.replace("[fleet]", "[fleet]\nlease = '10m'"), "", &provider).await;
    let backup = copy_of(&fleet).await;
    let mut worker = fleet.worker().await;
    fleet.run("ping", &["account=old"]).await;
    provider.wait_for_calls(1).await;
    worker.kill().await;

    overwrite(&fleet, &backup).await;
    fleet.run("ping", &["account=new"]).await;

    let left = ["EXISTS", "syncfleet:{api}:running", "syncfleet:{api}:lock:old"];
    assert_eq!(fleet.redis::<i64>(&left).await, 0);
    assert_eq!(queued(&fleet).await[0], "run=000000001 task=ping lock=new");
}
