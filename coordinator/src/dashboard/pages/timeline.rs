//! A run's attempts as bars on one time axis. Each opens to its calls.

use std::ops::Range;

use maud::{Markup, html};
use syncfleet_shared::{
    observe::reports::{Attempt, Call, Job, JobFilter, RunDetail, RunState},
    store::clock,
};

use crate::dashboard::{Tone, lists, widgets, widgets::percent, words};

/// Of the axis. Anything narrower could not be seen.
const THINNEST: f64 = 0.004;
/// With more attempts than this, even those that failed start closed.
const FEW: usize = 5;

/// In Unix milliseconds.
type Stretch = Range<i64>;

/// Empty for a run that has not started.
pub fn section(detail: &RunDetail, only: &JobFilter) -> Markup {
    let path = format!("/runs/{}", detail.run.id);
    let (part, skipped) = (only.part.as_deref().unwrap_or(""), only.cursor.unwrap_or(0) as usize);
    let has_parts = detail.run.parts.total > 0;
    html! {
        @if has_parts || !detail.timeline.is_empty() {
            section #timeline {
                div.heading {
                    h2 { "Timeline" }
                    @if has_parts {
                        p.muted {
                            @if detail.jobs.is_empty() { "No part matches." } @else {
                                (words::number(skipped + 1)) " to " (words::number(skipped + detail.jobs.len()))
                                " of " (words::count(detail.jobs_total, "job")) ", those with trouble first."
                            }
                        }
                        form #filters action={ (path) "#timeline" } {
                            input name="part" type="search" aria-label="Part" placeholder="A part's key, such as team=33" value=(part);
                            button { "Find" }
                        }
                    }
                }
                (draw(detail))
                (lists::pager_to(&path, &[("part", part)], "cursor", skipped == 0, detail.jobs_next.as_deref()))
            }
        }
    }
}

/// Each job with its attempts, those with trouble first. The run's own have no job.
fn by_job(detail: &RunDetail) -> Vec<(Option<&Job>, Vec<&Attempt>)> {
    let of = |job| Vec::from_iter(detail.timeline.iter().filter(|attempt| attempt.job_id == job));
    let mut jobs = vec![(None, of(detail.run.id))];
    jobs.extend(detail.jobs.iter().map(|job| (Some(job), of(job.id))));
    jobs.sort_by_key(|(job, attempts)| {
        let has_failed = job.is_some_and(|job| job.state == RunState::Failed);
        !has_failed && attempts.iter().all(|it| it.error.is_none() && it.outcome != "expired")
    });
    jobs
}

fn draw(detail: &RunDetail) -> Markup {
    let attempts = &detail.timeline;
    let now = clock::now().as_millisecond();
    let stretch = |attempt: &Attempt| {
        attempt.started_at.0.as_millisecond()
            ..attempt.ended_at.map_or(now, |end| end.0.as_millisecond())
    };
    let start = attempts.iter().map(|attempt| stretch(attempt).start).min().unwrap_or(now);
    let end = attempts.iter().map(|attempt| stretch(attempt).end).max().unwrap_or(now);
    let axis = start..end.max(start + 1);
    html! {
        div.card.timeline {
            @for (job, own) in by_job(detail) {
                @if let Some(job) = job.filter(|_| own.is_empty()) {
                    div.unstarted id={ "unstarted-" (job.id) } {
                        span.label { code { (job.key) } } span { (widgets::state(job.state.as_str())) }
                    }
                }
                @for attempt in own {
                    @let id = format!("attempt-{}-{}", attempt.job_id, attempt.started_at.0.as_microsecond());
                    details id=(id) open[attempts.len() == 1 || attempts.len() <= FEW && attempt.error.is_some()] {
                        (summary(attempt, &axis, stretch(attempt)))
                        (particulars(attempt))
                    }
                }
            }
        }
    }
}

fn summary(attempt: &Attempt, axis: &Stretch, own: Stretch) -> Markup {
    html! {
        summary {
            span.label {
                @match &attempt.key {
                    Some(key) => {
                        code title=(key) { (key) }
                        @if attempt.number > 1 { " " span.muted { "attempt " (attempt.number) } }
                    }
                    None => { "Attempt " (attempt.number) }
                }
            }
            span { (widgets::state(&attempt.outcome)) }
            svg aria-hidden="true" {
                g.whole { (bar(axis, own, Tone::of(&attempt.outcome))) }
                @for call in &attempt.calls {
                    @let start = call.started_at.0.as_millisecond();
                    (bar(axis, start..start + call.duration_ms, tone(call)))
                }
            }
            span.muted.figure { (words::count(attempt.calls.len() as i64 + attempt.earlier_calls, "call")) }
            span.muted.figure { (widgets::elapsed(attempt.started_at, attempt.ended_at)) }
        }
    }
}

fn bar(axis: &Stretch, stretch: Stretch, tone: Tone) -> Markup {
    let share = |millis: i64| millis as f64 / (axis.end - axis.start) as f64;
    let x = share(stretch.start - axis.start).min(1.0 - THINNEST);
    let width = share(stretch.end - stretch.start).max(THINNEST);
    html! { rect.(tone) x=(percent(x)) width=(percent(width)) height="100%" rx="2" {} }
}

fn tone(call: &Call) -> Tone {
    match call.category.as_deref() {
        None => Tone::Good,
        Some("rate_limited" | "quota") => Tone::Warn,
        Some("cancelled") => Tone::Quiet,
        Some(_) => Tone::Bad,
    }
}

fn particulars(attempt: &Attempt) -> Markup {
    let last_message = attempt.calls.last().and_then(|call| call.message.as_ref());
    html! {
        div.particulars {
            p.muted {
                "Started " (widgets::time(attempt.started_at))
                @if let Some(worker) = &attempt.worker { " on " code { (worker) } }
                "."
                @if attempt.earlier_calls > 0 { " Left out: " (words::count(attempt.earlier_calls, "earlier call")) "." }
            }
            @for call in &attempt.calls {
                div.call {
                    @let status = call.status.map_or_else(|| "no reply".into(), |it| it.to_string());
                    (widgets::badge(tone(call), &status))
                    div {
                        code { (call.request) }
                        @if let Some((category, message)) = call.category.as_ref().zip(call.message.as_ref()) {
                            p.cause { b { (category) } " " bdi { (message) } }
                        }
                    }
                    span.muted.figure {
                        @if let Some(usage) = &call.usage { (widgets::usage(usage)) " · " }
                        (words::duration(call.duration_ms))
                    }
                }
            }
            @if let Some(error) = attempt.error.as_ref().filter(|error| Some(&error.message) != last_message) {
                p { (widgets::cause(error, usize::MAX)) }
            }
        }
    }
}
