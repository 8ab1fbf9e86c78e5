//! The steps of a run with `await`: opening it to callbacks, polling, and acting on the decision.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{json, value::RawValue};
use syncfleet_shared::{
    config::Meaning,
    model::{Category, Failure, clipped, refusal},
    operations::CALLBACK_PREFIX,
    store::postgres::commit::{Event, Report},
    value::json::{self, Document},
};

use super::{
    attempt::Attempt,
    calls::Calls,
    input::{parse_raw, raw},
    ledger::millis,
    transaction::{Done, Writes},
};
use crate::http::{Position, Request};

/// What `migrations/functions/await.sql` gives a poll and an `on_decision` job.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Awaited<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Cause>,
    /// The run's attempt that the decision is about.
    attempt: u32,
}

#[derive(Deserialize)]
struct Cause {
    category: Category,
    message: String,
    status: Option<u16>,
}

fn awaited(attempt: &Attempt) -> Result<Awaited<'_>, Failure> {
    let stored = attempt.input.start.detail.awaited.as_deref().map_or("{}", RawValue::get);
    serde_json::from_str(stored).map_err(|error| refusal(format!("the decision: {error}")))
}

/// Saves the run's callback token before the call, whose callback may come sooner than its reply.
pub async fn open(attempt: &Attempt) -> Result<(), Failure> {
    let (task, ledger) = (&attempt.input.task, &attempt.ledger);
    if ledger.callback_token().is_some() {
        return Ok(());
    }
    let tasks = attempt.tools.stores.config.tasks.values();
    let rivals = tasks.filter(|it| it.lock.is_some() && it.provider_name() == task.provider_name());
    {
        let progress = &mut ledger.books().progress;
        let (high, low): (u128, u128) = rand::random();
        progress.callback_token = Some(format!("{CALLBACK_PREFIX}{high:032x}{low:032x}"));
        progress.rivals = task.lock.as_ref().map(|_| rivals.map(|it| it.name.clone()).collect());
    }
    ledger.save_calls().await
}

/// Asks once. A poll that ends has the decision as its result; one that is refused fails the run.
pub async fn poll(attempt: &Attempt) -> Result<Done, Failure> {
    let (input, done) = (&attempt.input, |report| Ok(Done::Unreported(Box::new(report))));
    let pending =
        |wait, error| Report { delay_ms: Some(millis(wait)), error, ..Report::of(Event::Pending) };
    // The config has changed, so a callback or the timeout will decide.
    let Some(poll) = input.task.poll() else { return done(pending(Duration::from_secs(60), None)) };
    let task = &input.task.polling(poll);
    let token = input.start.detail.callback_token.as_deref();
    let mut context = input.context(input.start.call_key.to_string())?;
    context.set("result", parse_raw(awaited(attempt)?.result)?);
    context.set("callback_token", token);
    let request =
        || Ok(Request::render(task, &poll.request, &context, &Position::default())?.hiding(token));

    let (_room, mut reply) = match (Calls { task, ..attempt.calls() }).call(request).await {
        Ok(reply) => reply,
        Err(failure) if failure.is_retryable() => {
            return done(pending(
                poll.every.max(failure.retry_after.unwrap_or_default()),
                Some(failure),
            ));
        }
        Err(failure) => return Err(failure),
    };
    let body = reply.result.take().unwrap_or_default();
    let result = match reply.meaning_by(task, &poll.ends) {
        None => return done(pending(poll.every, None)),
        Some(Meaning::Ok) => RawValue::from_string(format!(r#"{{"result":{}}}"#, body.json())).ok(),
        Some(_) => {
            let said = json::to_text(&body.abridged());
            let error =
                refusal(format!("a poll says that the work has failed: {}", clipped(&said, 500)));
            raw(&json!({ "is_declared": true, "error": error }))
        }
    };
    done(Report { result, ..Report::of(Event::Succeeded) })
}

/// Commits the task's SQL and follow-ups with the decided result, or passes the failure on to the run.
pub async fn conclude(attempt: &Attempt) -> Result<Done, Failure> {
    let (task, decision) = (&attempt.input.task, awaited(attempt)?);
    let Some(Cause { category, message, status }) = decision.error else {
        let result = parse_raw(decision.result)?.map(Document::from);
        let writes = Writes { result, ..Writes::default() };
        return attempt.writer().finish(&writes, Report::of(Event::Succeeded), None).await;
    };
    let mut failure = Failure::new(category, message);
    failure.status = status;
    let delay = task.slow_retry.delay(decision.attempt, &failure, Duration::ZERO);
    let delay = delay.filter(|_| category == Category::Transient && !task.at_most_once);
    tracing::warn!(error = %failure, retry_in = ?delay.map(|it| it.wait), "the awaited work failed");
    let run_delay_ms = delay.map(|delay| millis(delay.wait));
    Ok(Done::Unreported(Box::new(Report {
        error: Some(failure),
        run_delay_ms,
        ..Report::of(Event::Failed)
    })))
}
