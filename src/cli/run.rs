//! `syncfleet run`: a manual run.

use std::time::Duration;

use serde_json::Value;
use syncfleet_shared::{
    config::parse_duration,
    model::Priority,
    observe::reports,
    operations::{self, NewRun, Origin},
    value::json::{self, Map},
};

use super::{Error, Global, wait::wait};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// A sync or an action of the config
    task: String,
    /// A value that reads as JSON is taken as JSON, and any other as text
    #[arg(value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Show progress until the run and its follow-ups have ended
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 5m, with exit status 4. The run goes on
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Do not start the task's `then`
    #[arg(long)]
    no_then: bool,
    /// Ignore the watermark
    #[arg(long)]
    full: bool,
    /// As --full, and remove the rows that have vanished, however many they are
    #[arg(long)]
    allow_vanishing: bool,
    /// In place of the task's: high, normal or low
    #[arg(long)]
    priority: Option<Priority>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Reads `NAME=VALUE` arguments.
pub fn params(arguments: &[String], max_depth: usize) -> Result<Map, Error> {
    let mut params = Map::new();
    for argument in arguments {
        let Some((name, text)) = argument.split_once('=').filter(|(name, _)| !name.is_empty())
        else {
            return Err(Error::usage(format!("{argument:?} is not NAME=VALUE")));
        };
        if params.insert(name.to_owned(), value(text, max_depth)).is_some() {
            return Err(Error::usage(format!("{name} is given twice")));
        }
    }
    Ok(params)
}

/// JSON if it reads as that, and otherwise text.
pub fn value(text: &str, max_depth: usize) -> Value {
    // A number that JSON would spell another way, such as 1e5 or 1.10, is likelier an id.
    let respelled = |value: &Value| {
        let usual = json::respelled(value);
        usual.is_number() && json::to_json(&usual) != text
    };
    let value = json::parse_params(text, max_depth).ok().filter(|value| !respelled(value));
    value.unwrap_or_else(|| text.into())
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let stores = global.fitting_stores().await?;
    let task = stores.config.task(&args.task)?;
    let params = params(&args.params, stores.config.fleet.limits.depth)?;
    if args.allow_vanishing && task.upserts.iter().all(|upsert| upsert.vanished.is_none()) {
        return Err(Error::usage(format!("`{}` has no `vanished` in the config", task.name)));
    }
    let run = NewRun::new(&stores.config, task, params)?
        .no_then(args.no_then)
        .full(args.full || args.allow_vanishing)
        .allow_vanishing(args.allow_vanishing)
        .priority(args.priority);
    let created =
        operations::create(&stores, task, Origin::Manual, &[run], &global.actor()).await?;
    let id = created.first().ok_or_else(|| Error::failed("no run was created"))?.run();

    if !args.json {
        say(format_args!("started run {id}"));
    }
    let outcome = if args.wait {
        wait(&stores, &task.name, id, args.timeout, !args.json).await
    } else {
        Ok(())
    };
    if args.json {
        super::table::say_json(&reports::run(&stores, id).await?)?;
    }
    outcome
}
