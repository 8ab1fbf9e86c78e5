//! `syncfleet rejects`: the rows that a sync has set aside, and what to do with them.

use serde_json::json;
use syncfleet_shared::{
    Stores,
    config::Kind,
    observe::reports::{self, Limit, List, RejectFilter},
    operations::{self, Effect},
    value::scope,
};

use super::{
    Error, Global,
    run::params,
    table::{Table, brief, relative, say_json, say_sections},
    wait::wait,
};
use crate::terminal::{printable, say};

#[derive(clap::Args)]
pub struct Args {
    /// A sync
    task: String,
    /// Only the scope that `run` would start with these params
    #[arg(value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Start a run that puts them through today's mapping. Those that are refused again stay
    #[arg(long)]
    replay: bool,
    /// Wait until the replay has ended
    #[arg(long, requires = "replay")]
    wait: bool,
    /// Delete them
    #[arg(long, conflicts_with = "replay")]
    discard: bool,
    /// Print JSON: all of them, each with its row
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let changes = args.replay || args.discard;
    let stores = if changes { global.fitting_stores().await? } else { global.stores().await? };
    let (config, task) = (&stores.config, &args.task);
    let mut params = params(&args.params, config.fleet.limits.depth)?;
    if let Some(task) = config.tasks.get(task).filter(|_| !params.is_empty()) {
        params = config.accept_params(task, params).map_err(Error::usage)?;
    }
    let scope = (!params.is_empty()).then(|| scope::scope(task, &params));
    let filter = RejectFilter { task: Some(task.clone()), scope, ..RejectFilter::default() };
    let first = reports::rejects(&stores.postgres, &filter).await?;
    // What a removed sync has left can be listed, so only now is the name in doubt.
    if first.items.is_empty() && config.task(task)?.kind == Kind::Action {
        return Err(Error::usage(format!("`{task}` is an action, and only syncs have rejects")));
    }

    let (scope, actor) = (filter.scope.as_deref(), global.actor());
    if args.replay {
        let (runs, effect) = operations::rejects::replay(&stores, task, scope, &actor).await?;
        let mut outcome = tell(&args, &json!({ "runs": runs }), &effect);
        for &run in runs.iter().filter(|_| args.wait) {
            outcome = outcome.and(wait(&stores, task, run, None, !args.json).await);
        }
        outcome
    } else if args.discard {
        let (discarded, effect) =
            operations::rejects::discard(&stores, task, scope, &actor).await?;
        tell(&args, &json!({ "discarded": discarded }), &effect)
    } else if args.json {
        say_json(&all(&stores, filter).await?)
    } else {
        let mut table = Table::new(&["scope", "table", "key", "last seen", "reason"]);
        for it in &first.items {
            table.row(&[
                &it.scope,
                &it.target,
                &brief(&it.key),
                &relative(it.last_seen_at),
                &it.reason,
            ]);
        }
        let more = format!(
            "These are the newest of {}: --json lists them all.",
            first.total().of("reject")
        );
        say_sections([
            table.render().or(Some("No row is set aside.".into())),
            first.next.map(|_| more),
        ]);
        Ok(())
    }
}

fn tell(args: &Args, json: &serde_json::Value, effect: &Effect) -> Result<(), Error> {
    if args.json {
        say_json(json)?;
    } else if !effect.falls_short {
        say(printable(&effect.message()));
    }
    if effect.falls_short { Err(Error::failed(effect.message())) } else { Ok(()) }
}

async fn all(stores: &Stores, mut filter: RejectFilter) -> Result<List<reports::Reject>, Error> {
    let mut all = Vec::new();
    filter.limit = Limit::of(1000);
    loop {
        let page = reports::rejects(&stores.postgres, &filter).await?;
        filter.cursor = page.items.last().map(|reject| reject.id);
        all.extend(page.items);
        if page.next.is_none() {
            return Ok(List::whole(all));
        }
    }
}
