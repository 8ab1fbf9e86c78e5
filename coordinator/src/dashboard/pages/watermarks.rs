//! Where each sync's next run starts.

use axum::extract::State;
use maud::html;
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, WatermarkFilter},
    value::json,
};

use crate::dashboard::{Asked, Session, Shown, given, lists, page, widgets, words};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    task: String,
    scope: String,
    search: String,
    cursor: String,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { task, scope, search, cursor } = asked?.0;
    let filter = WatermarkFilter {
        task: given(&task),
        scope: given(&scope),
        search: given(&search),
        cursor: given(&cursor),
        ..WatermarkFilter::default()
    };
    let watermarks = reports::watermarks(&stores.postgres, &stores.config, &filter).await?;
    let configured = stores.config.tasks.values().filter(|task| task.watermark.is_some());
    let choice = lists::choice("task", "All syncs", configured.map(|task| &*task.name), &task);
    let query = [("task", &*task), ("scope", &scope), ("search", &search)];
    let content = html! {
        div.heading {
            h1 { "Watermarks" (lists::total(&watermarks, "watermark")) }
            (lists::filters("/watermarks", &[("scope", &scope)], &search, "Part of a scope or a key", choice))
        }
        @if watermarks.items.is_empty() {
            (widgets::empty("No watermark", html! { "Without one, a run begins at " code { "start" } "." }))
        } @else {
            table.card {
                thead { tr { th { "Scope and part" } th { "Watermark" } } }
                tbody { @for watermark in &watermarks.items {
                    @let key = watermark.key.as_deref();
                    @let value = json::parse_stored(watermark.value.as_str()).unwrap_or_default();
                    tr id={ "watermark-" (watermark.scope) "/" (key.unwrap_or_default()) } {
                        td.lead {
                            a.name href=(words::address("/runs", &[("scope", &watermark.scope)])) { (watermark.scope) }
                            @if let Some(key) = key { p.muted { code { (key) } } }
                        }
                        td data-label="Watermark" { code { (json::to_text(&value)) } }
                    }
                } }
            }
        }
        (lists::pager("/watermarks", &query, "cursor", cursor.is_empty(), &watermarks))
    };
    Ok(page(&session, "Syncs", "Watermarks", content))
}
