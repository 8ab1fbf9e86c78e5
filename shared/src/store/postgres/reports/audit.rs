//! Who did what by hand.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Limit, List, Time, read};
use crate::store::postgres::{Postgres, Result, query};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Time,
    /// Such as `cli:ada` or `api:10.0.0.7`.
    pub actor: String,
    /// `run`, `cancel`, `retry`, `pause`, `resume` or `clear_hold`.
    pub operation: String,
    /// The task or the provider.
    pub name: String,
    /// For `retry`, the new run.
    pub run_id: Option<i64>,
}

/// Newest first, from below the id `cursor`.
pub async fn audit(
    postgres: &Postgres,
    cursor: Option<i64>,
    limit: Limit,
) -> Result<List<AuditEntry>> {
    let sql = "select to_json(audit) from syncfleet.audit where id < $1 order by id desc limit $2";
    let query = query!(sql, cursor.unwrap_or(i64::MAX), limit.and_one());
    let entries = read::json(postgres, query).await?;
    Ok(List::page(entries, limit, |entry: &AuditEntry| entry.id.to_string()))
}
