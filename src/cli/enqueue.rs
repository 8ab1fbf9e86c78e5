//! `syncfleet enqueue`: one run for each line of JSON Lines.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use syncfleet_shared::{
    config::{Config, Task},
    model::Priority,
    operations::{Batch, NewRun, Origin},
    store::StoreError,
    value::json,
};
use tokio::sync::mpsc;

use super::{Error, Global};
use crate::terminal::say;

const BATCH_RUNS: usize = 5000;
const BATCH_BYTES: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A sync or an action of the config
    task: String,
    /// One JSON object of params on each line [default: standard input]
    file: Option<PathBuf>,
    /// In place of the task's: high, normal or low
    #[arg(long)]
    priority: Option<Priority>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One transaction takes the whole input, so a bad line leaves nothing behind.
pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let stores = global.stores().await?;
    if let Some(misfit) = stores.misfit().await {
        return Err(StoreError::Misfit(misfit).into());
    }
    let task = stores.config.task(&args.task)?;
    let input: Box<dyn Read + Send> =
        match args.file.filter(|path| path.as_os_str() != "-") {
            Some(path) => Box::new(File::open(&path).map_err(|error| {
                Error::usage(format!("cannot read {}: {error}", path.display()))
            })?),
            None => Box::new(std::io::stdin()),
        };
    let (sender, mut batches) = mpsc::channel(2);
    let (config, own_task) = (stores.config.clone(), task.clone());
    let reading = tokio::task::spawn_blocking(move || read(&config, &own_task, input, &sender));

    let style =
        ProgressStyle::with_template("{spinner} {human_pos} runs").map_err(Error::failed)?;
    let progress = ProgressBar::new_spinner().with_style(style);
    let mut tx = stores.postgres.begin_with(Duration::ZERO, None).await?;
    let (mut batch, mut count) = (Batch::new(task, Origin::Enqueue), 0);
    while let Some(runs) = batches.recv().await {
        let runs = Vec::from_iter(runs.into_iter().map(|run| run.priority(args.priority)));
        count += batch.insert(&mut tx, &runs).await?.len();
        progress.set_position(count as u64);
    }
    let outcome = reading.await.map_err(Error::failed)?;
    outcome.map_err(|cause| Error::usage(format!("{cause}; nothing was enqueued")))?;
    // Only now, because it takes the prefix for this database.
    stores.require_fit().await?;
    tx.commit().await?;
    batch.announce(&stores).await;
    progress.finish_and_clear();

    if args.json {
        say(json!({ "enqueued": count }));
    } else {
        say(format_args!("enqueued {count} {}", if count == 1 { "run" } else { "runs" }));
    }
    Ok(())
}

fn read(
    config: &Config,
    task: &Task,
    input: impl Read,
    batches: &mpsc::Sender<Vec<NewRun>>,
) -> Result<(), String> {
    let limit = config.fleet.limits.request.max(config.fleet.limits.params);
    let (mut input, mut runs, mut bytes) = (BufReader::new(input), Vec::new(), 0);
    for number in 1.. {
        let located = |cause| format!("line {number}: {cause}");
        let line = next_line(&mut input, limit).map_err(located)?;
        if line.is_empty() {
            break;
        }
        // Files that were joined have a byte-order mark at each seam.
        let text = line.trim_start_matches('\u{feff}').trim_end();
        if !text.is_empty() {
            runs.push(parse(config, task, text).map_err(located)?);
            bytes += text.len();
        }
        if runs.len() == BATCH_RUNS || bytes > BATCH_BYTES {
            bytes = 0;
            // The receiver goes only after an error of its own.
            if batches.blocking_send(std::mem::take(&mut runs)).is_err() {
                break;
            }
        }
    }
    if !runs.is_empty() {
        let _ = batches.blocking_send(runs);
    }
    Ok(())
}

/// Empty only at the end of the input.
fn next_line(input: impl BufRead, limit: usize) -> Result<String, String> {
    let mut line = String::new();
    match input.take(limit as u64 + 1).read_line(&mut line) {
        Ok(length) if length > limit => Err(format!("it is longer than {limit} bytes")),
        Ok(_) => Ok(line),
        Err(error) => Err(error.to_string()),
    }
}

fn parse(config: &Config, task: &Task, text: &str) -> Result<NewRun, String> {
    const RULE: &str = "each line must be one JSON object of params";
    match json::parse_params(text, config.fleet.limits.depth) {
        Ok(Value::Object(params)) => NewRun::new(config, task, params).map_err(|it| it.to_string()),
        Ok(_) => Err(RULE.into()),
        // The parser sees one line, so its own line number would mislead.
        Err(json::JsonError::Syntax(error)) => {
            Err(format!("{RULE}: {}", error.to_string().replace("line 1 ", "")))
        }
        Err(error) => Err(error.to_string()),
    }
}
