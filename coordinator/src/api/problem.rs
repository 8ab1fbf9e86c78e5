//! Errors as RFC 9457 problems, and the one place that gives ours their HTTP statuses.

use std::fmt::Display;

use axum::{
    Extension, Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use syncfleet_shared::{
    StoreError, config::UnknownName, model::clipped, operations::OperationError,
    store::postgres::PostgresError,
};
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";

/// A cause may quote the request, which can be long.
const MAX_DETAIL_BYTES: usize = 1000;

/// An RFC 9457 problem.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    r#type: &'static str,
    /// The status's name.
    title: &'static str,
    status: u16,
    /// The cause, for a person to read.
    pub detail: String,
    /// The active run, when that is why a request is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub run_id: Option<i64>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let detail = clipped(&detail.to_string(), MAX_DETAIL_BYTES).into();
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), detail, run_id: None }
    }

    /// The request cannot be read.
    pub fn malformed(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// The request can be read, but not accepted.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn too_large(detail: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// A fault of ours. Its cause goes to the log only.
    pub fn internal(error: impl Display) -> Self {
        tracing::error!(%error, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the coordinator's log has the cause")
    }

    /// Says which part of the request it is about.
    pub fn at(self, part: impl Display) -> Self {
        Self { detail: format!("{part}: {}", self.detail), ..self }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        // The extension lets the dashboard make a page of it.
        let (headers, itself) = ([(header::CONTENT_TYPE, MEDIA_TYPE)], Extension(self.clone()));
        (status, headers, advice, itself, Json(self)).into_response()
    }
}

impl From<OperationError> for Problem {
    fn from(error: OperationError) -> Self {
        match error {
            OperationError::NotFound(_) => Self::not_found(error),
            OperationError::Invalid(_) => Self::invalid(error),
            OperationError::TooLarge(_) => Self::too_large(error),
            OperationError::Conflict(_) => Self::new(StatusCode::CONFLICT, error),
            OperationError::Active { run, .. } => {
                Self { run_id: Some(run), ..Self::new(StatusCode::CONFLICT, error) }
            }
            OperationError::Locked(_) => Self::unavailable(error),
            OperationError::Store(error) => error.into(),
        }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Postgres(error) => error.into(),
            StoreError::Redis(_) | StoreError::Misfit(_) => Self::unavailable(error),
        }
    }
}

impl From<PostgresError> for Problem {
    fn from(error: PostgresError) -> Self {
        // A refused login, a statement or a lock that timed out, or a schema that is not there yet.
        let passes = error.is_in(&["28", "57014", "55P03", "3D", "3F", "42P01"]);
        if passes || error.is_outage() || error.is_conflict() {
            Self::unavailable(error)
        } else if error.is_in(&["22", "54"]) {
            // A value that PostgreSQL cannot store, such as the number 1e999999.
            Self::invalid(error)
        } else {
            Self::internal(error)
        }
    }
}

impl From<UnknownName> for Problem {
    fn from(error: UnknownName) -> Self {
        Self::not_found(error)
    }
}
