//! How a report's statement is run.

use sqlx::types::Json;

use super::{Limit, List, Total};
use crate::store::postgres::{Postgres, Query, Result, Row, query};

pub async fn rows<T: Row>(postgres: &Postgres, query: Query<'_, T>) -> Result<Vec<T>> {
    // On a long history the planner's estimates ask for compilation, which takes far longer than
    // the query. A client that has given up must not leave its query running.
    let mut tx = postgres.begin_with(postgres.patience(), Some(postgres.patience())).await?;
    tx.execute(query!("select set_config('jit', 'off', true)")).await?;
    let rows = tx.fetch(query).await;
    tx.conclude(rows).await
}

/// For a statement that gives exactly one row.
pub async fn one<T: Row>(postgres: &Postgres, query: Query<'_, T>) -> Result<T> {
    rows(postgres, query).await?.pop().ok_or(sqlx::Error::RowNotFound.into())
}

/// For a statement whose rows are each one JSON value.
pub async fn json<T>(postgres: &Postgres, query: Query<'_, (Json<T>,)>) -> Result<Vec<T>>
where
    (Json<T>,): Row,
{
    Ok(rows(postgres, query).await?.into_iter().map(|(Json(row),)| row).collect())
}

/// A statement for [`page`]: how many `rows` there are, and those of them that `page` picks.
pub fn counted_page(rows: &str, page: &str) -> String {
    format!(
        "select (select count(*) from (select from ({rows}) item limit {} + 1) counted),
                to_json(array(select to_json(item) from (select * from ({rows}) item where {page}) item))",
        Total::MOST
    )
}

/// For a statement that gives a count, up to one more than [`Total::MOST`], and a JSON array.
pub async fn page<T>(
    postgres: &Postgres,
    query: Query<'_, (i64, Json<Vec<T>>)>,
    limit: Limit,
    cursor: impl Fn(&T) -> String,
) -> Result<List<T>>
where
    (i64, Json<Vec<T>>): Row,
{
    let (counted, Json(items)) = one(postgres, query).await?;
    Ok(List::page(items, limit, Total::up_to(Total::MOST, counted), cursor))
}

/// SQL for whether `text` has `part` in it, in any case. No character of `part` is a wildcard.
pub fn contains(text: &str, part: &str) -> String {
    format!("strpos(lower({text}), lower({part})) > 0")
}
