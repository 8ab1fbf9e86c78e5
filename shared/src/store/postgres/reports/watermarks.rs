//! Where each sync's next run starts.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::{IntoParams, ToSchema};

use super::{ExactJson, Limit, List, read};
use crate::{
    config::Config,
    store::postgres::{Postgres, Query, Result, Row, query},
    value::{
        json::{self, Map},
        scope,
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Watermark {
    pub scope: String,
    pub task: String,
    /// The part's key. Null for a sync without parts.
    pub key: Option<String>,
    /// As the provider spelled it, before `overlap` is taken off.
    pub value: ExactJson,
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatermarkFilter {
    /// Also matches the name that the sync was `renamed_from`.
    pub task: Option<String>,
    pub scope: Option<String>,
    /// Part of a scope or a key, in any case.
    pub search: Option<String>,
    /// Only scopes that have these params.
    #[serde(skip)]
    pub params: Map,
    /// Only keys that have these columns.
    #[serde(skip)]
    pub part: Map,
    /// The previous page's `next`.
    pub cursor: Option<String>,
    #[param(value_type = Option<i64>, minimum = 1, maximum = 200, default = 50)]
    pub limit: Limit,
}

/// Takes the binds of [`filtered`].
fn rows() -> String {
    format!(
        "select scope, task, nullif(key, '') as key, value, key as place
         from syncfleet.watermarks left join (select scope, params from syncfleet.scopes) known using (scope),
             split_part(scope, ':', 1) task
         where value <> 'null' and ($1::text is null or task in ($1, $2)) and ($3::text is null or scope = $3)
           and (string_to_array(scope, ':') @> $4 or params @> $5::jsonb) and string_to_array(key, ':') @> $6
           and ($7::text is null or {})",
        read::contains("scope || ' ' || key", "$7")
    )
}

fn filtered<'q, T: Row>(
    sql: String,
    config: &'q Config,
    filter: &'q WatermarkFilter,
) -> Query<'q, T> {
    let WatermarkFilter { task, scope, search, params, part, .. } = filter;
    let former = task.as_ref().and_then(|task| config.tasks.get(task)?.renamed_from.as_ref());
    let as_json = json::to_json(&params.clone().into());
    query!(AssertSqlSafe(sql), task, former, scope, scope::pairs(params), as_json)
        .bind(scope::pairs(part))
        .bind(search)
}

/// One page, in the order of their scopes and keys.
pub async fn watermarks(
    postgres: &Postgres,
    config: &Config,
    filter: &WatermarkFilter,
) -> Result<List<Watermark>> {
    // Neither a scope nor a key has a space.
    let after = filter.cursor.as_deref().and_then(|it| it.split_once(' ')).unwrap_or_default();
    let cursor = |it: &Watermark| format!("{} {}", it.scope, it.key.as_deref().unwrap_or_default());
    let sql =
        read::counted_page(&rows(), "(scope, place) > ($8, $9) order by scope, place limit $10");
    let query =
        filtered(sql, config, filter).bind(after.0).bind(after.1).bind(filter.limit.and_one());
    read::page(postgres, query, filter.limit, cursor).await
}

/// All the pages at once.
pub async fn all_watermarks(
    postgres: &Postgres,
    config: &Config,
    filter: &WatermarkFilter,
) -> Result<Vec<Watermark>> {
    let sql = format!("select to_json(item) from ({}) item order by scope, place", rows());
    read::json(postgres, filtered(sql, config, filter)).await
}
