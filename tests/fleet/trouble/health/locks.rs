//! Work that waits for a lock, or for a coordinator.

use sqlx::{AssertSqlSafe, PgConnection};

use super::*;

/// Leaves a transaction open after `sql`. Returns its connection, and what `status` calls it.
async fn hold(fleet: &Fleet, sql: &str) -> (PgConnection, String) {
    let mut holder = fleet.connect().await;
    let pid = sqlx::query_scalar::<_, i32>("select pg_backend_pid()").fetch_one(&mut holder).await;
    sqlx::raw_sql(AssertSqlSafe(format!("begin; {sql}"))).execute(&mut holder).await.unwrap();
    (holder, format!("process {} (", pid.unwrap()))
}

#[tokio::test]
async fn a_write_that_waits_names_the_table_and_who_has_locked_it() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let (_worker, coordinator) = tokio::join!(fleet.worker(), fleet.coordinator());

    for (sql, what) in
        [("lock table rates", "the table rates"), ("update rates set rate = 0", "a row of rates")]
    {
        let (holder, process) = hold(&fleet, sql).await;
        let run = fleet.run("rates", &["currency=eur"]).await;

        wait_for_obstacle(&fleet, "lock", &[what, &process, "s old"], 0).await;
        for path in ["/", "/v1/obstacles"] {
            eventually(path, async || page(&coordinator, path).await.contains(what)).await;
        }
        drop(holder);
        assert_first_attempt_succeeds(&fleet, run).await;
    }
    wait_for_no_obstacle(&fleet).await;
}

#[tokio::test]
async fn a_locked_scope_is_named() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    fleet.run("rates", &["currency=eur"]).await;
    fleet.run("rates", &["currency=usd"]).await;

    let (_holder, process) =
        hold(&fleet, "select from syncfleet.scopes where scope like '%usd' for update").await;

    wait_for_obstacle(&fleet, "lock", &["the scope rates:currency=usd is", &process], 0).await;
}

#[tokio::test]
async fn an_enqueued_run_that_no_coordinator_relays_is_named() {
    let bank = Provider::ok().await;
    let fleet = Fleet::start(CONFIG, TABLES, &bank).await;
    let _worker = fleet.worker().await;

    let run = fleet.enqueue("ping", json!({})).await;

    wait_for_obstacle(&fleet, "not_relayed", &["ping"], 0).await;
    fleet.cli(&["status"]).await.ok().says("wait for a coordinator");
    let _coordinator = fleet.coordinator().await;
    assert_first_attempt_succeeds(&fleet, run).await;
    wait_for_no_obstacle(&fleet).await;
}
