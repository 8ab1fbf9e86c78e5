//! `syncfleet show`: one run, with its parts, attempts and calls.

use std::collections::BTreeMap;

use serde_json::Number;
use syncfleet_shared::observe::reports::{
    self, Attempt, Call, CancelRequest, JobFilter, RunDetail, Time,
};

use super::{
    Error, Global, runs,
    table::{Table, brief, or_none, relative, say_json, say_sections, took, why},
};

#[derive(clap::Args)]
pub struct Args {
    /// A run's id
    run: i64,
    /// Only the parts whose key contains this
    #[arg(long, value_name = "TEXT")]
    part: Option<String>,
    /// Start after this many parts
    #[arg(long)]
    cursor: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let only = JobFilter { part: args.part, cursor: args.cursor };
    let detail = reports::run_detail(&global.stores().await?, args.run, &only).await?;
    if args.json {
        return say_json(&detail);
    }
    say_sections([summary(&detail), jobs(&detail), timeline(&detail.timeline)]);
    Ok(())
}

fn summary(detail: &RunDetail) -> Option<String> {
    let run = &detail.run;
    let moment = |time: Time| format!("{time} ({})", relative(time));
    let other = |id: i64| format!("run {id}");
    let uncertain = run.error.as_ref().is_some_and(|error| error.uncertain == Some(true));
    let cancel = |request: &CancelRequest| match request.actor.as_ref().zip(request.at) {
        Some((actor, at)) => format!("asked for by {actor} at {}", moment(at)),
        None => "asked for".into(),
    };
    let facts = [
        ("run", Some(run.id.to_string())),
        ("task", Some(run.task.clone())),
        ("scope", run.scope.clone()),
        ("params", Some(run.params.to_string())),
        ("idempotency key", detail.idempotency_key.clone()),
        ("origin", Some(run.origin.clone())),
        ("state", Some(run.state.to_string())),
        ("progress", run.progress.as_ref().map(ToString::to_string)),
        ("waits because", detail.waiting.as_ref().map(why)),
        ("error", run.error.as_ref().map(ToString::to_string)),
        ("uncertain", uncertain.then(|| "a call may have taken effect".into())),
        ("cancel", detail.cancel.as_ref().map(cancel)),
        ("result", run.result.as_ref().map(ToString::to_string)),
        ("attempts", Some(run.attempts.to_string())),
        ("parts", runs::parts(run)),
        ("calls", Some(run.calls.to_string())),
        ("rows", Some(run.rows.to_string())),
        ("rejected", (run.rejected > 0).then(|| run.rejected.to_string())),
        ("usage", usage(&run.usage)),
        ("created", Some(moment(run.created_at))),
        ("started", run.started_at.map(moment)),
        ("finished", run.finished_at.map(moment)),
        ("next attempt", run.next_attempt_at.map(moment)),
        ("superseded by", run.superseded_by.map(other)),
        ("retry of", detail.retry_of.map(other)),
        ("retried as", run.retried_as.map(other)),
        ("followed by", joined(detail.follow_ups.iter().copied().map(other))),
    ];
    let mut table = Table::new(&[]);
    for (name, value) in facts {
        if let Some(value) = value {
            table.row(&[&name, &value]);
        }
    }
    table.render()
}

fn jobs(detail: &RunDetail) -> Option<String> {
    let mut table = Table::new(&["job", "state", "attempts", "rows", "next attempt", "error"]);
    for job in &detail.jobs {
        table.row(&[
            &brief(&job.key),
            &job.state,
            &job.attempts,
            &job.rows,
            &or_none(job.next_attempt_at.map(relative)),
            &or_none(job.error.as_ref().map(brief)),
        ]);
    }
    if let Some(next) = &detail.jobs_next {
        let more = detail.jobs_total - next.parse().unwrap_or(0);
        table.row(&[&format_args!("and {more} more: --cursor {next}")]);
    }
    table.render()
}

fn timeline(attempts: &[Attempt]) -> Option<String> {
    let mut table = Table::new(&["time (utc)", "what", "outcome", "took", "detail"]);
    let clock = |Time(time): Time| time.strftime("%m-%d %H:%M:%S%.3f").to_string();
    for attempt in attempts {
        let job = attempt.key.as_ref().map(|key| format!(" of {}", brief(key))).unwrap_or_default();
        let worker = attempt.worker.as_ref().map(|worker| format!("on {worker}"));
        table.row(&[
            &clock(attempt.started_at),
            &format_args!("attempt {}{job}", attempt.number),
            &attempt.outcome,
            &took(attempt.started_at, attempt.ended_at),
            &attempt.error.as_ref().map(brief).or(worker).unwrap_or_default(),
        ]);
        if attempt.earlier_calls > 0 {
            table.row(&[&"", &format_args!("  {} earlier calls", attempt.earlier_calls)]);
        }
        for Call { request, started_at, duration_ms, status, category, message, usage } in
            &attempt.calls
        {
            let outcome =
                joined(status.map(|status| status.to_string()).into_iter().chain(category.clone()));
            let detail = message.as_ref().map(brief).or_else(|| self::usage(usage.as_ref()?));
            table.row(&[
                &clock(*started_at),
                &format_args!("  {}", brief(request)),
                &or_none(outcome),
                &format_args!("{duration_ms}ms"),
                &detail.unwrap_or_default(),
            ]);
        }
    }
    table.render()
}

fn usage(usage: &BTreeMap<String, Number>) -> Option<String> {
    joined(usage.iter().map(|(unit, amount)| format!("{amount} {unit}")))
}

fn joined(texts: impl Iterator<Item = String>) -> Option<String> {
    texts.reduce(|all, next| all + ", " + &next)
}
