//! Making and withdrawing the offers of a match.

use axum::{Json, extract::State, http::StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use syncfleet_shared::{
    Stores,
    operations::offers::{self, NewOffer},
    value::json,
};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{
    body::{self, JsonBody},
    extract::Path,
    problem::Problem,
};

pub fn routes() -> OpenApiRouter<Stores> {
    OpenApiRouter::new().routes(routes!(make_offer)).routes(routes!(withdraw_offer))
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
