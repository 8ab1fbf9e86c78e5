//! The offers that wait for a partner, and the pairs whose outcome is unknown.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{Limit, List, Time},
    operations::offers::open_offers,
    store::postgres::offers::{self, OpenOffer, UncertainOffer},
};

use crate::dashboard::{Asked, Button, Session, Shown, page, widgets, words};

#[derive(Deserialize)]
pub struct Filters {
    #[serde(rename = "match")]
    name: Option<String>,
    cursor: Option<i64>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { name, cursor } = asked?.0;
    let (matches, limit) = (&stores.config.matches, Limit::default());
    let name = name.or_else(|| matches.keys().next().cloned());
    let uncertain = offers::uncertain(&stores.postgres, limit.and_one()).await?;
    let open = match &name {
        Some(name) => open_offers(&stores, name, cursor.unwrap_or(0), limit.and_one()).await?,
        None => Vec::new(),
    };
    let open = List::page(open, limit, |offer| offer.place.to_string());

    let tab = |each: &String| {
        (each.clone(), words::address("/offers", &[("match", each)]), Some(each) == name.as_ref())
    };
    let content = html! {
        div.heading { h1 { "Offers" } }
        @if !uncertain.is_empty() { (unknown_outcomes(&session, &uncertain)) }
        @if let Some(name) = &name {
            section #open {
                div.heading { h2 { "Waiting for a partner" } (widgets::tabs("Match", matches.keys().map(tab))) }
                @if open.items.is_empty() {
                    (widgets::empty("No open offers", html! { "An offer is listed here until it is paired or withdrawn." }))
                } @else { (table(&open.items)) }
                (widgets::pager("/offers", &[("match", name)], cursor.is_none(), open.next.as_deref()))
            }
        } @else {
            (widgets::empty("No matches", html! { "A " code { "[match.NAME]" } " in the config pairs offers and starts an action for each pair." }))
        }
    };
    Ok(page(&session, "Offers", "Offers", content))
}

fn table(offers: &[OpenOffer]) -> Markup {
    html! {
        table.card {
            thead { tr { th { "Group" } th { "Side" } th { "Id" } th { "Data" } th { "Offered" } } }
            tbody { @for offer in offers {
                tr id={ "offer-" (offer.place) } {
                    td { b { bdi { (offer.group) } } }
                    td { (offer.side) }
                    td { code { (offer.id) } }
                    td.lead { code.muted { (words::clipped(offer.data.get(), 200)) } }
                    td.muted { (time(&offer.created_at)) }
                }
            } }
        }
    }
}

fn unknown_outcomes(session: &Session, offers: &[UncertainOffer]) -> Markup {
    let question = "A call may have taken effect. Retry, with the same Idempotency-Key?";
    html! {
        section #uncertain {
            div.heading {
                h2 { "Outcome unknown" }
                p.muted { "The run did not succeed, but a call may have taken effect. A retry settles it." }
            }
            table.card {
                thead { tr { th { "Run" } th { "Pair" } th { "Ended" } td {} } }
                tbody { @for pair in offers.chunk_by(|a, b| a.run_id == b.run_id) {
                    @let first = &pair[0];
                    tr id={ "pair-" (first.run_id) } {
                        td { (widgets::run_link(first.run_id)) }
                        td.lead {
                            b { (first.match_name) } " " bdi { (first.group) }
                            @for offer in pair { " " span.param { span.muted { (offer.side) "=" } bdi { (offer.id) } } }
                        }
                        td.muted { (time(&first.ended_at)) }
                        td { div.actions {
                            (Button::new(session, "Retry", format!("/runs/{}/retry", first.run_id)).asking(question.to_owned()))
                        } }
                    }
                } }
            }
        }
    }
}

fn time(rfc3339: &str) -> Markup {
    widgets::time(rfc3339.parse().ok().map(Time))
}
