//! What the buttons do. One that starts a run leads to it; any other says what it did.

use axum::{extract::State, response::Redirect};
use maud::html;
use serde_json::Value;
use syncfleet_shared::{
    Stores,
    observe::reports::{Limit, RunFilter},
    operations::{self, CallKey, NewRun, OperationError, Origin},
    value::json,
};

use super::{
    Named, Refusal, Shown, Tone, extract::Order, layout::outcome, lists::Narrowing,
    widgets::run_link, words,
};
use crate::api::{extract::Path, problem::Problem};

const REFUSALS_SHOWN: usize = 3;

pub async fn run(
    State(stores): State<Stores>,
    name: Named<String>,
    Order { fields, actor, .. }: Order,
) -> Result<Redirect, Refusal> {
    let task = stores.config.task(&name?.0)?;
    let text = Some(fields.get("params").trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let params = json::parse_params(text, stores.config.fleet.limits.depth);
    let Value::Object(params) = params.map_err(|error| Problem::invalid(error).at("params"))?
    else {
        return Err(Problem::invalid("the params must be a JSON object").into());
    };
    let run = NewRun::new(&stores.config, task, params)?;
    let run = run.no_then(fields.is_ticked("no_then")).full(fields.is_ticked("full"));
    let created = operations::create(&stores, task, Origin::Manual, &[run], &actor).await?;
    Ok(to_run(created.first().ok_or_else(|| Problem::internal("no run was created"))?.run()))
}

pub async fn retry(
    State(stores): State<Stores>,
    run: Named<i64>,
    order: Order,
) -> Result<Redirect, Refusal> {
    Ok(to_run(operations::retry(&stores, run?.0, CallKey::Inherited, &order.actor).await?))
}

pub async fn cancel(State(stores): State<Stores>, run: Named<i64>, order: Order) -> Shown {
    let Path(run) = run?;
    operations::cancel(&stores, run, &order.actor).await?;
    Ok(outcome(&order.session, Tone::Good, html! { "Cancelled run " (run_link(run)) "." }))
}

pub async fn retry_selected(State(stores): State<Stores>, order: Order) -> Shown {
    each_selected(&order, "Retried", |run| {
        operations::retry(&stores, run, CallKey::Inherited, &order.actor)
    })
    .await
}

pub async fn cancel_selected(State(stores): State<Stores>, order: Order) -> Shown {
    each_selected(&order, "Cancelled", |run| operations::cancel(&stores, run, &order.actor)).await
}

pub async fn retry_task(State(stores): State<Stores>, name: Named<String>, order: Order) -> Shown {
    let Path(name) = name?;
    let only = Narrowing::of(&order.fields).filter()?;
    let runs =
        operations::retry_task(&stores, &name, &only, CallKey::Inherited, &order.actor).await?;
    done(&order, format!("Retried {} of {name}.", words::count(runs.len(), "failed run")))
}

pub async fn cancel_task(State(stores): State<Stores>, name: Named<String>, order: Order) -> Shown {
    let Path(name) = name?;
    let runs = operations::cancel_task(&stores, &name, &RunFilter::default(), &order.actor).await?;
    done(&order, format!("Cancelled {} of {name}.", words::count(runs.len(), "run")))
}

pub async fn dismiss_pairs(State(stores): State<Stores>, order: Order) -> Shown {
    let runs = selected(&order)?;
    let dismissed = operations::offers::dismiss(&stores, &runs, &order.actor).await?;
    let skipped = runs.len() - dismissed;
    let message = html! {
        "Dismissed " (words::count(dismissed, "pair")) "."
        @if skipped > 0 { " Skipped " (skipped) ": already dismissed or retried." }
    };
    Ok(outcome(&order.session, if skipped == 0 { Tone::Good } else { Tone::Warn }, message))
}

pub async fn forget(State(stores): State<Stores>, order: Order) -> Shown {
    let scope = order.fields.get("scope");
    let cancelled = operations::forget_scope(&stores, scope, &order.actor).await?.cancelled;
    let message = html! {
        "Forgot " (scope)
        @if !cancelled.is_empty() { ", and cancelled " (words::count(cancelled.len(), "waiting run")) } "."
    };
    Ok(outcome(&order.session, Tone::Good, message))
}

pub async fn pause(State(stores): State<Stores>, order: Order) -> Shown {
    let name = order.fields.get("name");
    operations::pause(&stores, name, &order.actor).await?;
    done(&order, format!("Paused {name}."))
}

pub async fn resume(State(stores): State<Stores>, order: Order) -> Shown {
    let (name, clear_hold) = (order.fields.get("name"), order.fields.is_ticked("clear_hold"));
    operations::resume(&stores, name, clear_hold, &order.actor).await?;
    let did = if clear_hold { "Cleared the hold of" } else { "Resumed" };
    done(&order, format!("{did} {name}."))
}

fn to_run(run: i64) -> Redirect {
    Redirect::to(&format!("/runs/{run}"))
}

fn done(order: &Order, message: String) -> Shown {
    Ok(outcome(&order.session, Tone::Good, html! { (message) }))
}

/// In the page's order, newest first, so that a follower is cancelled before the run it follows.
fn selected(order: &Order) -> Result<Vec<i64>, Problem> {
    let id = |text: &str| text.parse().map_err(|_| Problem::invalid(format!("{text:?} is no run")));
    let runs = order.fields.all("run").map(id).collect::<Result<Vec<i64>, _>>()?;
    if runs.is_empty() {
        return Err(Problem::invalid("tick at least one run"));
    }
    Limit::try_from(runs.len() as i64).map_err(Problem::invalid)?;
    Ok(runs)
}

/// A refusal leaves one run out. A store's failure ends the whole request.
async fn each_selected<T, F>(order: &Order, did: &str, act: impl Fn(i64) -> F) -> Shown
where
    F: Future<Output = Result<T, OperationError>>,
{
    let (mut done, mut refusals) = (0, Vec::new());
    for run in selected(order)? {
        match act(run).await {
            Ok(_) => done += 1,
            Err(error @ OperationError::Store(_)) => return Err(error.into()),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    let message = html! {
        (did) " " (words::count(done, "run")) "."
        @if !refusals.is_empty() {
            " Left out " (refusals.len()) ": " (refusals[..refusals.len().min(REFUSALS_SHOWN)].join("; "))
            (if refusals.len() > REFUSALS_SHOWN { "; …" } else { "." })
        }
    };
    Ok(outcome(&order.session, if refusals.is_empty() { Tone::Good } else { Tone::Warn }, message))
}
