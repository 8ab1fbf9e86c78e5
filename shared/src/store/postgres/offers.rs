//! The offers of a `[match]`, and their pairs.

use serde_json::Value;

use super::{Postgres, Result, Tx, query};
use crate::{config::Match, value::json};

/// These two bound a transaction, and so how long a `withdraw` can wait for it.
pub const GROUPS_A_BATCH: usize = 16;
const PAIRS_A_GROUP: i32 = 32;

pub struct NewOffer {
    pub group: String,
    pub side: String,
    pub id: String,
    pub data: Value,
}

/// Says whether the offer is new.
pub async fn insert(postgres: &Postgres, name: &str, offer: &NewOffer) -> Result<bool> {
    let sql = "select syncfleet.offer($1, $2, $3, $4, $5::jsonb)";
    let NewOffer { group, side, id, data } = offer;
    let data = (!data.is_null()).then(|| json::to_json(data));
    postgres.fetch_one(|| query!(sql, name, group, side, id, &data)).await.map(|(is_new,)| is_new)
}

/// Says whether the offer is withdrawn, now or from before. `None` if there is no such offer.
pub async fn withdraw(
    postgres: &Postgres,
    name: &str,
    side: &str,
    id: &str,
) -> Result<Option<bool>> {
    // The subquery sees the offer as it was before the call.
    let sql = "
        select syncfleet.withdraw($1, $2, $3), (
            select state = 'withdrawn' from syncfleet.offers where match = $1 and side = $2 and id = $3
            order by place desc limit 1)";
    let (now, before) = postgres.fetch_one(|| query!(sql, name, side, id)).await?;
    Ok(if now { Some(true) } else { before })
}

/// Takes the pairs of these runs off the list of unknown ones. Returns the run and the match of each that was on it.
pub async fn dismiss(tx: &mut Tx, runs: &[i64]) -> Result<Vec<(i64, String)>> {
    let sql = "update syncfleet.pairs set uncertain = false from syncfleet.offers
               where run_id = any($1) and uncertain and place = first_place returning run_id, match";
    tx.fetch(query!(sql, runs)).await
}

/// Pairs offers in the next batch of groups. Returns each group, with the offers that it handled.
///
/// Only groups with a fresh offer are looked at, so a long wait costs nothing.
pub async fn pair(postgres: &Postgres, spec: &Match, after: &str) -> Result<Vec<(String, i32)>> {
    let sql = "
        with recursive stirred (name) as (
            select $6
          union all
            select (select min(group_name) from syncfleet.offers
                    where match = $1 and state = 'open' and fresh and side = any($2) and group_name > name)
            from stirred where name is not null
        )
        select name, syncfleet.match_group($1, name, $2, $3, $4, $5)
        from (select name from stirred where name is not null offset 1 limit $7) batch";
    let (Match { name, sides, start, requeue, .. }, groups) = (spec, GROUPS_A_BATCH as i64);
    postgres.fetch(|| query!(sql, name, sides, start, requeue, PAIRS_A_GROUP, after, groups)).await
}
