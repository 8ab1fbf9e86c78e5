//! The list of runs, with its filters, and retrying or cancelling many at once.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    config::Config,
    model::Category,
    observe::reports::{self, Run, RunFilter, RunState},
    store::clock,
};

use crate::dashboard::{
    Asked, Button, Session, Shown, given,
    lists::{self, Narrowing},
    page, widgets, words,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    task: String,
    state: Option<RunState>,
    cursor: Option<i64>,
}

pub async fn show(
    session: Session,
    State(stores): State<Stores>,
    asked: Asked<Filters>,
    narrowing: Asked<Narrowing>,
) -> Shown {
    let (Filters { task, state, cursor }, narrowing) = (asked?.0, narrowing?.0);
    let filter = RunFilter { task: given(&task), state, cursor, ..narrowing.filter()? };
    let runs = reports::runs(&stores.postgres, &filter).await?;
    // A small number may be a param of many newer runs.
    let unlisted = filter.searched_id().filter(|id| runs.items.iter().all(|run| run.id != *id));
    let named = reports::runs_by_id(&stores.postgres, unlisted.as_slice()).await?.pop();

    let query = |state: Option<RunState>| {
        let own = [("task", task.as_str()), ("state", state.map_or("", RunState::as_str))];
        [&own[..], &narrowing.fields()].concat()
    };
    let tab = |only: Option<RunState>| {
        let name = words::capitalized(&only.map_or("all", RunState::as_str).replace('_', " "));
        (name, words::address("/runs", &query(only)), only == state)
    };
    let is_filtered = filter.task.is_some() || state.is_some() || filter.narrows_a_task();
    let content = html! {
        div.heading {
            h1 { "Runs" (lists::total(&runs, "run")) }
            (filters(&stores.config, &task, state, &narrowing))
        }
        @if let Some(scope) = &filter.scope {
            @let others = Vec::from_iter(query(state).into_iter().filter(|(name, _)| *name != "scope"));
            p #of-scope { "Of the scope " code { (scope) } ". " a href=(words::address("/runs", &others)) { "Show all scopes" } }
        }
        @if let Some(run) = named {
            p #named { "Run " (widgets::run_link(run.id)) " of " b { (words::clipped(&run.task, 100)) } " has that id." }
        }
        div.heading {
            (widgets::tabs("State", [None].into_iter().chain(RunState::ALL.map(Some)).map(tab)))
            div.actions {
                @if filter.task.is_some() && state == Some(RunState::Failed) {
                    @if filter.narrows_a_task() { (retry_matching(&session, &task, &narrowing)) }
                    @else { (Button::retry_all(&session, &task)) }
                }
                @if session.can_write() && !runs.items.is_empty() {
                    form #selected method="post" action="/runs/retry" {
                        (widgets::csrf(&session))
                        button { "Retry selected" }
                        button formaction="/runs/cancel" data-ask="Cancel the selected runs?" { "Cancel selected" }
                    }
                }
            }
        }
        @if !runs.items.is_empty() {
            (table(&runs.items, session.can_write()))
        } @else if is_filtered {
            (widgets::empty("No run matches", html! { a href="/runs" { "Show all runs" } }))
        } @else {
            (widgets::empty("No runs yet", html! { "Start one from " a href="/tasks" { "Tasks" } ", or wait for a schedule." }))
        }
        (lists::pager("/runs", &query(state), "cursor", cursor.is_none(), &runs))
    };
    Ok(page(&session, "Runs", "Runs", content))
}

fn filters(config: &Config, task: &str, state: Option<RunState>, narrowing: &Narrowing) -> Markup {
    let Narrowing { scope, search, category, since } = narrowing;
    let choices = html! {
        (lists::choice("task", "All tasks", config.tasks.keys().map(String::as_str), task))
        (lists::choice("category", "Any error", Category::ALL.map(Category::as_str), category))
        (lists::choice("since", "Any age", ["1h", "24h", "7d"], since))
    };
    let kept = [("scope", scope.as_str()), ("state", state.map_or("", RunState::as_str))];
    lists::filters("/runs", &kept, search, "Id, idempotency key, name=value or value", choices)
}

fn retry_matching(session: &Session, task: &str, narrowing: &Narrowing) -> Markup {
    let button =
        Button::new(session, "Retry all that match", words::task_address(task, "/retry-some"))
            .asking(format!(
                "Retry every failed run of {task} that matches and has not been retried?"
            ));
    html! { (narrowing.fields().into_iter().fold(button, |button, (name, value)| button.with(name, value))) }
}

/// With `ticks`, its rows can be selected for the form `selected`.
pub fn table(runs: &[Run], ticks: bool) -> Markup {
    html! {
        table #runs .card {
            thead { tr {
                @if ticks { th.tick { (widgets::tick_all()) } }
                th { "Run" } th { "Task" } th { "State" } th { "Progress" } th { "Origin" }
                th { "Created" } th.figure { "Took" }
            } }
            tbody { @for run in runs { (row(run, ticks)) } }
        }
    }
}

fn row(run: &Run, ticks: bool) -> Markup {
    let is_settled = matches!(run.state, RunState::Succeeded | RunState::Superseded);
    html! {
        tr id={ "run-" (run.id) } {
            @if ticks { td.tick { @if !is_settled && run.retried_as.is_none() { (widgets::tick(run.id)) } } }
            td { (widgets::run_link(run.id)) }
            td.lead {
                div.line {
                    a.name href={ "/runs/" (run.id) } tabindex="-1" { (words::clipped(&run.task, 100)) }
                    (widgets::params(&run.params))
                }
                @if let Some(error) = run.error.as_ref().filter(|error| error.category != "cancelled") {
                    p.muted { (widgets::cause(error, 140)) }
                }
            }
            td.tight {
                (widgets::run_state(run))
                @if let Some(time) = run.next_attempt_at.filter(|time| time.0 > clock::now()) {
                    " " span.muted { (widgets::time(time)) }
                }
            }
            td.tight {
                @if (run.parts.total > 0 || run.progress.is_some()) && !is_settled { (widgets::progress(run)) }
                @else if run.calls + run.rows > 0 {
                    (words::count(run.calls, "call"))
                    @if run.rows > 0 { ", " (words::count(run.rows, "row")) }
                    @if run.rejected > 0 { ", " (words::number(run.rejected)) " rejected" }
                } @else { (widgets::nothing()) }
            }
            td.muted { (run.origin) }
            td.muted { (widgets::time(run.created_at)) }
            td.muted.figure.tight data-label="Took" {
                @match run.started_at {
                    Some(start) => (widgets::elapsed(start, run.finished_at)),
                    None => (widgets::nothing()),
                }
            }
        }
    }
}
