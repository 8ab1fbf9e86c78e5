//! The live workers and their leases.

use axum::extract::State;
use maud::{Markup, html};
use syncfleet_shared::{
    Stores,
    observe::reports::{self, Lease, Worker},
};

use crate::dashboard::{
    Asked, Session, Shown, Tone,
    lists::{self, Browsing},
    page, widgets, words,
};

/// For each worker. The oldest are the ones worth a look.
const MOST_LEASES: usize = 20;

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Browsing>) -> Shown {
    let (browsing, all) = (asked?.0, reports::workers(&stores).await?);
    let none_is_alive = all.is_empty();
    let workers =
        browsing.page(all, |it| format!("{} {} {}", it.id, it.config_hash, it.tasks.join(" ")));
    let content = html! {
        div.heading {
            h1 { "Workers" (lists::total(&workers, "worker")) }
            (browsing.filters("/workers", "Name, config or task"))
        }
        p.muted { "This coordinator has config " code { (stores.config.hash) } }
        @for worker in &workers.items { (card(worker, &stores.config.hash)) }
        @if none_is_alive {
            (widgets::empty("No worker is alive", html! { "Start one with " code { "syncfleet worker" } "." }))
        } @else if workers.items.is_empty() {
            (widgets::empty("No worker matches", html! { a href="/workers" { "Show all workers" } }))
        }
        (browsing.pager("/workers", &workers))
    };
    Ok(page(&session, "Workers", "Workers", content))
}

fn card(worker: &Worker, own_config: &str) -> Markup {
    // Redis knows of this moment, and the worker's own report is a few seconds old.
    let busy = worker.leases.as_ref().map_or(worker.running, |leases| leases.len() as i64);
    html! {
        article.card.worker id={ "worker-" (worker.id) } {
            header {
                h2 { code { (worker.id) } }
                @if worker.config_hash != own_config { (widgets::badge(Tone::Warn, "other config")) }
                p.muted {
                    "config " code { (worker.config_hash) } " · started " (widgets::time(worker.started_at))
                    " · " span title=(worker.tasks.join(", ")) { (words::count(worker.tasks.len(), "task")) }
                }
                div.progress {
                    (widgets::meter(&[(Tone::Busy, busy as f64 / worker.concurrency as f64)]))
                    span { (busy) " of " (words::count(worker.concurrency, "slot")) }
                }
            }
            @match worker.leases.as_deref() {
                None => p.muted { "Its leases are unknown while Redis is away." },
                Some([]) => {},
                Some(held) => (leases(held)),
            }
        }
    }
}

fn leases(leases: &[Lease]) -> Markup {
    html! {
        table {
            thead { tr { th { "Run" } th { "Job" } th { "Held for" } th { "Lease ends" } } }
            tbody { @for lease in leases.iter().take(MOST_LEASES) {
                tr id={ "lease-" (lease.job_id) } {
                    td { (widgets::run_link(lease.run_id)) }
                    td.lead {
                        code { (lease.scope.as_ref().unwrap_or(&lease.task)) }
                        @if let Some(key) = &lease.key { " " span.param { (words::clipped(key, 60)) } }
                    }
                    td.tight data-label="Held for" { (widgets::elapsed(lease.started_at, None)) }
                    td data-label="Lease ends" { (widgets::time(lease.expires_at)) }
                }
            } }
        }
        @if leases.len() > MOST_LEASES {
            p.muted { "And " (words::count(leases.len() - MOST_LEASES, "younger lease")) "." }
        }
    }
}
