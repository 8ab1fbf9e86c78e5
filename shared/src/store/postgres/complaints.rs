//! What processes have to say of their trouble, and the jobs that it has stranded.

use std::time::Duration;

use sqlx::types::Json;

use super::{Postgres, Result, array, locks, query};
use crate::store::trouble::Complaint;

/// Replaces the process's complaint with one that `stands` this long. Zero withdraws it.
pub async fn lodge(postgres: &Postgres, complaint: &Complaint, stands: Duration) -> Result<()> {
    let sql = "
        with swept as (
            delete from syncfleet.complaints where process in (
                select process from syncfleet.complaints
                where expires_at < now() and process <> $1 for update skip locked)
        )
        insert into syncfleet.complaints values ($1, $2, now() + $3 * interval '1 second')
        on conflict (process) do update set complaint = excluded.complaint, expires_at = excluded.expires_at";
    let query = || query!(sql, &complaint.process, Json(complaint), stands.as_secs_f64());
    postgres.count(query).await.map(drop)
}

/// Hands jobs back for an owner that cannot, with nothing spent. What its calls did is unknown.
pub async fn hand_back(postgres: &Postgres, stranded: &[(i64, String)]) -> Result<usize> {
    let sql = r#"
        select syncfleet.commit_job(
            id, token, '{"event": "handed_back", "uncertain": true, "has_on_failure": true}') is null
        from (
            select jobs.* from unnest($1::bigint[], $2::text[]) stranded (id, owner) join syncfleet.jobs using (id)
            where jobs.owner::text = stranded.owner and phase = 'running' and outcome is null
            order by scope collate "C" nulls first, id
        ) job"#;
    let blocked = locks::blocked(postgres, &array(stranded, |it| it.0)).await?;
    let free = Vec::from_iter(stranded.iter().filter(|it| !blocked.contains_key(&it.0)));
    let query = query!(sql, array(&free, |it| it.0), array(&free, |it| &it.1));
    Ok(locks::unless_blocked::<()>(postgres, query).await?.len())
}
