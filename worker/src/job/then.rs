//! Follow-ups: the runs that `then` creates, in the transaction of the run's success.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::{
    config::{Config, Kind, Then},
    store::postgres::{
        Tx,
        commit::{self, FollowUp},
    },
    value::{
        json::{self, Document, Map},
        template::Context,
    },
};

use super::input::Input;
use crate::write::WriteError;

pub async fn follow_ups(
    tx: &mut Tx,
    config: &Config,
    input: &Input,
    context: &Context,
    result: Option<&Document>,
    have_parts_failed: bool,
) -> Result<Vec<FollowUp>, WriteError> {
    let detail = &input.start.detail;
    let is_due = |then: &&Then| input.closes_run() || then.after_any && have_parts_failed;
    let thens = input.task.then.iter().filter(|_| !detail.no_then).filter(is_due);
    // Otherwise runs that end together would each see the others as unfinished.
    for task in BTreeSet::from_iter(thens.clone().filter(|it| it.when.is_some()).map(|it| &it.task))
    {
        commit::lock_follow_up(tx, task).await?;
    }

    let mut follow_ups = Vec::new();
    for then in thens {
        let Some(task) = config.tasks.get(&then.task) else { continue };
        if let Some(when) = &then.when
            && when.fetch(tx.connection(), context, 1).await?.is_empty()
        {
            continue;
        }
        let (mut params, mut options) = (input.params()?, Map::new());
        let is_previous_staged =
            task.kind == Kind::Action && result.is_some_and(Document::is_large);
        match task.kind {
            Kind::Sync => params.retain(|name, _| task.params.contains(name)),
            Kind::Action => {
                let previous = result.filter(|_| !is_previous_staged).map(Document::tree);
                options.insert("previous".into(), previous.unwrap_or_default().into_owned());
            }
        }
        options.extend(detail.traceparent.clone().map(|id| ("traceparent".into(), id.into())));
        let options = (!options.is_empty()).then(|| json::to_json(&Value::Object(options)));
        let params = json::to_json(&Value::Object(params));
        follow_ups.push(FollowUp { task: task.name.clone(), params, options, is_previous_staged });
    }
    Ok(follow_ups)
}
