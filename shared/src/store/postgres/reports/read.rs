//! How a report's statement is run.

use sqlx::types::Json;

use crate::store::postgres::{Postgres, Query, Result, Row, query};

pub async fn rows<T: Row>(postgres: &Postgres, query: Query<'_, T>) -> Result<Vec<T>> {
    // On a long history the planner's estimates ask for compilation, which takes far longer than
    // the query. A client that has given up must not leave its query running.
    let mut tx = postgres.begin_with(postgres.patience(), Some(postgres.patience())).await?;
    tx.execute(query!("select set_config('jit', 'off', true)")).await?;
    let rows = tx.fetch(query).await;
    tx.conclude(rows).await
}

/// For a statement whose rows are each one JSON value.
pub async fn json<T>(postgres: &Postgres, query: Query<'_, (Json<T>,)>) -> Result<Vec<T>>
where
    (Json<T>,): Row,
{
    Ok(rows(postgres, query).await?.into_iter().map(|(Json(row),)| row).collect())
}
