//! The offers of a `[match]`, and their pairs.

use serde_json::{Value, value::RawValue};
use sqlx::FromRow;

use super::{Postgres, Result, query};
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

#[derive(Debug, FromRow)]
pub struct OpenOffer {
    /// Lower is older.
    pub place: i64,
    pub group: String,
    pub side: String,
    pub id: String,
    #[sqlx(json)]
    pub data: Box<RawValue>,
    pub created_at: String,
}

/// An offer whose pair's run may have taken effect, although it did not succeed.
#[derive(Debug, FromRow)]
pub struct UncertainOffer {
    /// The run to look into or to retry. Both offers of a pair have the same.
    pub run_id: i64,
    pub match_name: String,
    pub group: String,
    pub side: String,
    pub id: String,
    pub ended_at: String,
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

pub async fn open(
    postgres: &Postgres,
    name: &str,
    after: i64,
    limit: i64,
) -> Result<Vec<OpenOffer>> {
    let sql = "
        select place, group_name as group, side, id, data, syncfleet.rfc3339(created_at) as created_at
        from syncfleet.offers where match = $1 and state = 'open' and place > $2 order by place limit $3";
    postgres.fetch(|| query!(sql, name, after, limit)).await
}

/// The offers of the latest `limit` uncertain pairs, of every match, that no retry is settling.
pub async fn uncertain(postgres: &Postgres, limit: i64) -> Result<Vec<UncertainOffer>> {
    let sql = "
        select run_id, match as match_name, group_name as group, side, offer.id, syncfleet.rfc3339(pair.ended_at) as ended_at
        from (select * from syncfleet.pairs where uncertain order by id desc limit $1) pair
        join syncfleet.offers offer on place in (first_place, second_place)
        order by pair.id desc, place = second_place";
    postgres.fetch(|| query!(sql, limit)).await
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
