//! One run: where it stands, why it waits, and what it did.

use axum::extract::State;
use maud::{Markup, html};
use syncfleet_shared::{
    Stores,
    observe::reports::{self, ExactJson, Job, JobFilter, Reason, RunDetail, RunState},
    store::clock,
};

use super::{provider, timeline};
use crate::dashboard::{
    Asked, Button, Named, Refusal, Session, Shown, extract::run_id, page, widgets, words,
};

const MOST_JSON_BYTES: usize = 20_000;

pub async fn show(
    session: Session,
    State(stores): State<Stores>,
    id: Named<String>,
    asked: Asked<JobFilter>,
) -> Shown {
    let only = asked?.0;
    let detail = reports::run_detail(&stores, run_id(id)?, &only).await?;
    let run = &detail.run;
    let wait = why_it_waits(&stores, &session, &detail).await?;
    let in_trouble = |job: &&Job| matches!(job.state, RunState::Failed | RunState::Retrying);
    let troubled: Vec<_> = detail.jobs.iter().filter(in_trouble).collect();
    let content = html! {
        div.heading {
            div {
                h1 { "Run " (run.id) " " span #state { (widgets::run_state(run)) } }
                p { (widgets::task_link(&run.task)) (widgets::params(&run.params)) }
            }
            div.actions { (actions(&session, &detail)) }
        }
        @if let Some(wait) = wait { div #wait .notice.warn { (wait) } }
        (cancel_request(&detail))
        @if let Some(error) = run.error.as_ref().filter(|error| error.category != "cancelled" || widgets::is_in_doubt(run)) {
            div #error .notice.(widgets::Tone::of_run(run)) { p {
                (widgets::cause(error, usize::MAX))
                @if widgets::is_in_doubt(run) { br; "A call may have taken effect all the same." }
            } }
        }
        section #summary .card { (widgets::progress(run)) (facts(&detail)) }
        @if !troubled.is_empty() { section #parts { h2 { "Parts in trouble" } (jobs(&troubled)) } }
        (timeline::section(&detail, &only))
        (json("Params", Some(&run.params).filter(|params| params.as_str() != "{}"), run.id))
        (json("Result", run.result.as_ref(), run.id))
    };
    Ok(page(&session, "Runs", &format!("Run {}, {}", run.id, run.state), content))
}

fn actions(session: &Session, detail: &RunDetail) -> Markup {
    let run = &detail.run;
    let button = |label, verb| Button::new(session, label, format!("/runs/{}/{verb}", run.id));
    let doubt =
        "A call of this run may have taken effect. Retry it, with the same Idempotency-Key?";
    html! {
        @if let Some(scope) = &run.scope {
            a.button href=(words::address("/runs", &[("scope", scope)])) { "Runs of this scope" }
        }
        (button("Cancel", "cancel").only_if(!run.state.is_final() && run.state != RunState::CancelRequested))
        (button("Retry", "retry")
            .asking(widgets::is_in_doubt(run).then(|| doubt.to_owned()))
            .only_if(matches!(run.state, RunState::Failed | RunState::Cancelled) && run.retried_as.is_none()))
    }
}

async fn why_it_waits(
    stores: &Stores,
    session: &Session,
    detail: &RunDetail,
) -> Result<Option<Markup>, Refusal> {
    let (Some(waiting), task) = (&detail.waiting, &detail.run.task) else { return Ok(None) };
    let providers =
        if waiting.is_of_the_budget() { reports::providers(stores).await? } else { Vec::new() };
    Ok(Some(html! {
        p { (widgets::why(waiting)) }
        @if waiting.reason == Reason::TaskPaused { (Button::pause_or_resume(session, task, true)) }
        @if let Some(provider) = provider::of_task(&stores.config, &providers, task) { (provider::remedy(session, provider)) }
    }))
}

fn cancel_request(detail: &RunDetail) -> Markup {
    let Some(request) = &detail.cancel else { return html! {} };
    let (tone, sequel) = match detail.run.state {
        RunState::Cancelled => (widgets::Tone::Quiet, "."),
        RunState::CancelRequested => {
            (widgets::Tone::Warn, ". The run ends once its jobs have stopped.")
        }
        _ => (widgets::Tone::Warn, ", but it came too late."),
    };
    html! {
        div #cancel-request .notice.(tone) { p {
            "A cancel was asked for"
            @if let Some((actor, at)) = request.actor.as_ref().zip(request.at) { " by " code { (actor) } " " (widgets::time(at)) }
            (sequel)
        } }
    }
}

fn facts(detail: &RunDetail) -> Markup {
    let run = &detail.run;
    html! {
        dl.facts {
            (widgets::fact("Origin", html! { (run.origin) }))
            (widgets::fact("Created", widgets::time(run.created_at)))
            @if let Some(start) = run.started_at {
                (widgets::fact("Started", widgets::time(start)))
                (widgets::fact("Took", html! { (widgets::elapsed(start, run.finished_at)) }))
            }
            (widgets::fact("Attempts", html! { (run.attempts) }))
            (widgets::fact("Calls", html! { (words::number(run.calls)) }))
            (widgets::fact("Rows", html! { (words::number(run.rows)) }))
            @if let Some(scope) = run.scope.as_ref().filter(|_| run.rejected > 0) {
                (widgets::fact("Rejected", html! { a href=(words::address("/rejects", &[("scope", scope)])) { (words::number(run.rejected)) } }))
            }
            @if !run.usage.is_empty() {
                (widgets::fact("Usage", html! {
                    (widgets::usage(&run.usage))
                    @if run.unmetered_calls > 0 { ", and " (words::count(run.unmetered_calls, "unmetered call")) }
                }))
            }
            @if let Some(other) = detail.retry_of { (widgets::fact("Retry of", widgets::run_link(other))) }
            @if let Some(other) = run.superseded_by { (widgets::fact("Superseded by", widgets::run_link(other))) }
            @if !detail.follow_ups.is_empty() {
                (widgets::fact("Then", html! { @for other in detail.follow_ups.iter().take(50) { (widgets::run_link(*other)) " " } }))
            }
            @if let Some(key) = &detail.idempotency_key { (widgets::fact("Idempotency key", html! { bdi { (key) } })) }
        }
    }
}

fn jobs(jobs: &[&Job]) -> Markup {
    html! {
        table.card {
            thead { tr { th { "Key" } th { "State" } th { "Attempts" } th { "Rows" } th { "Next attempt" } } }
            tbody { @for job in jobs {
                tr id={ "job-" (job.id) } {
                    td.lead {
                        code { (if job.role == "part" { &job.key } else { &job.role }) }
                        @if let Some(error) = &job.error {
                            p.muted { (widgets::cause(error, 300)) }
                        }
                    }
                    td { (widgets::state(job.state.as_str())) }
                    td data-label="Attempts" { (job.attempts) }
                    td data-label="Rows" { (words::number(job.rows)) }
                    td data-label="Next attempt" {
                        (widgets::time(job.next_attempt_at.filter(|time| time.0 > clock::now())))
                    }
                }
            } }
        }
    }
}

fn json(title: &str, value: Option<&ExactJson>, run: i64) -> Markup {
    html! {
        @if let Some(value) = value {
            section id=(title.to_lowercase()) {
                h2 { (title) }
                pre.card { (words::clipped(value.as_str(), MOST_JSON_BYTES)) }
                @if value.as_str().len() > MOST_JSON_BYTES {
                    p.muted { code { "syncfleet show " (run) " --json" } " prints all of it." }
                }
            }
        }
    }
}
