//! Making, withdrawing and listing the offers of a `[match]`.

use serde::Serialize;
use serde_json::{Value, value::RawValue};
use sqlx::types::Json;

use super::OperationError;
use crate::{
    Stores,
    config::{Match, UnknownName},
    json,
    postgres::PostgresError,
};

pub struct NewOffer {
    pub group: String,
    pub side: String,
    pub id: String,
    pub data: Value,
}

#[derive(Debug, Serialize)]
pub struct OpenOffer {
    /// Lower is older.
    pub place: i64,
    pub group: String,
    pub side: String,
    pub id: String,
    pub data: Box<RawValue>,
    pub created_at: String,
}

/// An offer whose pair's run may have taken effect, although it did not succeed.
#[derive(Debug, Serialize)]
pub struct UncertainOffer {
    /// The run to look into or to retry. Both offers of a pair have the same.
    pub run_id: i64,
    #[serde(rename = "match")]
    pub match_name: String,
    pub group: String,
    pub side: String,
    pub id: String,
    pub ended_at: String,
}

/// Says whether the offer is new. One whose id is already open or paired changes nothing.
pub async fn offer(stores: &Stores, name: &str, offer: &NewOffer) -> Result<bool, OperationError> {
    let NewOffer { group, side, id, data } = offer;
    check_side(find(stores, name)?, side).map_err(OperationError::Invalid)?;
    if group.contains('\0') || id.contains('\0') {
        return Err(OperationError::Invalid("a group or an id cannot contain U+0000".into()));
    }
    let data = (!data.is_null()).then(|| json::to_json(data));
    let sql = "select syncfleet.offer($1, $2, $3, $4, $5::jsonb)";
    let query = || sqlx::query_as(sql).bind(name).bind(group).bind(side).bind(id).bind(&data);
    let created: Vec<(bool,)> = stores.postgres.fetch(query).await.map_err(refusal)?;
    Ok(created == [(true,)])
}

/// Withdrawing twice is fine. Withdrawing too late is a [`OperationError::Conflict`].
pub async fn withdraw(
    stores: &Stores,
    name: &str,
    side: &str,
    id: &str,
) -> Result<(), OperationError> {
    check_side(find(stores, name)?, side).map_err(OperationError::NotFound)?;
    let unknown = || OperationError::NotFound(format!("`{name}` has no {side} offer `{id}`"));
    if id.contains('\0') {
        return Err(unknown());
    }
    // The subquery sees the offer as it was before the call.
    let sql = "
        select syncfleet.withdraw($1, $2, $3), (
            select state from syncfleet.offers where match = $1 and side = $2 and id = $3
            order by place desc limit 1)";
    let query = || sqlx::query_as::<_, (bool, Option<String>)>(sql).bind(name).bind(side).bind(id);
    let (withdrawn, state) = stores.postgres.fetch(query).await?.pop().unwrap_or_default();
    match (withdrawn, state.as_deref()) {
        (true, _) | (_, Some("withdrawn")) => Ok(()),
        (_, None) => Err(unknown()),
        _ => Err(OperationError::Conflict(format!("the {side} offer `{id}` is already paired"))),
    }
}

/// A match's waiting offers, oldest first, from after the place `after`.
pub async fn open_offers(
    stores: &Stores,
    name: &str,
    after: i64,
    limit: i64,
) -> Result<Vec<OpenOffer>, OperationError> {
    find(stores, name)?;
    let sql = "
        select place, group_name, side, id, data, syncfleet.rfc3339(created_at) from syncfleet.offers
        where match = $1 and state = 'open' and place > $2 order by place limit $3";
    let query = || sqlx::query_as(sql).bind(name).bind(after).bind(limit);
    let rows = stores.postgres.fetch(query).await?.into_iter();
    let offer = |(place, group, side, id, Json(data), created_at)| OpenOffer {
        place,
        group,
        side,
        id,
        data,
        created_at,
    };
    Ok(rows.map(offer).collect())
}

/// The offers of the latest `limit` uncertain pairs, of every match, that no retry is settling.
pub async fn uncertain_offers(
    stores: &Stores,
    limit: i64,
) -> Result<Vec<UncertainOffer>, OperationError> {
    let sql = "
        select run_id, match, group_name, side, offer.id, syncfleet.rfc3339(pair.ended_at)
        from (select * from syncfleet.pairs where uncertain order by id desc limit $1) pair
        join syncfleet.offers offer on place in (first_place, second_place)
        order by pair.id desc, place = second_place";
    let rows = stores.postgres.fetch(|| sqlx::query_as(sql).bind(limit)).await?.into_iter();
    let offer = |(run_id, match_name, group, side, id, ended_at)| UncertainOffer {
        run_id,
        match_name,
        group,
        side,
        id,
        ended_at,
    };
    Ok(rows.map(offer).collect())
}

fn find<'s>(stores: &'s Stores, name: &str) -> Result<&'s Match, OperationError> {
    let matches = &stores.config.matches;
    let unknown = || UnknownName::new("match", name, matches.keys()).to_string();
    matches.get(name).ok_or_else(|| OperationError::NotFound(unknown()))
}

fn check_side(spec: &Match, side: &str) -> Result<(), String> {
    if spec.sides.iter().any(|known| known == side) {
        return Ok(());
    }
    Err(UnknownName::new("side", side, &spec.sides).to_string())
}

/// The SQL function holds the limits, so that they are the same for every caller.
fn refusal(error: PostgresError) -> OperationError {
    let message = error.to_string().replacen("PostgreSQL: ", "", 1).replacen("syncfleet: ", "", 1);
    match error.code() {
        Some(code) if code.starts_with("22") => OperationError::Invalid(message),
        Some(code) if code.starts_with("54") => OperationError::TooLarge(message),
        _ => error.into(),
    }
}
