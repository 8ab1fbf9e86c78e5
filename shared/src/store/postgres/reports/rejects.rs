//! The rows that were set aside.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::{IntoParams, ToSchema};

use super::{ExactJson, Limit, List, Time, Total, read};
use crate::store::postgres::{Postgres, Result, query};

/// A row that its table refused.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reject {
    pub id: i64,
    pub task: String,
    pub scope: String,
    /// The latest run that set it aside.
    pub run_id: i64,
    /// The table that refused it, or one of its children.
    pub target: String,
    /// Its key's columns, as they were mapped.
    pub key: ExactJson,
    /// As the provider sent it, with its children.
    #[schema(value_type = Value)]
    pub row: ExactJson,
    pub reason: String,
    pub first_seen_at: Time,
    pub last_seen_at: Time,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RejectFilter {
    pub task: Option<String>,
    pub scope: Option<String>,
    /// Part of a scope, a table, a key or a reason, in any case.
    pub search: Option<String>,
    /// The previous page's `next`.
    pub cursor: Option<i64>,
    #[param(value_type = Option<i64>, minimum = 1, maximum = 200, default = 50)]
    pub limit: Limit,
}

/// One page, newest first.
pub async fn rejects(postgres: &Postgres, filter: &RejectFilter) -> Result<List<Reject>> {
    let chosen = format!(
        "syncfleet.rejected_rows
         where ($1::text is null or task = $1) and ($2::text is null or scope = $2) and ($3::text is null or {})",
        read::contains("concat_ws(' ', scope, target, key, reason)", "$3")
    );
    let sql = format!(
        "select (select count(*) from (select from {chosen} limit {} + 1) counted), to_json(array(
            select to_json(item) from (
                select id, task, scope, run_id, target, key::json, original::json as row, reason, first_seen_at, last_seen_at
                from {chosen} and ($4::bigint is null or id < $4) order by id desc limit $5
            ) item))",
        Total::MOST
    );
    let RejectFilter { task, scope, search, cursor, limit } = filter;
    let query = query!(AssertSqlSafe(sql), task, scope, search, cursor, limit.and_one());
    read::page(postgres, query, *limit, |reject: &Reject| reject.id.to_string()).await
}
