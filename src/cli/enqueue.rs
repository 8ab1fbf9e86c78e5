//! `syncfleet enqueue`: one run for each line of JSON Lines.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use syncfleet_shared::{
    config::{Config, Task},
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
    let reader =
        Reader { config: stores.config.clone(), task: task.clone(), input: BufReader::new(input) };
    let reading = tokio::task::spawn_blocking(move || reader.read(&sender));

    let style =
        ProgressStyle::with_template("{spinner} {human_pos} runs").map_err(Error::failed)?;
    let progress = ProgressBar::new_spinner().with_style(style);
    let mut tx = stores.postgres.begin_with(Duration::ZERO, None).await?;
    let (mut batch, mut count) = (Batch::new(task, Origin::Enqueue), 0);
    while let Some(runs) = batches.recv().await {
        count += batch.insert(&mut tx, &runs).await?.len();
        progress.set_position(count as u64);
    }
    let read = reading.await.map_err(Error::failed)?;
    read.map_err(|cause| Error::usage(format!("{cause}; nothing was enqueued")))?;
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

struct Reader {
    config: Arc<Config>,
    task: Arc<Task>,
    input: BufReader<Box<dyn Read + Send>>,
}

impl Reader {
    fn read(mut self, batches: &mpsc::Sender<Vec<NewRun>>) -> Result<(), String> {
        let (mut runs, mut bytes, mut line) = (Vec::new(), 0, String::new());
        for number in 1.. {
            let more =
                self.next_line(&mut line).map_err(|cause| format!("line {number}: {cause}"))?;
            // Files that were joined have a byte-order mark at each seam.
            let text = line.trim_start_matches('\u{feff}').trim_end();
            if !text.is_empty() {
                runs.push(self.parse(text).map_err(|cause| format!("line {number}: {cause}"))?);
                bytes += text.len();
            }
            if !runs.is_empty() && (!more || runs.len() == BATCH_RUNS || bytes > BATCH_BYTES) {
                bytes = 0;
                // The receiver goes only after an error of its own.
                if batches.blocking_send(std::mem::take(&mut runs)).is_err() {
                    break;
                }
            }
            if !more {
                break;
            }
        }
        Ok(())
    }

    fn next_line(&mut self, line: &mut String) -> Result<bool, String> {
        let limit = self.config.fleet.limits.request.max(self.config.fleet.limits.params);
        line.clear();
        match self.input.by_ref().take(limit as u64 + 1).read_line(line) {
            Ok(length) if length > limit => Err(format!("it is longer than {limit} bytes")),
            Ok(length) => Ok(length > 0),
            Err(error) => Err(error.to_string()),
        }
    }

    fn parse(&self, text: &str) -> Result<NewRun, String> {
        const RULE: &str = "each line must be one JSON object of params";
        match json::parse_params(text, self.config.fleet.limits.depth) {
            Ok(Value::Object(params)) => {
                NewRun::new(&self.config, &self.task, params).map_err(|error| error.to_string())
            }
            Ok(_) => Err(RULE.into()),
            // The parser sees one line, so its own line number would mislead.
            Err(json::JsonError::Syntax(error)) => {
                Err(format!("{RULE}: {}", error.to_string().replace("line 1 ", "")))
            }
            Err(error) => Err(error.to_string()),
        }
    }
}
