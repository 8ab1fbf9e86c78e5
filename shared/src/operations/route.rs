//! Routing: giving enqueued runs their scope or lock, which takes the config, and then their queue.

use serde_json::Value;

use crate::{
    StoreError, Stores,
    config::Kind,
    model::failure::{Category, Failure},
    store::postgres::{
        routing::{self, Accepted, Start, Unrouted},
        runs::NewRun,
    },
    value::json,
};

/// Routes one batch of each task's runs, and returns how many that were.
pub async fn route(stores: &Stores, tasks: &[Start<'_>]) -> Result<usize, StoreError> {
    let mut tx = stores.postgres.begin().await?;
    let picked = routing::pick(&mut tx, tasks).await?;

    let (mut actions, mut syncs, mut touched) = (Vec::new(), Vec::new(), Vec::new());
    for &Unrouted { id, ref task, ref params } in &picked {
        let Some(task) = stores.config.tasks.get(task) else { continue };
        let checked = match json::parse_stored(params) {
            Ok(Value::Object(params)) => {
                NewRun::new(&stores.config, task, params).map_err(|error| error.to_string())
            }
            Ok(_) => Err("params must be an object".to_owned()),
            Err(error) => Err(format!("params: {error}")),
        };
        match (checked, task.kind) {
            (Ok(run), Kind::Action) => actions.push(Accepted { id, task, run }),
            (Ok(run), Kind::Sync) => syncs.push(Accepted { id, task, run }),
            (Err(cause), _) => {
                let message = Failure::new(Category::Request, cause).message;
                touched.extend(routing::refuse(&mut tx, id, task, &message).await?);
            }
        }
    }
    touched.extend(routing::actions(&mut tx, &actions).await?);
    // Scopes are always locked in the same order.
    syncs.sort_by_key(|sync| (sync.run.scope_or_lock.clone(), sync.id));
    for sync in &syncs {
        touched.extend(routing::sync(&mut tx, sync).await?);
    }
    stores.commit(tx, &touched).await?;
    Ok(picked.len())
}
