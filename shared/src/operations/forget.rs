//! Forgetting scopes that are no longer synced.

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    OperationError, Result, cancel,
    each_run::{self, Change},
    removed,
};
use crate::{
    Stores,
    config::{Kind, Task, suggest},
    store::postgres::{Tx, audit, retired},
    value::{
        json::{self, Map},
        scope,
    },
};

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Forgotten {
    /// More than one for a task that the config lacks, or one that was `renamed_from` another.
    pub scopes: Vec<String>,
    /// How many went with them.
    pub watermarks: i64,
    /// The runs that waited, such as for a retry.
    pub cancelled: Vec<i64>,
}

/// Forgets one scope of a sync or, of a task that the config lacks, all that have these params.
pub async fn forget(stores: &Stores, task: &str, params: Map, actor: &str) -> Result<Forgotten> {
    let (postgres, asked) = (&stores.postgres, scope::scope(task, &params));
    let unknown = match stores.config.task(task) {
        Ok(task) if task.kind == Kind::Action => {
            return Err(OperationError::Invalid(format!(
                "`{0}` is an action, and only syncs have scopes; `cancel --task {0}` ends its runs",
                task.name
            )));
        }
        Ok(task) => {
            return drop_scopes(stores, &asked, one_of(stores, task, params).await?, actor).await;
        }
        Err(unknown) => unknown,
    };

    let scopes = retired::scopes_of(postgres, task, &params).await?;
    let is_whole = params.is_empty();
    let forgotten = match scopes.is_empty() {
        true if is_whole => Forgotten::default(),
        _ => drop_scopes(stores, &asked, scopes, actor).await?,
    };
    if is_whole {
        let was_paused = removed::resume(stores, task, actor).await?;
        if !removed::clear_away(stores, task).await? && !was_paused && forgotten.scopes.is_empty() {
            return Err(OperationError::NotFound(unknown.to_string()));
        }
    }
    Ok(forgotten)
}

/// As [`forget`], for the one scope that is spelled so.
pub async fn forget_scope(stores: &Stores, scope: &str, actor: &str) -> Result<Forgotten> {
    let (task, params) = retired::owner(&stores.postgres, scope).await?.ok_or_else(|| no(scope))?;
    let former = match (stores.config.tasks.get(&task), json::parse_stored(&params)) {
        (Some(task), Ok(Value::Object(params))) => task.former_scope(&params),
        _ => None,
    };
    drop_scopes(stores, scope, former.into_iter().chain([scope.to_owned()]).collect(), actor).await
}

/// The params are taken as they are first, since the sync may once have declared others.
async fn one_of(stores: &Stores, task: &Task, params: Map) -> Result<Vec<String>> {
    let with_defaults = stores.config.accept_params(task, params.clone()).ok();
    for params in [&params].into_iter().chain(&with_defaults) {
        let names = [Some(scope::scope(&task.name, params)), task.former_scope(params)];
        let names = Vec::from_iter(names.into_iter().flatten());
        let found = retired::existing(&stores.postgres, &names).await?;
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let asked = scope::scope(&task.name, with_defaults.as_ref().unwrap_or(&params));
    let known = retired::scopes_of(&stores.postgres, &task.name, &Map::new()).await?;
    Err(OperationError::NotFound(format!("{}{}", no(&asked), suggest(&asked, known))))
}

fn no(scope: &str) -> OperationError {
    OperationError::NotFound(format!("nothing is stored of a scope {scope}"))
}

/// All of them, or none if one is active.
async fn drop_scopes(
    stores: &Stores,
    asked: &str,
    mut scopes: Vec<String>,
    actor: &str,
) -> Result<Forgotten> {
    scopes.sort();
    let configured = Vec::from_iter(stores.config.tasks.keys().map(String::as_str));
    let change = Forget { asked, scopes: &scopes, configured: &configured, actor };
    let forgotten = each_run::alone(stores, &change, asked).await?;
    let tasks = scopes.iter().filter_map(|scope| scope.split(':').next());
    let mut tasks = Vec::from_iter(tasks.filter(|_| !forgotten.cancelled.is_empty()));
    tasks.dedup();
    for task in tasks {
        match configured.contains(&task) {
            true => while cancel::sweep(stores).await? > 0 {},
            false => {
                retired::end_unserved(&stores.postgres, task).await?;
                removed::take_out(stores, task).await?;
            }
        }
    }
    Ok(forgotten)
}

struct Forget<'a> {
    asked: &'a str,
    scopes: &'a [String],
    configured: &'a [&'a str],
    actor: &'a str,
}

impl Change for Forget<'_> {
    type Done = Forgotten;

    async fn apply(&self, tx: &mut Tx, _: &[i64]) -> Result<(Vec<Forgotten>, Vec<i64>)> {
        let (mut forgotten, mut touched) = (Forgotten::default(), Vec::new());
        for batch in self.scopes.chunks(500) {
            for dropped in retired::forget(tx, batch, self.configured).await? {
                if let Some(run) = dropped.active {
                    return Err(OperationError::Active { scope: dropped.scope, run });
                }
                let Some(watermarks) = dropped.watermarks else { continue };
                forgotten.scopes.push(dropped.scope);
                forgotten.watermarks += watermarks;
                forgotten.cancelled.extend(dropped.cancelled.into_iter().flatten());
                touched.extend(dropped.touched.into_iter().flatten());
            }
        }
        if forgotten.scopes.is_empty() {
            return Err(no(self.asked));
        }
        if !forgotten.cancelled.is_empty() {
            let task = self.asked.split(':').next().unwrap_or_default();
            audit::record(tx, self.actor, "cancel", task, &forgotten.cancelled).await?;
        }
        audit::record(tx, self.actor, "forget", self.asked, &[]).await?;
        Ok((vec![forgotten], touched))
    }
}
