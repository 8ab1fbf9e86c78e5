//! Faults inside PostgreSQL: a locked table, and a login that may not write or may barely connect.

use std::time::Instant;

use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::rig::Rig;
use crate::support::{DEADLINE, eventually};

/// A lock on a table that most tasks write to. It lasts until a run that does not has ended.
pub struct TableLock {
    _holder: PgConnection,
    bystander: i64,
    since: Instant,
}

impl TableLock {
    pub async fn take(rig: &Rig) -> Self {
        let mut holder = rig.fleet.connect().await;
        holder.execute("begin; lock effects in share mode").await.unwrap();
        // More than all the workers' slots, and ahead of the bystander.
        insist(
            rig,
            "insert into accepted select syncfleet.enqueue('note') from generate_series(1, 60)",
        )
        .await;
        let sql = "insert into accepted values (syncfleet.enqueue('bystander', run_at => now() + interval '1s')) returning run";
        Self { _holder: holder, bystander: rig.fleet.scalar(sql).await, since: Instant::now() }
    }

    pub async fn may_end(&self, rig: &mut Rig) -> bool {
        let sql =
            "select exists (select from syncfleet.runs where id = $1 and finished_at is not null)";
        let moved = sqlx::query_scalar(sql).bind(self.bystander).fetch_one(rig.fleet.pool()).await;
        let is_stuck = !matches!(moved, Ok(true));
        if is_stuck && self.since.elapsed() > DEADLINE {
            rig.stalls
                .push(format!("run {} waited for a table that it does not use", self.bystander));
            return true;
        }
        !is_stuck
    }
}

/// Changes the fleet's login, and ends its sessions so that the change applies.
pub async fn alter_login(rig: &Rig, change: &str) {
    let login = &rig.login;
    insist(rig, &format!("alter role {login} {change}")).await;
    let sessions = format!("pg_stat_activity where usename = '{login}'");
    insist(rig, &format!("select pg_terminate_backend(pid) from {sessions}")).await;
}

/// Just after a restart, the pool's connections are dead.
pub async fn insist(rig: &Rig, sql: &str) {
    eventually(sql, async || sqlx::raw_sql(AssertSqlSafe(sql)).execute(rig.fleet.pool()).await)
        .await;
}
