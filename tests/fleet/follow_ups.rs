//! What the `when` of a `then` sees.

use crate::support::*;

/// Both items pass their `when` and then wait at `hold`, unless they take turns.
const CONFIG: &str = r#"
[action.item]
then = [
  { task = "report", when = """
    select where not exists (
      select from syncfleet.runs where task = 'item' and finished_at is null and id <> :run_id)""" },
  { task = "hold", when = "select where pg_advisory_xact_lock_shared(1)::text = 'never'" },
]

[action.report]
[action.hold]
"#;

#[tokio::test]
async fn of_runs_that_end_together_exactly_one_finds_none_left() {
    let fleet = Fleet::builder(CONFIG).start().await;
    let mut hold = fleet.pool().begin().await.unwrap();
    sqlx::query("select pg_advisory_xact_lock(1)").execute(&mut *hold).await.unwrap();
    fleet.command(&["enqueue", "item"]).stdin("{}\n{}\n").output().await.ok();
    let _worker = fleet.worker().await;
    let waiting = "pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    fleet.wait_for_count(waiting, 2).await;

    hold.commit().await.unwrap();

    fleet.wait_for_count("syncfleet.runs where task = 'item' and state = 'succeeded'", 2).await;
    assert_eq!(fleet.count("syncfleet.runs where task = 'report'").await, 1);
}
