//! The small pieces that pages are made of.

use std::collections::BTreeMap;

use maud::{Markup, Render, html};
use serde_json::Number;
use syncfleet_shared::{
    observe::reports::{Cause, ExactJson, Reason, Run, RunState, Time, Waiting},
    store::clock,
    value::json,
};

use super::{session::Session, words};

/// How much something should worry an operator, worst first. Words always go with the colour.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Busy,
    Good,
    Quiet,
}

impl Tone {
    /// Of a run's or a job's state, an attempt's outcome, or a scope's status.
    pub fn of(state: &str) -> Self {
        match state {
            "failed" | "expired" => Self::Bad,
            "retrying" | "retry_pending" | "cancel_requested" => Self::Warn,
            "running" | "awaiting" => Self::Busy,
            "succeeded" | "fanned_out" | "accepted" | "ok" => Self::Good,
            _ => Self::Quiet,
        }
    }

    /// A run that was retried has been dealt with.
    pub fn of_run(run: &Run) -> Self {
        if run.retried_as.is_some() { Self::Quiet } else { Self::of(run.state.as_str()) }
    }
}

/// As a CSS class.
impl Render for Tone {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(match self {
            Self::Bad => "bad",
            Self::Warn => "warn",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Quiet => "quiet",
        });
    }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn state(state: &str) -> Markup {
    badge(Tone::of(state), &state.replace('_', " "))
}

/// A run's state, and what became of it if it did not succeed.
pub fn run_state(run: &Run) -> Markup {
    html! {
        (badge(Tone::of_run(run), &run.state.as_str().replace('_', " ")))
        @if let Some(retry) = run.retried_as {
            " " a.badge.busy href={ "/runs/" (retry) } { "retried as #" (retry) }
        } @else if is_in_doubt(run) {
            " " (badge(Tone::Warn, "uncertain"))
        }
    }
}

/// A sync's calls can be repeated freely, so only an action's doubt matters.
pub fn is_in_doubt(run: &Run) -> bool {
    run.scope.is_none() && run.error.as_ref().is_some_and(|error| error.uncertain == Some(true))
}

/// Selects a run for the form `selected`. A browser would restore its tick by position, so the
/// script does that instead.
pub fn tick(run: i64) -> Markup {
    html! {
        input type="checkbox" form="selected" name="run" value=(run) autocomplete="off"
            aria-label={ "Select run " (run) };
    }
}

pub fn tick_all() -> Markup {
    html! { label { input #all type="checkbox" autocomplete="off"; span { "Select all" } } }
}

pub fn nothing() -> Markup {
    html! { span.none { "–" } }
}

/// Relative to now, with the exact time as a tooltip.
pub fn time(time: impl Into<Option<Time>>) -> Markup {
    let Some(time) = time.into() else { return nothing() };
    let from_now = time.0.as_millisecond() - clock::now().as_millisecond();
    html! { time datetime=(time) title=(time) { (words::relative(from_now)) } }
}

/// Up to now, if it has not ended.
pub fn elapsed(start: Time, end: Option<Time>) -> String {
    let end = end.map_or_else(clock::now, |end| end.0);
    words::duration(end.as_millisecond() - start.0.as_millisecond())
}

pub fn run_link(run: i64) -> Markup {
    html! { a.id href={ "/runs/" (run) } { "#" (run) } }
}

pub fn open_run(run: i64) -> Markup {
    html! { a href={ "/runs/" (run) } { "Open run " (run) } }
}

pub fn task_link(name: &str) -> Markup {
    html! { a.name href=(words::task_address(name, "")) { (words::clipped(name, 100)) } }
}

/// The first few params, short enough for a row of a table.
pub fn params(params: &ExactJson) -> Markup {
    const MOST: usize = 4;
    let parsed = json::parse_stored(params.as_str()).unwrap_or_default();
    let Some(params) = parsed.as_object() else { return html! {} };
    html! {
        @for (name, value) in params.iter().take(MOST) {
            " " span.param {
                span.muted { (words::clipped(name, 30)) "=" }
                bdi { (words::clipped(&json::to_text(value), 60)) }
            }
        }
        @if params.len() > MOST { " " span.muted { "+" (params.len() - MOST) } }
    }
}

pub fn cause(cause: &Cause, most_bytes: usize) -> Markup {
    html! {
        span.cause { b { (cause.category) } " " bdi { (words::clipped(&cause.message, most_bytes)) } }
    }
}

/// The reason as the end of a sentence, with when it ends and the run to look at.
pub fn waiting(waiting: &Waiting) -> Markup {
    html! {
        bdi { (words::clipped(&waiting.message, 400)) }
        @if let Some(until) = waiting.until {
            (if waiting.reason == Reason::Breaker { ". The next probe is " } else { ". The wait ends " })
            (time(until))
        }
        "."
        @if let Some(run) = waiting.run_id { " See " (run_link(run)) "." }
    }
}

/// Why a run or a scope waits, as sentences of their own.
pub fn why(reason: &Waiting) -> Markup {
    waiting(&Waiting { message: words::capitalized(&reason.message), ..reason.clone() })
}

pub fn usage(usage: &BTreeMap<String, Number>) -> String {
    let amount = |number: &Number| words::amount(number.as_f64().unwrap_or_default());
    let units = usage.iter().map(|(unit, number)| format!("{} {unit}", amount(number)));
    units.collect::<Vec<_>>().join(", ")
}

/// A bar of shares from 0 to 1, side by side. The policy allows no inline style, hence SVG.
pub fn meter(shares: &[(Tone, f64)]) -> Markup {
    let start = |index| shares[..index].iter().map(|(_, share)| share).sum::<f64>();
    html! {
        svg.meter aria-hidden="true" {
            @for (index, (tone, share)) in shares.iter().enumerate() {
                rect.(tone) x=(percent(start(index))) width=(percent(*share)) height="100%" {}
            }
        }
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share.clamp(0.0, 1.0))
}

/// Empty for a run without parts.
pub fn progress(run: &Run) -> Markup {
    let parts = run.parts;
    let share = |count: i64| count as f64 / parts.total as f64;
    html! {
        @if parts.total > 0 {
            div.progress {
                (meter(&[(Tone::Good, share(parts.succeeded)), (Tone::Bad, share(parts.failed))]))
                span {
                    (words::number(parts.succeeded)) " of " (words::count(parts.total, "part"))
                    @if parts.failed > 0 { ", " (words::number(parts.failed)) " failed" }
                }
            }
        } @else if let Some(reported) = run.progress.as_ref().filter(|_| run.state != RunState::Succeeded) {
            div.progress {
                @if let Some(share) = reported.share() { (meter(&[(Tone::Busy, share)])) }
                span.reported { bdi { (reported) } }
            }
        }
    }
}

pub fn fact(name: &str, value: Markup) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

pub fn empty(title: &str, hint: Markup) -> Markup {
    html! { div.card.empty { p { b { (title) } } p.muted { (hint) } } }
}

/// Links that narrow a page, given as label, address and whether it is the current one.
pub fn tabs(label: &str, tabs: impl IntoIterator<Item = (String, String, bool)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (name, address, current) in tabs {
                a href=(address) aria-current=[current.then_some("true")] { (name) }
            }
        }
    }
}

pub fn csrf(session: &Session) -> Markup {
    html! { @if let Some(csrf) = &session.csrf { input type="hidden" name="csrf" value=(csrf); } }
}

/// Pause and Resume side by side, for a provider or a task.
pub fn pause_switch(session: &Session, name: &str, paused: bool) -> Markup {
    html! {
        @for resumes in [false, true] {
            (Button::pause_or_resume(session, name, resumes).only_if(resumes == paused))
        }
    }
}

/// A form that is one button. Whoever can only read does not see it.
pub struct Button<'a> {
    session: &'a Session,
    label: &'a str,
    action: String,
    fields: Vec<(&'a str, &'a str)>,
    question: Option<String>,
    is_enabled: bool,
}

impl<'a> Button<'a> {
    pub fn new(session: &'a Session, label: &'a str, action: impl Into<String>) -> Self {
        let action = action.into();
        Self { session, label, action, fields: Vec::new(), question: None, is_enabled: true }
    }

    pub fn with(mut self, name: &'a str, value: &'a str) -> Self {
        self.fields.push((name, value));
        self
    }

    /// Has the browser ask first.
    pub fn asking(self, question: impl Into<Option<String>>) -> Self {
        Self { question: question.into(), ..self }
    }

    /// Otherwise it keeps its place, so that no other button takes that under the pointer.
    pub fn only_if(self, is_enabled: bool) -> Self {
        Self { is_enabled, ..self }
    }

    /// For a provider or a task.
    pub fn pause_or_resume(session: &'a Session, name: &'a str, paused: bool) -> Self {
        let (label, action) = if paused { ("Resume", "/resume") } else { ("Pause", "/pause") };
        Self::new(session, label, action).with("name", name)
    }

    pub fn clear_hold(session: &'a Session, provider: &'a str) -> Self {
        let question = format!(
            "Call {provider} again now? This ends its hold, closes its breaker and releases the jobs that it told to wait."
        );
        let resume = Self::new(session, "Clear hold", "/resume").with("name", provider);
        resume.with("clear_hold", "on").asking(question)
    }

    pub fn retry_all(session: &'a Session, task: &str) -> Self {
        Self::new(session, "Retry all failed", words::task_address(task, "/retry"))
            .asking(format!("Retry every failed run of {task} that has not been retried?"))
    }

    pub fn run_now(session: &'a Session, task: &str, params: &'a ExactJson) -> Self {
        Self::new(session, "Run now", words::task_address(task, "/run"))
            .with("params", params.as_str())
    }
}

impl Render for Button<'_> {
    fn render(&self) -> Markup {
        html! {
            @if self.session.can_write() {
                form method="post" action=(self.action) {
                    (csrf(self.session))
                    @for (name, value) in &self.fields { input type="hidden" name=(name) value=(value); }
                    button data-ask=[&self.question] disabled[!self.is_enabled] { (self.label) }
                }
            }
        }
    }
}
