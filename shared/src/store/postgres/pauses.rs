//! Which providers and tasks an operator has paused.

use super::{Result, Tx, query};

pub async fn set(tx: &mut Tx, name: &str, paused: bool) -> Result<()> {
    // Versions must rise in the order of their commits.
    tx.execute(query!("lock table syncfleet.pauses in exclusive mode")).await?;
    let sql = "insert into syncfleet.pauses
               select $1, $2, greatest(max(version) + 1, syncfleet.millis(now())) from syncfleet.pauses
               on conflict (name) do update set paused = excluded.paused, version = excluded.version";
    tx.execute(query!(sql, name, paused)).await
}
