//! Replaying and discarding the rows that were set aside.

use serde_json::Value;

use super::{Effect, NewRun, OperationError, Origin, Result, create, effect::count};
use crate::{
    Stores,
    store::postgres::{audit, rejects},
    value::json,
};

/// Starts a run for each of the sync's scopes that has rejects, or for the one given, and returns those runs.
pub async fn replay(
    stores: &Stores,
    task: &str,
    scope: Option<&str>,
    actor: &str,
) -> Result<(Vec<i64>, Effect)> {
    let task = stores.config.task(task).map_err(|it| OperationError::NotFound(it.to_string()))?;
    let (mut runs, mut effect, mut skipped) = (Vec::new(), Effect::default(), Vec::new());
    let scopes = rejects::scopes(&stores.postgres, &task.name, scope).await?;
    if task.upserts.is_empty() && !scopes.is_empty() {
        let message =
            format!("`{}` no longer has an `upsert` to replay its rejects through", task.name);
        return Err(OperationError::Conflict(message));
    }
    for (scope, params) in &scopes {
        let Ok(Value::Object(params)) = json::parse_stored(params) else { continue };
        let started = match NewRun::new(&stores.config, task, params) {
            Ok(run) if run.scope_or_lock.as_ref() == Some(scope) => {
                create(stores, task, Origin::Manual, &[run.replay()], actor).await
            }
            _ => Err(OperationError::Invalid(format!(
                "the sync's params have changed since {scope}"
            ))),
        };
        match started {
            Ok(created) => runs.extend(created.iter().map(|creation| creation.run())),
            Err(error) if scopes.len() == 1 => return Err(error),
            Err(error) => skipped.push(error),
        }
    }
    match runs[..] {
        [] if scopes.is_empty() => effect.clauses.push("there is no reject to replay".into()),
        [] => {}
        [run] => effect.did(format!("started run {run} to replay the rejects")),
        _ => effect.did(format!("started {} to replay the rejects", count(runs.len(), "run"))),
    }
    if let Some(first) = skipped.first() {
        effect.did_not(format!(
            "skipped {}, the first because {first}",
            count(skipped.len(), "scope")
        ));
    }
    Ok((runs, effect))
}

/// The sync need not be in the config.
pub async fn discard(
    stores: &Stores,
    task: &str,
    scope: Option<&str>,
    actor: &str,
) -> Result<(i64, Effect)> {
    let (mut tx, mut effect) = (stores.postgres.begin().await?, Effect::default());
    let discarded = rejects::discard(&mut tx, task, scope).await?;
    if discarded > 0 {
        audit::record(&mut tx, actor, "discard_rejects", scope.unwrap_or(task), &[]).await?;
        effect.did(format!("discarded {}", count(discarded as usize, "reject")));
    } else {
        effect.clauses.push("there is no reject to discard".into());
    }
    tx.commit().await?;
    Ok((discarded, effect))
}
