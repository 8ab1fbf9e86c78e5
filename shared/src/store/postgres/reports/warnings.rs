//! What is wrong with a sync's rows although its runs succeed.

use serde::{Deserialize, Serialize};
use sqlx::FromRow;
use utoipa::ToSchema;

use super::read;
use crate::{
    config::Config,
    store::postgres::{Postgres, Result, query},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
}

/// More may be added.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    Rejects,
    Drift,
}

/// An expression for the warnings of `page.scope`.
pub(super) const OF_SCOPE: &str = "array(
    select json_build_object('kind', 'rejects', 'message', case count(*)
        when 1 then '1 row was refused by its table, and is kept aside'
        else count(*) || ' rows were refused by their tables, and are kept aside' end)
    from syncfleet.rejected_rows where scope = page.scope having count(*) > 0
    union all
    select json_build_object('kind', 'drift', 'message', unnest(drift)) from syncfleet.shapes where scope = page.scope
)";

/// A sync's warnings, over all of its scopes.
#[derive(Clone, Debug, FromRow)]
pub struct Warned {
    pub task: String,
    pub rejects: i64,
    /// The newest reject's.
    pub reason: Option<String>,
    pub drifting_scopes: i64,
    /// A few of their messages.
    pub drift: Vec<String>,
}

/// For each sync that has any, in the order of their names. A removed sync's rejects count, since they stay.
pub async fn warned(postgres: &Postgres, config: &Config) -> Result<Vec<Warned>> {
    let sql = "
        select task, coalesce(rejects, 0) as rejects, (select reason from syncfleet.rejected_rows where id = newest),
               coalesce(scopes, 0) as drifting_scopes, array(
                   select distinct unnest(drift) from (
                       select drift from syncfleet.shapes where task = drifting.task and drift is not null limit 100
                   ) few order by 1 limit 5
               ) as drift
        from (select task, count(*) as rejects, max(id) as newest from syncfleet.rejected_rows group by task) rejected
        full join (
            select task, count(*) as scopes from syncfleet.shapes where drift is not null and task = any($1) group by task
        ) drifting using (task)
        order by task";
    let upserting = config.tasks.values().filter(|task| !task.upserts.is_empty());
    read::rows(postgres, query!(sql, Vec::from_iter(upserting.map(|task| &task.name)))).await
}
