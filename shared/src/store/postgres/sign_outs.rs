//! The dashboard's sessions that were ended early. The others are only in their cookies.

use super::{Postgres, Result, query};

#[derive(sqlx::FromRow)]
pub struct SignOuts {
    /// Tells this fleet's cookies from another's.
    pub fleet: String,
    pub ended: Vec<String>,
}

pub async fn among(postgres: &Postgres, sessions: &[&str]) -> Result<SignOuts> {
    let sql = "select left(database_id::text, 8) as fleet,
                      array(select session from syncfleet.sign_outs where session = any($1)) as ended
               from syncfleet.settings";
    postgres.fetch_one(|| query!(sql, sessions)).await
}

/// `expiry` is in Unix seconds. It also forgets the sessions that are long past theirs.
pub async fn record(postgres: &Postgres, session: &str, expiry: i64) -> Result<()> {
    let sql = "with expired as (delete from syncfleet.sign_outs where expires_at < now() - interval '1 day')
               insert into syncfleet.sign_outs values ($1, to_timestamp($2)) on conflict do nothing";
    postgres.count(|| query!(sql, session, expiry)).await.map(drop)
}
