//! An error that the user's SQL brings about is its task's failure, whatever its class.

use super::*;

const CONFIG: &str = r#"
[action.raise]
sql = "select raise(:code)"
slow_retry = { attempts = 2, initial = "10ms" }

[sync.fan]
each = "select raise('53200') as n"
sql = "select 1"

[sync.gated]
sql = "select 1"
schedule = [{ every = "1s", when = "select raise('53400')" }]
"#;
const RAISE: &str = "
    create sequence raised;
    create function raise(code text) returns int language plpgsql as $$ begin
        perform nextval('raised');
        raise 'out of luck' using errcode = code;
    end $$";

#[tokio::test]
async fn a_statement_that_runs_out_of_resources_or_time_spends_its_attempts_and_is_no_outage() {
    let fleet = Fleet::builder(CONFIG).setup(RAISE).start().await;
    let worker = fleet.worker().await;

    for code in ["53100", "53400", "58030", "25P04"] {
        let run = fleet.run("raise", &[&format!("code=\"{code}\"")]).await;
        let row = fleet.wait_for_state(run, "failed").await;
        assert_eq!((&row["attempts"], &row["error"]["category"]), (&json!(2), &json!("transient")));
    }
    fleet.wait_for_state(fleet.run("fan", &[]).await, "failed").await;

    assert_eq!(fleet.scalar::<i64>("select last_value from raised").await, 4 * 2 + 1);
    assert_logged(&worker, "PostgreSQL is", 0);
}

#[tokio::test]
async fn a_when_that_runs_out_of_resources_skips_its_tick() {
    let fleet = Fleet::builder(CONFIG).setup(RAISE).start().await;
    let coordinator = fleet.coordinator().await;

    let skipped = "syncfleet.ticks where skipped = 'error'";
    eventually("a skipped tick", async || fleet.count(skipped).await > 0).await;

    assert_logged(&coordinator, "PostgreSQL is", 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL 17"]
async fn postgresql_17_ends_a_slow_when_with_its_session_and_status_says_so() {
    let config = r#"sync.gated = { sql = "select 1", schedule = [{ every = "1s", when = "select pg_sleep(30)::text as n" }] }"#;
    let fleet = Fleet::builder(config).start().await;
    let limit = "do $$ begin execute format('alter database %I set transaction_timeout = 2000', current_database()); end $$";
    fleet.execute(limit).await;

    let coordinator = fleet.coordinator().await;

    let skipped = "syncfleet.ticks where skipped = 'error'";
    eventually("a skipped tick", async || fleet.count(skipped).await > 0).await;
    fleet.command(&["status"]).output().await.says("transaction timeout");
    assert_logged(&coordinator, "PostgreSQL is", 0);
}
