//! The list of runs, with its filters, and retrying or cancelling many at once.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    config::Config,
    observe::reports::{self, Run, RunFilter, RunState},
    store::clock,
};

use crate::dashboard::{Asked, Button, Session, Shown, given, page, widgets, words};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    task: String,
    scope: String,
    state: Option<RunState>,
    cursor: Option<i64>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { task, scope, state, cursor } = asked?.0;
    let filter = RunFilter {
        task: given(&task),
        scope: given(&scope),
        state,
        cursor,
        ..RunFilter::default()
    };
    let runs = reports::runs(&stores.postgres, &filter).await?;

    let query = |state: Option<RunState>| {
        [("task", task.as_str()), ("scope", &scope), ("state", state.map_or("", RunState::as_str))]
    };
    let tab = |only: Option<RunState>| {
        let name = words::capitalized(&only.map_or("all", RunState::as_str).replace('_', " "));
        (name, words::address("/runs", &query(only)), only == state)
    };
    let is_filtered = filter.task.is_some() || filter.scope.is_some() || state.is_some();
    let content = html! {
        div.heading { h1 { "Runs" } (filters(&stores.config, &filter)) }
        div.heading {
            (widgets::tabs("State", [None].into_iter().chain(RunState::ALL.map(Some)).map(tab)))
            div.actions {
                @if let Some(task) = filter.task.as_ref().filter(|_| filter.scope.is_none()) {
                    @if state == Some(RunState::Failed) { (Button::retry_all(&session, task)) }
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
        (widgets::pager("/runs", &query(state), cursor.is_none(), runs.next.as_deref()))
    };
    Ok(page(&session, "Runs", "Runs", content))
}

fn filters(config: &Config, filter: &RunFilter) -> Markup {
    let unknown = filter.task.iter().filter(|task| !config.tasks.contains_key(*task));
    html! {
        form #filters action="/runs" {
            select name="task" aria-label="Task" {
                option value="" { "All tasks" }
                @for task in config.tasks.keys().chain(unknown) {
                    option value=(task) selected[filter.task.as_ref() == Some(task)] { (task) }
                }
            }
            input name="scope" type="search" aria-label="Scope" placeholder="Scope" title="A whole scope, such as teams:league=39" value=[&filter.scope];
            @if let Some(state) = filter.state { input type="hidden" name="state" value=(state); }
            button { "Filter" }
        }
    }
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
                @if run.parts.total > 0 && !is_settled { (widgets::progress(run)) }
                @else if run.calls + run.rows > 0 {
                    (words::count(run.calls, "call"))
                    @if run.rows > 0 { ", " (words::count(run.rows, "row")) }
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
