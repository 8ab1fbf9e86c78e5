//! The rows that were set aside, with Replay and Discard.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, Reject, RejectFilter},
};

use crate::dashboard::{Asked, Button, Session, Shown, given, lists, page, widgets, words};

const ROW_BYTES: usize = 4000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    task: String,
    scope: String,
    search: String,
    cursor: Option<i64>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { task, scope, search, cursor } = asked?.0;
    let filter = RejectFilter {
        task: given(&task),
        scope: given(&scope),
        search: given(&search),
        cursor,
        ..RejectFilter::default()
    };
    let rejects = reports::rejects(&stores.postgres, &filter).await?;
    let configured = stores.config.tasks.values().filter(|task| task.rejects > 0);
    let choice = lists::choice("task", "All syncs", configured.map(|task| &*task.name), &task);
    let query = [("task", &*task), ("scope", &scope), ("search", &search)];
    // The buttons know no search, so with one they would reach further than the list.
    let is_of_one_sync =
        filter.search.is_none() && (filter.task.is_some() || filter.scope.is_some());
    let content = html! {
        div.heading {
            h1 { "Rejects" (lists::total(&rejects, "row")) }
            (lists::filters("/rejects", &[("scope", &scope)], &search, "Part of a key or a reason", choice))
        }
        @if let Some(first) = rejects.items.first() {
            @if is_of_one_sync {
                @let button = |label, action| Button::new(&session, label, action).with("task", &first.task).with("scope", &scope);
                @let whose = filter.scope.as_ref().unwrap_or(&first.task);
                div #rejects-actions .actions {
                    (button("Replay all", "/rejects/replay"))
                    (button("Discard all", "/rejects/discard").asking(format!("Delete all the rejects of {whose} for good?")))
                }
            }
            table.card {
                thead { tr { th { "Row" } th { "Table" } th { "First seen" } th { "Last seen" } th { "Run" } } }
                tbody { @for reject in &rejects.items { (row(reject)) } }
            }
        } @else {
            (widgets::empty("No reject", html! { "With " code { "rejects" } ", a row that its table refuses is kept here." }))
        }
        (lists::pager("/rejects", &query, "cursor", cursor.is_none(), &rejects))
    };
    Ok(page(&session, "Syncs", "Rejects", content))
}

fn row(reject: &Reject) -> Markup {
    html! {
        tr id={ "reject-" (reject.id) } {
            td.lead {
                a.name href=(words::address("/rejects", &[("scope", &reject.scope)])) { (words::clipped(&reject.scope, 100)) }
                (widgets::params(&reject.key))
                p { bdi { (reject.reason) } }
                details id={ "row-" (reject.id) } {
                    summary.muted { "As it came" }
                    pre { (words::clipped(reject.row.as_str(), ROW_BYTES)) }
                }
            }
            td data-label="Table" { code { (reject.target) } }
            td.tight data-label="First seen" { (widgets::time(reject.first_seen_at)) }
            td.tight data-label="Last seen" { (widgets::time(reject.last_seen_at)) }
            td.tight data-label="Run" { (widgets::run_link(reject.run_id)) }
        }
    }
}
