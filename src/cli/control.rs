//! The operator's commands: `cancel`, `retry`, `pause` and `resume`.

use serde_json::json;
use syncfleet_shared::operations::{self, CallKey};

use super::{
    Error, Global,
    filter::{self, Filter},
};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Runs {
    /// Run ids
    #[arg(value_name = "RUN", required_unless_present = "filter", conflicts_with = "filter")]
    runs: Vec<i64>,
    #[command(flatten)]
    filter: Filter,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RetryArgs {
    #[command(flatten)]
    runs: Runs,
    /// Send a fresh Idempotency-Key, so that the provider does not replay a stored refusal
    #[arg(long)]
    new_key: bool,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    /// A provider or a task
    name: String,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// A provider or a task
    name: String,
    /// Also end the wait that the provider asked for
    #[arg(long)]
    clear_hold: bool,
}

pub async fn cancel(args: Runs, global: &Global) -> Result<(), Error> {
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    let (mut cancelled, mut refusals) = (Vec::new(), Vec::new());
    let only = args.filter.into();
    for task in filter::tasks(&stores, &only, |task| task.open_jobs > 0).await? {
        cancelled.extend(operations::cancel_task(&stores, &task, &only, &actor).await?);
    }
    for &run in &args.runs {
        match operations::cancel(&stores, run, &actor).await {
            Ok(()) => cancelled.push(run),
            Err(error) => refusals.push(error),
        }
    }
    while operations::sweep(&stores).await? > 0 {}
    if args.json {
        say(
            json!({ "items": cancelled.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>(), "next": null }),
        );
    } else if let [run] = cancelled[..] {
        say(format_args!("cancelled run {run}"));
    } else if refusals.is_empty() || !cancelled.is_empty() {
        say(format_args!("cancelled {} runs", cancelled.len()));
    }
    first_of(refusals)
}

pub async fn retry(args: RetryArgs, global: &Global) -> Result<(), Error> {
    let (key, args) = (CallKey::new_if(args.new_key), args.runs);
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    let (mut retried, mut refusals) = (Vec::new(), Vec::new());
    let only = args.filter.into();
    for task in filter::tasks(&stores, &only, |task| task.known).await? {
        retried.extend(operations::retry_task(&stores, &task, &only, key, &actor).await?);
    }
    for &run in &args.runs {
        match operations::retry(&stores, run, key, &actor).await {
            Ok(new) => retried.push((run, new)),
            Err(error) => refusals.push(error),
        }
    }
    if args.json {
        let items: Vec<_> =
            retried.iter().map(|(old, new)| json!({ "id": new, "retry_of": old })).collect();
        say(json!({ "items": items, "next": null }));
    } else if retried.is_empty() && refusals.is_empty() {
        say("nothing to retry");
    } else {
        retried
            .iter()
            .for_each(|(old, new)| say(format_args!("run {old} is retried as run {new}")));
    }
    let old: Vec<_> = retried.iter().map(|&(old, _)| old).collect();
    advise(key, &operations::doubtful_retries(&stores, &old, key).await?, &retried);
    first_of(refusals)
}

/// Warns of each run that may be done twice. One hint does for all that were refused.
fn advise(key: CallKey, doubtful: &[i64], retried: &[(i64, i64)]) {
    for (old, new) in retried.iter().filter(|(old, _)| doubtful.binary_search(old).is_ok()) {
        if key == CallKey::Inherited {
            return eprintln!(
                "hint: the provider refused run {old}, and may replay that answer to the same \
                 Idempotency-Key. If run {new} fails alike, use `syncfleet retry --new-key {new}`"
            );
        }
        eprintln!(
            "warning: run {old} is uncertain: it may have taken effect, and under a new key the \
             provider cannot tell that run {new} is a repeat"
        );
    }
}

/// Reports every refusal. The first gives the exit status.
fn first_of(refusals: Vec<operations::OperationError>) -> Result<(), Error> {
    let mut errors = refusals.into_iter().map(Error::from);
    let first = errors.next();
    errors.for_each(|error| _ = error.report());
    first.map_or(Ok(()), Err)
}

pub async fn pause(args: PauseArgs, global: &Global) -> Result<(), Error> {
    operations::pause(&global.fitting_stores().await?, &args.name, &global.actor()).await?;
    say(format_args!("paused {}", args.name));
    Ok(())
}

pub async fn resume(args: ResumeArgs, global: &Global) -> Result<(), Error> {
    operations::resume(
        &global.fitting_stores().await?,
        &args.name,
        args.clear_hold,
        &global.actor(),
    )
    .await?;
    say(format_args!("resumed {}", args.name));
    Ok(())
}
