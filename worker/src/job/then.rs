//! Follow-ups: the runs that `then` creates, in the transaction of the run's success.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::{
    config::Kind,
    store::postgres::{PostgresError, Tx},
    value::{
        json::{self, Map},
        template::Context,
    },
};

use super::{Job, transaction::WriteError};

/// A task's name, its params and its options, the last two as JSON.
pub type FollowUp = (String, String, Option<String>);

impl Job {
    pub(super) async fn follow_ups(
        &self,
        tx: &mut Tx,
        context: &Context,
    ) -> Result<Vec<FollowUp>, WriteError> {
        let mut follow_ups = Vec::new();
        let thens = self.task().then.iter().filter(|_| !self.start.detail.no_then);
        let guarded = thens.clone().filter(|then| then.when.is_some());
        take_turns(tx, guarded.map(|then| then.task.as_str()).collect()).await?;
        for then in thens {
            let Some(task) = self.engine.stores.config.tasks.get(&then.task) else { continue };
            if let Some(when) = &then.when
                && when.fetch(tx.connection(), context, 1).await?.is_empty()
            {
                continue;
            }
            let (mut params, mut options) = (self.params()?, Map::new());
            match task.kind {
                Kind::Sync => params.retain(|name, _| task.params.contains(name)),
                Kind::Action => {
                    _ = options.insert("previous".into(), context.get("result").cloned().into())
                }
            }
            options.extend(
                self.start.detail.traceparent.clone().map(|id| ("traceparent".into(), id.into())),
            );
            let options = (!options.is_empty()).then(|| json::to_json(&Value::Object(options)));
            follow_ups.push((task.name.clone(), json::to_json(&Value::Object(params)), options));
        }
        Ok(follow_ups)
    }

    /// They are routed after the commit, so that this transaction locks no scope but its own.
    pub(super) async fn insert_follow_ups(
        &self,
        tx: &mut Tx,
        runs: Vec<FollowUp>,
    ) -> Result<(), WriteError> {
        let sql = "
            update syncfleet.jobs
            set follow_ups = follow_ups || (syncfleet.insert_run($2, $3::jsonb, origin, null, null, $4::jsonb)).run_id
            where id = $1";
        for (task, params, options) in runs {
            tx.fetch(
                sqlx::query_as::<_, ()>(sql)
                    .bind(self.run_id())
                    .bind(task)
                    .bind(params)
                    .bind(options),
            )
            .await?;
        }
        Ok(())
    }
}

/// Waits for every transaction that has asked a `when` of these follow-up tasks, and holds back the
/// next. Otherwise runs that end together would each see the others as unfinished.
async fn take_turns(tx: &mut Tx, tasks: BTreeSet<&str>) -> Result<(), PostgresError> {
    let sql = "select pg_advisory_xact_lock(hashtextextended('syncfleet then ' || $1, 0))";
    for task in tasks {
        // The wait is for the user's SQL, so it may take as long as that may.
        sqlx::query(sql).bind(task).persistent(false).execute(tx.connection()).await?;
    }
    Ok(())
}
