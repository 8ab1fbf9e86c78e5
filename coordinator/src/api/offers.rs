//! Making, listing and withdrawing offers, and the pairs whose outcome is unknown.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, List, OfferFilter, OpenOffer, UnknownPair},
    operations::offers::{self, NewOffer},
    value::json,
};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    body::{self, JsonBody},
    extract::{Actor, Path, Query},
    problem::Problem,
};

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new()
        .routes(routes!(make_offer))
        .routes(routes!(withdraw_offer))
        .routes(routes!(list_offers))
        .routes(routes!(list_unknown_pairs))
        .routes(routes!(dismiss_pair))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OfferRequest {
    /// Offers are paired within a group.
    #[schema(value_type = Label)]
    group: Box<RawValue>,
    side: String,
    #[schema(value_type = Label)]
    id: Box<RawValue>,
    /// Passed to the run that the pair starts.
    #[schema(value_type = Option<Value>)]
    data: Option<Box<RawValue>>,
}

/// Of 1 to 500 bytes. A number counts as its text, so 42 is "42".
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes: serde would round a long number")]
enum Label {
    Text(String),
    Number(f64),
}

#[derive(Serialize, ToSchema)]
struct Offer {
    group: String,
    side: String,
    id: String,
}

/// Make an offer
#[utoipa::path(
    post, path = "/v1/matches/{match}/offers", tag = "offers", params(("match" = String, Path)),
    request_body = OfferRequest,
    responses(
        (status = ACCEPTED, description = "The offer is new", body = Offer),
        (status = OK, description = "This side already has an offer with this id, which stays as it is", body = Offer),
    ),
)]
async fn make_offer(
    State(stores): State<Stores>,
    Path(name): Path<String>,
    JsonBody(body): JsonBody,
) -> Result<(StatusCode, Json<Offer>), Problem> {
    let OfferRequest { group, side, id, data } = body::object(&body)?;
    let offer = NewOffer {
        group: label(&stores, "group", &group)?,
        side,
        id: label(&stores, "id", &id)?,
        data: body::data(&stores, "data", data.as_deref())?,
    };
    let is_new = offers::offer(&stores, &name, &offer).await?;
    let NewOffer { group, side, id, .. } = offer;
    Ok((
        if is_new { StatusCode::ACCEPTED } else { StatusCode::OK },
        Json(Offer { group, side, id }),
    ))
}

fn label(stores: &Stores, field: &str, json: &RawValue) -> Result<String, Problem> {
    match body::data(stores, field, Some(json))? {
        value if value.is_string() || value.is_number() => Ok(json::to_text(&value)),
        _ => Err(Problem::invalid("expected a string or a number").at(field)),
    }
}

/// Withdraw an offer
#[utoipa::path(
    delete, path = "/v1/matches/{match}/offers/{side}/{id}", tag = "offers",
    params(("match" = String, Path), ("side" = String, Path), ("id" = String, Path)),
    responses(
        (status = NO_CONTENT, description = "It is withdrawn, or already was"),
        (status = CONFLICT, description = "Too late: it is paired"),
    ),
)]
async fn withdraw_offer(
    State(stores): State<Stores>,
    Path((name, side, id)): Path<(String, String, String)>,
) -> Result<StatusCode, Problem> {
    offers::withdraw(&stores, &name, &side, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the offers that wait for a partner
#[utoipa::path(
    get, path = "/v1/offers", tag = "offers", params(OfferFilter),
    responses(
        (status = OK, description = "A page of offers, oldest first", body = List<OpenOffer>),
        (status = NOT_FOUND, description = "The config has no such match, and no offer does"),
    ),
)]
async fn list_offers(
    State(stores): State<Stores>,
    Query(filter): Query<OfferFilter>,
) -> Result<Json<List<OpenOffer>>, Problem> {
    Ok(Json(offers::open_offers(&stores, &filter).await?))
}

/// List the pairs whose run did not succeed, but may have taken effect
#[utoipa::path(
    get, path = "/v1/unknown-pairs", tag = "offers", params(OfferFilter),
    responses((status = OK, description = "A page of pairs, newest first", body = List<UnknownPair>)),
)]
async fn list_unknown_pairs(
    State(stores): State<Stores>,
    Query(filter): Query<OfferFilter>,
) -> Result<Json<List<UnknownPair>>, Problem> {
    Ok(Json(reports::unknown_pairs(&stores.postgres, &filter).await?))
}

/// Dismiss an unknown pair
///
/// Nothing is called, and no offer is requeued.
#[utoipa::path(
    delete, path = "/v1/unknown-pairs/{run_id}", tag = "offers", params(("run_id" = i64, Path)),
    responses((status = NO_CONTENT, description = "It is off the list")),
)]
async fn dismiss_pair(
    State(stores): State<Stores>,
    Path(run): Path<i64>,
    Actor(actor): Actor,
) -> Result<StatusCode, Problem> {
    match offers::dismiss(&stores, &[run], &actor).await? {
        0 => Err(Problem::not_found(format!("run {run} is not that of an unknown pair"))),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}
