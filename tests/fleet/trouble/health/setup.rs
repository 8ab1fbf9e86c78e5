//! A store that answers, but is not set up for our work.

use super::*;

#[tokio::test]
async fn a_queue_of_the_wrong_type_stops_only_its_task() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let key = "syncfleet:{bank}:queue:charge";
    fleet.redis::<()>(&["SET", key, "oops"]).await;
    let (worker, coordinator) = tokio::join!(worker(&fleet).start(), fleet.coordinator());

    let stuck = fleet.enqueue("charge", json!({})).await;
    assert_first_attempt_succeeds(&fleet, fleet.enqueue("ping", json!({})).await).await;
    wait_for_obstacle(&fleet, "wrong_type", &[key], 0).await;
    wait_for_readiness(&worker, true).await;
    coordinator.wait_for_log(key).await;

    fleet.redis::<()>(&["DEL", key]).await;
    assert_first_attempt_succeeds(&fleet, stuck).await;
    wait_for_no_obstacle(&fleet).await;
    assert_logged(&coordinator, key, 1);
    assert_logged(&worker, "Redis is", 0);
}

#[tokio::test]
async fn a_providers_key_of_the_wrong_type_stops_only_that_provider() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let (worker, _coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());
    fleet.redis::<()>(&["SET", "syncfleet:{bank}:running", "oops"]).await;

    let stuck = fleet.run("ping", &[]).await;
    assert_first_attempt_succeeds(&fleet, fleet.run("rates", &["currency=eur"]).await).await;
    wait_for_obstacle(&fleet, "wrong_type", &["syncfleet:{bank}:"], 2).await;
    assert!(!fleet.cli(&["status"]).await.ok().stdout.contains("does not answer"));

    fleet.redis::<()>(&["DEL", "syncfleet:{bank}:running"]).await;
    assert_first_attempt_succeeds(&fleet, stuck).await;
    assert_logged(&worker, "wrong type", 1);
}

#[tokio::test]
async fn an_acl_that_lacks_scripts_or_channels_stops_its_processes_until_it_is_mended() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let allow = async |rules: &[&str]| {
        fleet
            .redis::<()>(&[&["ACL", "SETUSER", "app", "on", ">secret", "~*"], rules].concat())
            .await
    };
    allow(&["+@all", "&*"]).await;
    let url = format!("redis://app:secret@127.0.0.1:{}", fleet.redis.port());
    let coordinator = fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]);
    let processes = [worker(&fleet), coordinator].map(|it| it.env("REDIS_URL", &url).start());
    let processes = futures_util::future::join_all(processes).await;

    let faults = [(&["-evalsha", "-eval"][..], "evalsha"), (&["resetchannels"], "syncfleet:wake")];
    for (round, (rules, word)) in faults.into_iter().enumerate() {
        allow(rules).await;
        // The command's own user has no fault, so it has this from the processes.
        wait_for_obstacle(&fleet, "redis_refuses", &[word], 2).await;
        let run = fleet.run("ping", &[]).await;
        for process in &processes {
            wait_for_readiness(process, false).await;
        }
        assert_eq!(bank.count(), round);

        allow(&["+@all", "&*"]).await;
        assert_first_attempt_succeeds(&fleet, run).await;
        for process in &processes {
            wait_for_readiness(process, true).await;
            assert_logged(process, "Redis is unusable", round + 1);
            assert_logged(process, "Redis is unavailable", 0);
        }
        wait_for_no_obstacle(&fleet).await;
    }
}

#[tokio::test]
async fn a_redis_that_is_too_old_for_our_scripts_is_named() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    // Like Redis 6, this one gives the line of flags to Lua's compiler.
    let old = Proxy::redis(&fleet).await;
    old.rewrite("#!lua", "#?lua");
    let worker = worker(&fleet).env("REDIS_URL", old.url()).spawn();

    worker.wait_for_log("Redis 7.0 or later").await;
    wait_for_readiness(&worker, false).await;
    let status = fleet.command(&["status"]).env("REDIS_URL", old.url());
    status.output().await.ok().says("Redis 7.0 or later");
}

#[tokio::test]
async fn a_full_redis_is_named_and_is_no_outage() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let coordinator = fleet.coordinator().await;
    fleet.redis::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;

    fleet.enqueue("ping", json!({})).await;

    wait_for_obstacle(&fleet, "redis_refuses", &["OOM"], 1).await;
    assert_logged(&coordinator, "Redis refuses", 1);
    assert_logged(&coordinator, "Redis is", 0);
}

#[tokio::test]
async fn a_postgres_that_turns_read_only_stops_calls_and_spends_nothing() {
    let (bank, gate) = gated_bank().await;
    let database = Database::on_own_server(&[]).await;
    let fleet = Fleet::builder(CONFIG).setup(TABLES).provider(&bank).database(database);
    let fleet = fleet.start().await;
    let read_only = async |is_on: bool| {
        fleet.execute(&format!("alter system set default_transaction_read_only = {is_on}")).await;
        fleet.execute("select pg_reload_conf()").await;
    };
    let (worker, coordinator) = tokio::join!(worker(&fleet).start(), fleet.coordinator());
    let called = fleet.run("charge", &[]).await;
    bank.wait_for_calls(1).await;

    read_only(true).await;
    eventually("the setting", async || {
        fleet.scalar::<String>("show transaction_read_only").await == "on"
    })
    .await;
    gate.open();
    wait_for_obstacle(&fleet, "postgres_read_only", &["read-only"], 2).await;
    for process in [&worker, &coordinator] {
        wait_for_readiness(process, false).await;
    }
    eventually("the metric", async || {
        page(&coordinator, "/metrics").await.contains(r#"obstacles{cause="postgres_read_only"} 1"#)
    })
    .await;

    read_only(false).await;
    assert_first_attempt_succeeds(&fleet, called).await;
    assert_eq!(bank.count(), 1);
    wait_for_no_obstacle(&fleet).await;
    for process in [&worker, &coordinator] {
        wait_for_readiness(process, true).await;
        assert_logged(process, "PostgreSQL is unusable", 1);
        assert_logged(process, "PostgreSQL is unavailable", 0);
    }
}

#[tokio::test]
async fn a_worker_that_finds_postgres_read_only_as_it_registers_starts_once_that_is_over() {
    let fleet = Fleet::start(CONFIG, TABLES, &Provider::ok().await).await;
    let (role, url) = role(&fleet, "").await;
    let mut lock = fleet.connect().await;
    sqlx::raw_sql("begin; lock syncfleet.workers").execute(&mut lock).await.unwrap();
    let worker = fleet.command(&["worker"]).env("DATABASE_URL", url).spawn();
    worker.wait_for_log("lease settings").await;

    let sessions = format!("pg_stat_activity where usename = '{role}'");
    fleet.execute(&format!("alter role {role} set default_transaction_read_only = on")).await;
    fleet.execute(&format!("select pg_terminate_backend(pid) from {sessions}")).await;
    drop(lock);
    worker.wait_for_log("PostgreSQL is unusable").await;
    let now: String = fleet.scalar("select now()::text").await;
    let since = format!("{sessions} and query_start > '{now}'");
    eventually("another try", async || fleet.count(&since).await > 0).await;
    fleet.execute(&format!("alter role {role} reset all")).await;

    worker.wait_for_log("worker started").await;
}

#[tokio::test]
async fn a_worker_whose_role_may_not_write_says_so_through_redis() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let (role, url) = role(&fleet, "").await;
    let run = fleet.run("charge", &[]).await;
    fleet.execute(&format!("alter role {role} set default_transaction_read_only = on")).await;
    fleet.execute(&format!("revoke update on syncfleet.jobs from {role}")).await;
    let worker = worker(&fleet).env("DATABASE_URL", url).spawn();

    wait_for_obstacle(&fleet, "postgres_read_only", &[], 1).await;
    fleet.execute(&format!("alter role {role} reset default_transaction_read_only")).await;
    wait_for_obstacle(&fleet, "postgres_refuses", &[&role, "syncfleet.jobs"], 1).await;
    wait_for_readiness(&worker, false).await;
    assert_eq!(bank.count(), 0);

    fleet.execute(&format!("grant update on syncfleet.jobs to {role}")).await;
    assert_first_attempt_succeeds(&fleet, run).await;
    wait_for_no_obstacle(&fleet).await;
}

#[tokio::test]
async fn a_worker_on_another_fleets_redis_says_so_through_postgres() {
    let bank = Provider::ok().await;
    let start = || Fleet::start(CONFIG, TABLES, &bank);
    let (fleet, other) = tokio::join!(start(), start());
    let _holder = other.worker().await;

    let _astray = worker(&fleet).env("REDIS_URL", other.redis.url()).spawn();

    wait_for_obstacle(&fleet, "misfit", &["belongs to another database"], 1).await;
    wait_for_no_obstacle(&other).await;
}

#[tokio::test]
async fn while_redis_is_down_a_coordinator_is_ready_and_a_worker_is_not() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let redis = Proxy::redis(&fleet).await;
    let coordinator = fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]);
    let [worker, coordinator] =
        [worker(&fleet), coordinator].map(|it| it.env("REDIS_URL", redis.url()).start());
    let (worker, coordinator) = tokio::join!(worker, coordinator);

    for fail in [Proxy::refuse, Proxy::blackhole] {
        fail(&redis);
        wait_for_readiness(&worker, false).await;
        wait_for_readiness(&coordinator, true).await;
    }
    coordinator.wait_for_log("Redis is unavailable").await;
    assert!(page(&coordinator, "/v1/obstacles").await.contains("redis_unavailable"));
}
