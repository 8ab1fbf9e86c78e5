//! Which providers and tasks an operator has paused.

use std::fmt;

use super::{Postgres, Result, Tx, column, query};

#[derive(sqlx::FromRow)]
pub struct Pause {
    /// Who last asked for it, while the audit log has that.
    actor: Option<String>,
}

/// As what follows the word "paused".
impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.actor.iter().try_for_each(|actor| write!(f, " by {actor}"))
    }
}

/// Returns the pause that was in force.
pub async fn set(tx: &mut Tx, name: &str, paused: bool) -> Result<Option<Pause>> {
    // Versions must rise in the order of their commits.
    tx.execute(query!("lock table syncfleet.pauses in exclusive mode")).await?;
    let sql = "
        with changed as (
            insert into syncfleet.pauses
            select $1, $2, greatest(max(version) + 1, syncfleet.millis(now())) from syncfleet.pauses
            on conflict (name) do update set paused = excluded.paused, version = excluded.version
        )
        select (select actor from syncfleet.audit where operation = 'pause' and name = $1 order by id desc limit 1) as actor
        from syncfleet.pauses where name = $1 and paused";
    Ok(tx.fetch(query!(sql, name, paused)).await?.pop())
}

/// Those of these names that are paused.
pub async fn among(postgres: &Postgres, names: &[&str]) -> Result<Vec<String>> {
    let sql = "select name from syncfleet.pauses where name = any($1) and paused order by name";
    postgres.fetch(|| query!(sql, names)).await.map(column)
}
