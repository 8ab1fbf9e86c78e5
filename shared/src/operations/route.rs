//! Routing: giving enqueued runs their scope or lock, which takes the config, and then their queue.

use serde_json::{Map, Value};

use super::NewRun;
use crate::{
    StoreError, Stores,
    config::{Kind, Task},
    failure::{Category, Failure},
    json,
    postgres::{PostgresError, Tx, entries},
    scope,
    template::Context,
};

/// Picks by due time, never by id, since transactions commit out of order.
/// A sync that is not due yet stays as it is, so that it does not hold its scope's slot.
const PICK: &str = "
    select run.* from unnest($1::text[], $2::boolean[]) known (task, is_sync), lateral (
        select id, task, params::text from syncfleet.jobs
        where task = known.task and outcome is null and not routed
          and due_at <= case when is_sync then now() else 'infinity' end
        order by due_at limit case when is_sync then 100 else 1000 end
        for no key update skip locked
    ) run";

pub(super) fn lock(task: &Task, params: &Map<String, Value>) -> Result<Option<String>, Failure> {
    let Some(template) = &task.lock else { return Ok(None) };
    let name = template.text(&Context::new(params))?;
    Ok((!name.is_empty()).then(|| scope::escape(&name)))
}

/// Routes one batch of each task's runs, and returns how many that were.
pub async fn route(stores: &Stores, tasks: &[&Task]) -> Result<usize, StoreError> {
    let names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
    let syncs: Vec<_> = tasks.iter().map(|task| task.kind == Kind::Sync).collect();
    let mut tx = stores.postgres.begin().await?;
    let picked: Vec<(i64, String, String)> =
        tx.fetch(sqlx::query_as(PICK).bind(names).bind(syncs)).await?;

    let (mut actions, mut syncs, mut touched) = (Vec::new(), Vec::new(), Vec::new());
    for (id, name, params) in &picked {
        let Some(task) = stores.config.tasks.get(name) else { continue };
        let checked = match json::parse_stored(params) {
            Ok(Value::Object(params)) => {
                NewRun::new(&stores.config, task, params).map_err(|error| error.to_string())
            }
            Ok(_) => Err("params must be an object".to_owned()),
            Err(error) => Err(format!("params: {error}")),
        };
        match (checked, task.kind) {
            (Ok(run), Kind::Action) => actions.push((*id, task.as_ref(), run)),
            (Ok(run), Kind::Sync) => syncs.push((*id, task.as_ref(), run)),
            (Err(cause), _) => touched.extend(refuse(&mut tx, *id, task, cause).await?),
        }
    }
    touched.extend(route_actions(&mut tx, &actions).await?);
    // Scopes are always locked in the same order.
    syncs.sort_by(|(a, _, first), (b, _, second)| (&first.place, a).cmp(&(&second.place, b)));
    for (id, task, run) in &syncs {
        let query =
            sqlx::query_as("select unnest(syncfleet.route_sync($1, $2, $3, $4::jsonb, $5))")
                .bind(id)
                .bind(&task.name)
                .bind(&run.place)
                .bind(&run.params)
                .bind(!task.on_failure.is_empty());
        touched.extend(tx.fetch::<(i64,)>(query).await?.into_iter().map(|(id,)| id));
    }

    let entries = entries::within(&mut tx, &touched).await?;
    tx.commit().await?;
    stores.announce(&entries).await;
    Ok(picked.len())
}

async fn route_actions(
    tx: &mut Tx,
    actions: &[(i64, &Task, NewRun)],
) -> Result<Vec<i64>, PostgresError> {
    let sql = "
        update syncfleet.jobs job
        set routed = true, lock = run.lock, has_on_failure = run.has_on_failure,
            params = coalesce(run.params::jsonb, job.params)
        from unnest($1::bigint[], $2::text[], $3::boolean[], $4::text[]) run (id, lock, has_on_failure, params)
        where job.id = run.id and job.id = any($1)";
    let ids: Vec<_> = actions.iter().map(|(id, ..)| *id).collect();
    // Only a task that declares params can have had defaults filled in.
    let params = actions
        .iter()
        .map(|(_, task, run)| (!task.params.is_empty()).then_some(run.params.as_str()));
    if !ids.is_empty() {
        let query = sqlx::query_as::<_, ()>(sql)
            .bind(&ids)
            .bind(actions.iter().map(|(.., run)| run.place.as_deref()).collect::<Vec<_>>())
            .bind(
                actions.iter().map(|(_, task, _)| !task.on_failure.is_empty()).collect::<Vec<_>>(),
            )
            .bind(params.collect::<Vec<_>>());
        tx.fetch(query).await?;
    }
    Ok(ids)
}

/// Fails a run whose params its task does not accept.
async fn refuse(
    tx: &mut Tx,
    run: i64,
    task: &Task,
    cause: String,
) -> Result<Vec<i64>, PostgresError> {
    let sql = "update syncfleet.jobs set has_on_failure = $2 where id = $1";
    tx.fetch(sqlx::query_as::<_, ()>(sql).bind(run).bind(!task.on_failure.is_empty())).await?;
    let sql = "select syncfleet.finish_run($1, 'failed', syncfleet.failure('request', $2))";
    let message = Failure::new(Category::Request, cause).message;
    Ok(tx.fetch_one::<(Vec<i64>,)>(sqlx::query_as(sql).bind(run).bind(message)).await?.0)
}
