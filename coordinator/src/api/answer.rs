//! The answer to a request that steers the fleet.

use axum::Json;
use serde::Serialize;
use syncfleet_shared::operations::Effect;
use utoipa::ToSchema;

/// The subject as it is now, with what the request did.
#[derive(Serialize, ToSchema)]
pub struct Answer<T> {
    #[serde(flatten)]
    subject: T,
    /// False if everything was so already.
    changed: bool,
    /// What was done and what was not, for a person to read.
    message: String,
}

pub fn answer<T>(subject: T, effect: &Effect) -> Json<Answer<T>> {
    Json(Answer { subject, changed: effect.changed, message: effect.message() })
}
