//! The record of who did what by hand, written in the transaction that does it.

use super::{Result, Tx, query};

/// One entry for each run, or a single one if there are none.
pub async fn record(
    tx: &mut Tx,
    actor: &str,
    operation: &str,
    name: &str,
    runs: &[i64],
) -> Result<()> {
    let sql = "insert into syncfleet.audit (actor, operation, name, run_id)
               select $1, $2, $3, run from (select) always left join unnest($4::bigint[]) run on true";
    tx.execute(query!(sql, actor, operation, name, runs)).await
}
