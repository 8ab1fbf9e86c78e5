//! Routing: giving enqueued runs their scope or lock, which takes the config, and then their queue.

use rand::seq::IndexedRandom;
use serde_json::Value;

use crate::{
    StoreError, Stores,
    config::Kind,
    model::{Category, Failure},
    store::postgres::{
        Tx,
        locks::{self, Waiter},
        routing::{self, Accepted, Routed, Start, Unrouted},
        runs::NewRun,
    },
    value::json,
};

/// The runs of one scope that could not be routed without waiting for a lock.
struct Blocked {
    scope: String,
    runs: Vec<i64>,
}

/// Routes one batch of each task's runs, and returns how many that were. It waits for no scope.
pub async fn route(stores: &Stores, tasks: &[Start<'_>]) -> Result<usize, StoreError> {
    let mut tx = stores.postgres.begin().await?;
    let picked = routing::pick(&mut tx, tasks).await?;
    let (routed, blocked) = route_picked(stores, tx, &picked).await?;
    if let Some(blocked) = blocked
        && let Some(waiter) = Waiter::new(&stores.postgres)
    {
        // It ends within a second. If it fails or is cut short, a later batch has the runs again.
        tokio::spawn(route_when_free(stores.clone(), waiter, blocked));
    }
    Ok(routed)
}

/// Only by queueing for a busy scope is a run sure to get it.
async fn route_when_free(
    stores: Stores,
    waiter: Waiter,
    blocked: Blocked,
) -> Result<(), StoreError> {
    let mut tx = waiter.begin().await?;
    if let Err(error) = locks::await_scope(&mut tx, &blocked.scope).await {
        tx.abandon(&error).await;
        return Err(error.into());
    }
    let picked = routing::pick_again(&mut tx, &blocked.runs).await?;
    route_picked(&stores, tx, &picked).await.map(drop)
}

/// Returns how many it routed, and one of the scopes that were locked.
async fn route_picked(
    stores: &Stores,
    mut tx: Tx,
    picked: &[Unrouted],
) -> Result<(usize, Option<Blocked>), StoreError> {
    let (mut actions, mut syncs, mut touched) = (Vec::new(), Vec::new(), Vec::new());
    for &Unrouted { id, ref task, ref params } in picked {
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
    // Of a scope's runs, the newest must come last.
    syncs.sort_by_key(|sync| sync.id);
    let Routed { touched: routed, blocked } = routing::syncs(&mut tx, &syncs).await?;
    touched.extend(routed);
    if !blocked.is_empty() {
        routing::put_off(&mut tx, &blocked).await?;
    }
    stores.commit(tx, &touched).await?;

    syncs.retain(|sync| blocked.binary_search(&sync.id).is_ok());
    let scope = syncs.choose(&mut rand::rng()).and_then(|sync| sync.run.scope_or_lock.clone());
    syncs.retain(|sync| sync.run.scope_or_lock == scope);
    let runs = syncs.iter().map(|sync| sync.id).collect();
    Ok((picked.len() - blocked.len(), scope.map(|scope| Blocked { scope, runs })))
}
