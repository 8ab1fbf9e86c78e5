//! One run: where it stands, why it waits, and what it did.

use axum::extract::State;
use maud::{Markup, html};
use syncfleet_shared::{
    Stores,
    observe::reports::{self, ExactJson, Job, Reason, RunDetail, RunState},
    store::clock,
};

use super::{provider, timeline};
use crate::dashboard::{Button, Named, Refusal, Session, Shown, page, widgets, words};

const MOST_JSON_BYTES: usize = 20_000;

pub async fn show(session: Session, State(stores): State<Stores>, id: Named<i64>) -> Shown {
    let detail = reports::run_detail(&stores, id?.0).await?;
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
        @if let Some(error) = &run.error {
            div #error .notice.(widgets::Tone::of_run(run)) { p {
                (widgets::cause(error, usize::MAX))
                @if widgets::is_in_doubt(run) { br; "A call may have taken effect all the same." }
            } }
        }
        section #summary .card { (widgets::progress(run)) (facts(&detail)) }
        @if !troubled.is_empty() { section #parts { h2 { "Parts in trouble" } (jobs(&troubled)) } }
        @if !detail.timeline.is_empty() {
            section #timeline {
                div.heading {
                    h2 { "Timeline" }
                    @if run.parts.total > detail.jobs.len() as i64 {
                        p.muted { "Shows " (detail.jobs.len()) " of the parts, those in trouble first." }
                    }
                }
                (timeline::draw(&detail.timeline))
            }
        }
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
        @match (run.state, run.retried_as) {
            (RunState::Queued | RunState::Running | RunState::Retrying, _) => {
                span #cancel { (button("Cancel", "cancel")) }
            }
            (_, Some(retry)) => a.button href={ "/runs/" (retry) } { "Retried as #" (retry) },
            (RunState::Failed | RunState::Cancelled, None) => {
                span #retry { (button("Retry", "retry").asking(widgets::is_in_doubt(run).then(|| doubt.to_owned()))) }
            }
            _ => {}
        }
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
