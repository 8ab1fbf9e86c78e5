//! A prefix belongs to one database.

use super::*;

#[tokio::test]
async fn a_second_database_is_refused_until_the_prefix_is_handed_over() {
    let (fleet, provider) = start().await;
    enqueue_many(&fleet, "ping", 3).await;
    let entries = queued(&fleet).await;
    let second = migrated(&fleet).await;
    second.execute("select syncfleet.enqueue('ping')").await;

    let processes = [WORKER, COORDINATOR].map(|role| on(&second, &fleet, role).spawn());

    for process in &processes {
        assert_refuses(process, TAKEN).await;
    }
    for command in [&["run", "ping"][..], &["cancel", "1"], &["pause", "api"]] {
        on(&second, &fleet, command).output().await.exits(1).says(TAKEN);
    }
    on(&second, &fleet, &["status"]).output().await.ok().says(TAKEN);
    assert_eq!((queued(&fleet).await, provider.count()), (entries, 0));

    let keys: Vec<String> = fleet.redis(&["KEYS", "syncfleet:{*"]).await;
    for key in &keys {
        fleet.redis::<()>(&["UNLINK", key]).await;
    }
    second.wait_for_count("syncfleet.runs where state = 'succeeded'", 1).await;
    wait_for_readiness(&processes[0], 200).await;
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn a_second_database_is_refused_even_if_it_shares_no_provider() {
    let (fleet, _provider) = start().await;
    fleet.run("ping", &[]).await;
    let second = migrated(&fleet).await;

    let command = on(&second, &fleet, &["run", "ping"])
        .config(&CONFIG.replace("api", "third").replace("other", "fourth"));

    command.output().await.exits(1).says(TAKEN);
}

#[tokio::test]
async fn a_database_swapped_under_a_live_worker_gets_no_call_and_drops_no_entry() {
    let (fleet, provider) = start().await;
    let second = migrated(&fleet).await;
    on(&second, &fleet, &["run", "ping"])
        .config(&CONFIG.replace("[fleet]", "[fleet]\nprefix = 'own'"))
        .output()
        .await
        .ok();
    let mut worker = fleet.command(WORKER).start().await;
    worker.freeze();
    enqueue_many(&fleet, "ping", 2).await;
    let first = copy_of(&fleet).await;

    overwrite(&fleet, &second).await;
    worker.thaw();

    assert_refuses(&worker, TAKEN).await;
    eventually("both entries", async || queued(&fleet).await.len() == 4).await;
    assert_eq!(provider.count(), 0);

    overwrite(&fleet, &first).await;
    provider.wait_for_calls(2).await;
    wait_for_readiness(&worker, 200).await;
}

#[tokio::test]
async fn a_copy_is_refused_while_its_original_is_at_work() {
    let (fleet, provider) = start().await;
    fleet.execute("select syncfleet.enqueue('pong')").await;
    let copy = copy_of(&fleet).await;
    fleet.cli(&["cancel", "1"]).await.ok();
    let _worker = fleet.worker().await;

    let processes = [WORKER, COORDINATOR].map(|role| on(&copy, &fleet, role).spawn());

    for process in &processes {
        assert_refuses(process, "in use by another copy of this database").await;
    }
    on(&copy, &fleet, &["pause", "api"]).output().await.exits(1).says("another `prefix`");
    fleet.cli(&["run", "ping", "--wait"]).await.ok();
    assert_eq!(provider.targets(), ["/ping"]);
}

#[tokio::test]
async fn keys_that_name_no_holder_go_to_the_database_that_has_their_jobs() {
    let (fleet, provider) = start().await;
    let second = migrated(&fleet).await;
    enqueue_many(&fleet, "ping", 3).await;
    forget_holder(&fleet).await;

    on(&second, &fleet, &["run", "ping"]).output().await.exits(1).says(TAKEN);

    let _worker = fleet.worker().await;
    fleet.wait_until_idle().await;
    assert_eq!(provider.count(), 3);
}

#[tokio::test]
async fn idle_keys_that_name_no_holder_do_not_go_to_a_database_made_since() {
    let (fleet, _provider) = start().await;
    fleet.cli(&["resume", "api"]).await.ok();
    forget_holder(&fleet).await;
    let second = migrated(&fleet).await;
    // Ages are compared with a little slack, so it must have been in use for longer than that.
    fleet.redis::<()>(&["HINCRBY", BUDGET, "restored_at", "-60000"]).await;
    let earlier = "update syncfleet.migrations set applied_at = applied_at - interval '1 minute'";
    fleet.execute(earlier).await;

    on(&second, &fleet, &["run", "ping"]).output().await.exits(1).says(TAKEN);
    fleet.cli(&["run", "ping"]).await.ok();
}
