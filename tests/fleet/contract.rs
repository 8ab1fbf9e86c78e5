//! The outbox's contract with the application's transactions, and with a job's old holders.

use sqlx::Executor;

use crate::support::*;

const CONFIG: &str =
    "[fleet]\nrescan = \"200ms\"\n[action.note]\nsql = \"insert into notes values (:n)\"";

async fn start() -> Fleet {
    Fleet::builder(CONFIG).setup("create table notes (n int)").start().await
}

async fn succeeds(fleet: &Fleet, n: i32) {
    let run = fleet.enqueue("note", json!({ "n": n })).await;
    fleet.wait_for_state(run, "succeeded").await;
}

/// Starts a relay, and stalls it inside its transaction with a run picked and updated.
async fn stall_a_relay(fleet: &Fleet) -> (Process, sqlx::PgConnection) {
    let mut gate = fleet.connect().await;
    gate.execute("select pg_advisory_lock(1)").await.unwrap();
    fleet
        .execute(
            r#"create function stall() returns trigger language plpgsql
                   as 'begin perform pg_advisory_xact_lock(1); return null; end';
               create trigger stall after update on syncfleet.jobs
                   for each row when (new.idempotency_key = 'stalled') execute function stall();
               select syncfleet.enqueue('note', '{"n": 0}', 'stalled')"#,
        )
        .await;
    let patient = CONFIG.replace("[fleet]", "[fleet]\nlease = \"10m\"");
    let relay =
        fleet.command(&["coordinator", "--listen", "127.0.0.1:0"]).config(&patient).start().await;
    fleet
        .wait_for_count(
            "pg_stat_activity where datname = current_database() and wait_event = 'advisory'",
            1,
        )
        .await;
    (relay, gate)
}

#[tokio::test]
async fn a_relay_transaction_that_is_held_open_does_not_block_an_enqueue() {
    let fleet = start().await;
    let _stalled = stall_a_relay(&fleet).await;

    let enqueues = "set lock_timeout = '1ms';
                    select syncfleet.enqueue('note', '{}', 'stalled'), syncfleet.enqueue('note', '{}', 'new')";
    fleet.connect().await.execute(enqueues).await.unwrap();

    assert_eq!(fleet.count("syncfleet.runs").await, 2);
}

#[tokio::test]
async fn a_relay_transaction_that_is_held_open_does_not_block_another_relay() {
    let fleet = start().await;
    let _stalled = stall_a_relay(&fleet).await;

    let _fleet = (fleet.worker().await, fleet.coordinator().await);

    succeeds(&fleet, 1).await;
}

#[tokio::test]
async fn an_uncommitted_enqueue_does_not_block_the_relay() {
    let fleet = start().await;
    let mut open = fleet.connect().await;
    open.execute(r#"begin; select syncfleet.enqueue('note', '{"n": 0}', 'key')"#).await.unwrap();
    let _fleet = (fleet.worker().await, fleet.coordinator().await);

    succeeds(&fleet, 1).await;
}

#[tokio::test]
async fn an_enqueue_that_is_rolled_back_never_runs() {
    let fleet = start().await;
    let _fleet = (fleet.worker().await, fleet.coordinator().await);
    let mut application = fleet.connect().await;
    application.execute("begin").await.unwrap();
    let run: i64 = sqlx::query_scalar(r#"select syncfleet.enqueue('note', '{"n": 0}')"#)
        .fetch_one(&mut application)
        .await
        .unwrap();
    application.execute("rollback").await.unwrap();

    // Not even if Redis has somehow heard of it.
    fleet
        .redis::<()>(&[
            "ZADD",
            "syncfleet:{default}:queue:note",
            "1",
            &format!("run={run:09} task=note"),
        ])
        .await;
    fleet.redis::<()>(&["PUBLISH", "syncfleet:wake", "default"]).await;
    succeeds(&fleet, 1).await;

    eventually("only the budget", async || fleet.redis::<i64>(&["DBSIZE"]).await == 1).await;
    assert_eq!(fleet.rows("select n from notes").await, json!([{ "n": 1 }]));
}

#[tokio::test]
async fn an_enqueue_that_commits_after_later_ones_still_runs() {
    let fleet = start().await;
    let _fleet = (fleet.worker().await, fleet.coordinator().await);
    let mut slow = fleet.connect().await;
    slow.execute(r#"begin; select syncfleet.enqueue('note', '{"n": 0}')"#).await.unwrap();
    succeeds(&fleet, 1).await;

    slow.execute("commit").await.unwrap();

    fleet.wait_for_count("notes", 2).await;
}

#[tokio::test]
async fn an_old_holder_cannot_succeed_fail_or_hand_back_a_job_that_was_started_again() {
    let fleet = start().await;
    let run = fleet.run("note", &["n=1"]).await;
    let start = format!(
        "select token from syncfleet.start_jobs('{{{run}}}', '{{note}}', gen_random_uuid(), 'test', 0, 3, true)"
    );
    let (old, new): (i32, i32) = (fleet.scalar(&start).await, fleet.scalar(&start).await);
    let row = format!("select * from syncfleet.jobs where id = {run}");
    let before = fleet.row(&row).await;

    // No report at all is the quick way to say that an action succeeded.
    let failed = r#"'{"event": "failed", "error": {}}'"#;
    for report in [
        "null",
        r#"'{"event": "succeeded"}'"#,
        failed,
        r#"'{"event": "handed_back"}'"#,
        r#"'{"event": "saved"}'"#,
    ] {
        let commit = format!(
            "select verdict from syncfleet.commit_jobs('{{{run}}}', '{{{old}}}', array[{report}], null)"
        );
        assert_eq!(fleet.rows(&commit).await, json!([{ "verdict": "fenced" }]), "{report}");
    }

    assert_eq!(fleet.row(&row).await, before);
    fleet
        .execute(&format!(
            "select from syncfleet.commit_jobs('{{{run}}}', '{{{new}}}', array[null], null)"
        ))
        .await;
    assert_eq!(fleet.run_row(run).await["state"], "succeeded");
}

#[tokio::test]
async fn the_relay_and_the_rescan_use_indexes_among_a_million_finished_runs() {
    let fleet = start().await;
    fleet
        .execute(
            "alter table syncfleet.jobs set (autovacuum_enabled = off, fillfactor = 100);
             insert into syncfleet.jobs (task, origin, outcome, finished_at, call_key)
             select 'note', 'enqueue', 'succeeded', now(), '00000000-0000-0000-0000-000000000000' from generate_series(1, 1000000);
             analyze syncfleet.jobs",
        )
        .await;
    let mut coordinator = fleet.coordinator().await;
    let queued = async || fleet.redis::<bool>(&["EXISTS", "syncfleet:{default}:queue:note"]).await;

    fleet.enqueue("note", json!({ "n": 1 })).await;
    eventually("the relay", queued).await;
    fleet.redis::<()>(&["FLUSHALL"]).await;
    eventually("the rescan", queued).await;

    // A backend reports what it read when it ends.
    coordinator.terminate().await;
    fleet.wait_for_count("pg_stat_activity where datname = current_database() and application_name = 'syncfleet'", 0).await;
    let statistics = "select seq_tup_read + idx_tup_fetch as read from pg_stat_user_tables where relname = 'jobs' and idx_scan > 4";
    let read =
        eventually("statistics", async || fleet.rows(statistics).await[0]["read"].as_i64()).await;
    assert!(read < 100_000, "{read} rows were read");
}

#[tokio::test]
async fn a_role_with_no_other_rights_can_enqueue() {
    let fleet = start().await;
    let role = format!("app_{}", fleet.name());
    let mut application = fleet.connect().await;
    let mut execute = async |sql: String| {
        application
            .execute(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)))
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    };
    execute(format!(
        "create role {role}; grant usage on schema syncfleet to {role}; set role {role}"
    ))
    .await
    .unwrap();
    let enqueue = "select syncfleet.enqueue('note', '{}', idempotency_key => 'k', run_at => now())";
    assert!(execute(enqueue.into()).await.unwrap_err().contains("permission denied"));

    fleet.execute(&format!("grant execute on function syncfleet.enqueue to {role}; grant select on syncfleet.runs to {role}")).await;

    execute(format!("{enqueue}; select * from syncfleet.runs")).await.unwrap();
    for private in ["select from syncfleet.jobs", "select syncfleet.cancel_run(1)"] {
        assert!(
            execute(private.into()).await.unwrap_err().contains("permission denied"),
            "{private}"
        );
    }
    assert!(
        execute("reset role; delete from syncfleet.runs".into())
            .await
            .unwrap_err()
            .contains("cannot delete from view")
    );
}

#[tokio::test]
async fn sql_enqueue_names_what_is_wrong_with_its_arguments() {
    let fleet = start().await;
    for (arguments, cause) in [
        ("'no such'", "not a task name"),
        ("'note', '[1]'", "not a JSON array"),
        ("'note', jsonb_build_object('n', repeat('x', 300000))", "over the limit of 262144"),
        ("'note', '{}', ''", "1 to 1000 bytes"),
        ("'note', '{}', null, 'infinity'", "before the year 9999"),
    ] {
        let sql = sqlx::AssertSqlSafe(format!("select syncfleet.enqueue({arguments})"));
        let error = fleet.pool().execute(sqlx::raw_sql(sql)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn json_lines_are_read_as_people_save_them_and_a_bad_line_enqueues_nothing() {
    let fleet = start().await;
    let enqueue = |lines: Vec<u8>| fleet.command(&["enqueue", "note"]).stdin(lines).output();
    let good = "{\"n\": 1}\n".repeat(6000).into_bytes();

    for (bad, cause) in [
        (
            &b"{\"n\": }"[..],
            "line 6001: each line must be one JSON object of params: expected value at column 7",
        ),
        (b"[1]", "line 6001: each line"),
        (b"\n{\"n\": \"\\u0000\"}", "line 6002"),
        (b"\xff", "line 6001"),
    ] {
        enqueue([&good, bad].concat()).await.exits(2).says(cause).says("nothing was enqueued");
    }
    assert_eq!(
        (fleet.count("syncfleet.jobs").await, fleet.redis::<i64>(&["DBSIZE"]).await),
        (0, 0)
    );

    enqueue("\u{feff}{\"n\": 1}\r\n\r\n  \n{\"n\": 123456789012345678901234567890}".into())
        .await
        .ok()
        .says("enqueued 2 runs");
    let params = fleet
        .scalar::<Vec<String>>("select array_agg(params ->> 'n' order by id) from syncfleet.runs")
        .await;
    assert_eq!(params, ["1", "123456789012345678901234567890"]);
}

#[tokio::test]
async fn runs_of_a_mistyped_task_wait_until_they_are_cancelled_and_leave_nothing_open() {
    let fleet = start().await;
    let run = fleet.enqueue("noet", json!({})).await;

    fleet.cli(&["cancel", "--task", "noet"]).await.ok();

    assert_eq!(fleet.run_row(run).await["state"], "cancelled");
    assert_eq!(fleet.count("syncfleet.jobs where outcome is null").await, 0);
    fleet.cli(&["cancel", "--task", "noet"]).await.exits(2).says("note");
}
