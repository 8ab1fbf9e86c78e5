//! Who did what by hand.

use axum::extract::State;
use maud::html;
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, Limit},
};

use crate::dashboard::{Asked, Session, Shown, page, widgets, words};

#[derive(Deserialize)]
pub struct Filters {
    cursor: Option<i64>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { cursor } = asked?.0;
    let entries = reports::audit(&stores.postgres, cursor, Limit::default()).await?;
    let zone = &stores.config.fleet.timezone;
    let content = html! {
        div.heading { h1 { "Audit log" } }
        @if entries.items.is_empty() {
            (widgets::empty("Nothing was done by hand", html! { "Manual runs, cancels, retries and pauses are listed here." }))
        } @else {
            table.card {
                thead { tr { th { "What" } th { "Who" } th { "When" } td {} } }
                tbody { @for entry in &entries.items {
                    tr id={ "entry-" (entry.id) } {
                        td.lead {
                            (words::capitalized(&entry.operation.replace('_', " "))) " "
                            b { bdi { (words::clipped(&entry.name, 100)) } }
                            @if let Some(run) = entry.run_id { " " (widgets::run_link(run)) }
                        }
                        td.tight { code { (entry.actor) } }
                        td.tight { (entry.at.0.to_zoned_datetime(zone.clone()).strftime("%F %T %Z")) }
                        td.muted.figure { (widgets::time(entry.at)) }
                    }
                } }
            }
        }
        (widgets::pager("/audit", &[], cursor.is_none(), entries.next.as_deref()))
    };
    Ok(page(&session, "Audit", "Audit log", content))
}
