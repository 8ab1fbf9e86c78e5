//! `syncfleet run`: a manual run, and with `--wait` its progress and that of its follow-ups.

use std::{collections::BTreeSet, time::Duration};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, Progress},
    operations::{self, NewRun, Origin},
    value::json::{self, Map},
};

use super::{Error, Global};
use crate::terminal::{printable, say};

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
    /// Do not start the task's `then`
    #[arg(long)]
    no_then: bool,
    /// Ignore the watermark
    #[arg(long)]
    full: bool,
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
    let run = NewRun::new(&stores.config, task, params)?.no_then(args.no_then).full(args.full);
    let created =
        operations::create(&stores, task, Origin::Manual, &[run], &global.actor()).await?;
    let id = created.first().ok_or_else(|| Error::failed("no run was created"))?.run();

    if !args.json {
        say(format_args!("started run {id}"));
    }
    let outcome = if args.wait { wait(&stores, &task.name, id, !args.json).await } else { Ok(()) };
    if args.json {
        super::table::say_json(&reports::run(&stores, id).await?)?;
    }
    outcome
}

async fn wait(stores: &Stores, task: &str, run: i64, verbose: bool) -> Result<(), Error> {
    let style = ProgressStyle::with_template("{spinner} {bar:30} {pos}/{len} jobs {wide_msg}")
        .map_err(Error::failed)?;
    let bar = if verbose { ProgressBar::new(1).with_style(style) } else { ProgressBar::hidden() };
    if !reports::standing(&stores.postgres).await?.is_served(task) {
        eprintln!(
            "no running worker knows this task yet: start one, or restart it with this config"
        );
    }

    let (mut open, mut seen) = (vec![run], BTreeSet::from([run]));
    let (mut ended_jobs, mut unsuccessful) = (0, Vec::new());
    while !open.is_empty() {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let runs = match reports::progress(&stores.postgres, &open).await {
            Err(error) if error.is_outage() => continue,
            runs => runs?,
        };
        let (ended, going): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.is_final);
        open = going.iter().map(|run| run.id).collect();
        for Progress { id, name, state, jobs, calls, rows, error, next, .. } in ended {
            ended_jobs += jobs;
            open.extend(next.into_iter().filter(|id| seen.insert(*id)));
            let line = printable(&format!("run {id} {name} {state}"));
            if verbose {
                bar.suspend(|| say(format_args!("{line} (calls: {calls}, rows: {rows})")));
            }
            if state == "failed" || state == "cancelled" {
                unsuccessful.push(format!("{line}: {}", printable(&error.unwrap_or_default())));
            }
        }
        bar.set_length((ended_jobs + going.iter().map(|run| run.jobs).sum::<i64>()) as u64);
        bar.set_position((ended_jobs + going.iter().map(|run| run.jobs_done).sum::<i64>()) as u64);
        let names: Vec<_> = going.iter().map(|run| format!("{} {}", run.name, run.state)).collect();
        bar.set_message(printable(&names.join(", ")));
    }
    bar.finish_and_clear();
    if unsuccessful.is_empty() { Ok(()) } else { Err(Error::failed(unsuccessful.join("\n"))) }
}
