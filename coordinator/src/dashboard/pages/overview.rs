//! The first page: what needs attention, how fresh each sync is, and each provider.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    config::DEFAULT_PROVIDER,
    observe::{
        metrics::samples::STEP,
        reports::{self, Backlog, Freshness, Limit, Provider, Time},
    },
    store::postgres::samples,
};

use super::{attention, provider};
use crate::api::problem::Problem;
use crate::dashboard::{Asked, Session, Shown, Tone, chart::COLUMNS, page, widgets, words};

const MOST_SCOPES: Limit = Limit::of(6);
/// Each window's name, and the samples in one of its columns.
const WINDOWS: [(&str, u32); 3] = [("10m", 1), ("1h", 6), ("6h", 36)];

#[derive(Deserialize)]
pub struct Choice {
    window: Option<String>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Choice>) -> Shown {
    let chosen = asked?.0.window;
    let (window, samples) = WINDOWS
        .into_iter()
        .find(|(name, _)| chosen.as_ref().is_none_or(|chosen| chosen == name))
        .ok_or_else(|| Problem::malformed("the window is 10m, 1h or 6h"))?;
    let step = STEP * samples;
    let (syncs, mut attention, columns, latest) = tokio::try_join!(
        reports::freshness(&stores.postgres, &stores.config),
        reports::attention(&stores, MOST_SCOPES),
        samples::columns(&stores.postgres, step, COLUMNS),
        samples::columns(&stores.postgres, STEP, provider::SAMPLES_A_MINUTE + 1),
    )?;
    let mut providers = std::mem::take(&mut attention.survey.providers);
    providers.sort_by_key(|provider| provider.name == DEFAULT_PROVIDER);

    let concerns = attention.total();
    let tab = |(name, _): (&str, _)| {
        (name.to_owned(), words::address("/", &[("window", name)]), name == window)
    };
    let content = html! {
        div.heading {
            h1 { @match concerns.count {
                0 => { span.mark.good {} "Nothing needs attention" }
                1 => "1 thing needs attention",
                _ => { (concerns) " things need attention" }
            } }
            (totals(&providers, attention.survey.standing.workers.len()))
        }
        (attention::list(&session, &stores.config, &attention))
        @if !syncs.is_empty() {
            section #freshness {
                div.heading { h2 { "Freshness" } a href="/syncs" { "All syncs" } }
                div.tiles { @for sync in &syncs { (tile(sync)) } }
            }
        }
        section #providers {
            div.heading { h2 { "Providers" } (widgets::tabs("Window", WINDOWS.map(tab))) }
            @for each in &providers { (provider::card(&session, each, &columns, step, &latest)) }
            @if providers.is_empty() {
                (widgets::empty("No providers", html! { "This config has no providers and no tasks." }))
            }
        }
    };
    let title =
        if concerns.count > 0 { format!("({concerns}) Overview") } else { "Overview".into() };
    Ok(page(&session, "Overview", &title, content))
}

fn totals(providers: &[Provider], workers: usize) -> Markup {
    // A sum that left out a provider whose Redis is away would look like good news.
    let sum = |part: fn(Backlog) -> u64| {
        let sum: Option<u64> = providers.iter().map(|provider| provider.backlog.map(part)).sum();
        sum.map_or_else(|| "?".into(), words::number)
    };
    html! {
        p.totals {
            a href="/runs?state=running" { b { (sum(|it| it.running)) } " running" }
            a href="/runs?state=queued" { b { (sum(|it| it.due)) } " due" }
            a href="/runs?state=retrying" { b { (sum(|it| it.queued.saturating_sub(it.due))) } " delayed" }
            a href="/workers" { b { (words::number(workers)) } (if workers == 1 { " worker" } else { " workers" }) }
        }
    }
}

fn tile(sync: &Freshness) -> Markup {
    let some = |count: i64, what: &str| match sync.scopes {
        1 => what.to_owned(),
        scopes => format!("{} of {} {what}", words::number(count), words::number(scopes)),
    };
    let (tone, verdict) = match sync {
        Freshness { failing: 1.., .. } => (Tone::Bad, some(sync.failing, "failing")),
        Freshness { last_success: None, .. } => (Tone::Quiet, "never synced".into()),
        Freshness { stale: 1.., .. } => (Tone::Warn, some(sync.stale, "stale")),
        _ => (Tone::Good, "fresh".into()),
    };
    html! {
        a.card.tile id={ "sync-" (sync.task) } href=(words::address("/syncs", &[("task", &sync.task)])) {
            b { span.mark.(tone) {} (sync.task) }
            span.muted {
                (verdict)
                @if let Some(time) = sync.last_success { " · " (widgets::time(Time::from_millis(time))) }
            }
        }
    }
}
