//! The operator's commands: `cancel`, `retry`, `pause` and `resume`.

use serde_json::{Value, json};
use syncfleet_shared::operations::{self, CallKey, Effect, Retried, Retries, SkipReason, Tally};

use super::{
    Error, Global,
    filter::{self, Filter},
};
use crate::terminal::{printable, say};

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
    /// Also end the wait that the provider asked for, release the jobs that met it, and close its breaker
    #[arg(long)]
    clear_hold: bool,
    /// Do only that, and leave a pause as it is
    #[arg(long, requires = "clear_hold")]
    keep_pause: bool,
}

pub async fn cancel(args: Runs, global: &Global) -> Result<(), Error> {
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    let mut tally = operations::cancel_runs(&stores, &args.runs, &actor).await?;
    let only = args.filter.clone().into();
    for task in filter::tasks(&stores, &only, |task| task.open_jobs > 0).await? {
        let more = operations::cancel_task(&stores, &task, &only, &actor).await?;
        tally.done.extend(more.done);
        tally.skipped.extend(more.skipped);
    }
    let now = tally.done.iter().map(|it| (it.run, it.has_ended));
    let before = tally.skipped.iter().filter(|it| it.reason.is_harmless());
    let before = before.map(|it| (it.run, it.reason == SkipReason::AlreadyCancelled));
    let items = now.chain(before).map(|(id, has_ended)| {
        json!({ "id": id, "state": if has_ended { "cancelled" } else { "cancel_requested" } })
    });
    report(&args, &tally, &tally.effect(), items.collect());
    while operations::sweep(&stores).await? > 0 {}
    conclude(&args, tally)
}

pub async fn retry(args: RetryArgs, global: &Global) -> Result<(), Error> {
    let (key, args) = (CallKey::new_if(args.new_key), args.runs);
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    let only = args.filter.clone().into();
    let retries = match &filter::tasks(&stores, &only, |task| task.known).await?[..] {
        [] => Retries::of_runs(args.runs.clone()),
        tasks => Retries::of_tasks(&stores, tasks, &only).await?,
    };
    let tally = retries.start(&stores, key, &actor).await?;

    let mut effect = tally.effect();
    let each = tally.done.iter().map(|it| format!("run {} is retried as run {}", it.run, it.new));
    match (tally.done.len(), tally.skipped.len()) {
        (0, 0) => effect.clauses = vec!["nothing to retry".into()],
        (1, 0) => effect.clauses = each.collect(),
        _ => drop(effect.clauses.splice(..0, each)),
    }
    let items = tally.retries().map(|it| json!({ "id": it.new, "retry_of": it.run }));
    report(&args, &tally, &effect, items.collect());
    let old: Vec<_> = tally.done.iter().map(|it| it.run).collect();
    advise(key, &operations::doubtful_retries(&stores, &old, key).await?, &tally.done);
    conclude(&args, tally)
}

fn report<T>(args: &Runs, tally: &Tally<T>, effect: &Effect, items: Vec<Value>) {
    if args.json {
        let skipped = Vec::from_iter(tally.by_reason().into_iter().map(|(reason, skips)| {
            let runs = Vec::from_iter(skips.iter().map(|skip| skip.run));
            json!({ "reason": reason, "count": runs.len(), "runs": runs })
        }));
        say(
            json!({ "items": items, "next": null, "changed": tally.done.len(), "skipped": skipped }),
        );
    } else if args.runs.len() != 1 || !items.is_empty() {
        // The refusal of a single run is said once, as the error.
        say_effect(effect);
    }
}

fn say_effect(effect: &Effect) {
    effect.clauses.iter().for_each(|clause| say(printable(clause)));
}

/// Reports each run that was named and refused, and the first gives the exit status. Of a task's
/// runs, only those for which the command must be repeated are an error.
fn conclude<T>(args: &Runs, tally: Tally<T>) -> Result<(), Error> {
    let mut skipped = tally.skipped.into_iter();
    if args.runs.is_empty() {
        return skipped.find(|it| it.reason.is_passing()).map_or(Ok(()), |it| Err(it.cause.into()));
    }
    let mut refused = Vec::from_iter(skipped.filter(|it| !it.reason.is_harmless()));
    refused.sort_by_cached_key(|skip| args.runs.iter().position(|run| *run == skip.run));
    let mut errors = refused.into_iter().map(|skip| Error::from(skip.cause));
    let first = errors.next();
    errors.for_each(|error| _ = error.report());
    first.map_or(Ok(()), Err)
}

/// Warns of each run that may be done twice. One hint does for all that were refused.
fn advise(key: CallKey, doubtful: &[i64], retried: &[Retried]) {
    for Retried { run: old, new } in
        retried.iter().filter(|it| doubtful.binary_search(&it.run).is_ok())
    {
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

pub async fn pause(args: PauseArgs, global: &Global) -> Result<(), Error> {
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    say_effect(&operations::pause(&stores, &args.name, &actor).await?);
    Ok(())
}

pub async fn resume(args: ResumeArgs, global: &Global) -> Result<(), Error> {
    let (stores, actor) = (global.fitting_stores().await?, global.actor());
    say_effect(&match args.keep_pause {
        true => operations::clear_hold(&stores, &args.name, &actor).await?,
        false => operations::resume(&stores, &args.name, args.clear_hold, &actor).await?,
    });
    Ok(())
}
