//! The offers that wait for a partner, and the pairs whose outcome is unknown.

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::{
    Stores,
    observe::reports::{self, OfferFilter, OpenOffer, UnknownPair},
    operations::offers,
};

use crate::dashboard::{Asked, Button, Session, Shown, given, lists, page, widgets, words};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    #[serde(rename = "match")]
    name: String,
    search: String,
    cursor: Option<i64>,
    /// The cursor of the unknown pairs.
    pairs: Option<i64>,
}

pub async fn show(session: Session, State(stores): State<Stores>, asked: Asked<Filters>) -> Shown {
    let Filters { name, search, cursor, pairs } = asked?.0;
    let filter =
        OfferFilter { name: given(&name), search: given(&search), cursor, ..Default::default() };
    let open = offers::open_offers(&stores, &filter).await?;
    let filter = OfferFilter { cursor: pairs, ..filter };
    let unknown = reports::unknown_pairs(&stores.postgres, &filter).await?;

    let (matches, kept) = (&stores.config.matches, [("match", name.as_str()), ("search", &search)]);
    let choice = lists::choice("match", "All matches", matches.keys().map(String::as_str), &name);
    let content = html! {
        div.heading { h1 { "Offers" } (lists::filters("/offers", &[], &search, "Group, side or id", choice)) }
        @if unknown.total > 0 {
            section #uncertain {
                div.heading {
                    h2 { "Outcome unknown" (lists::total(&unknown, "pair")) }
                    @if unknown.items.len() > 1 { div #dismiss-page .actions { (dismiss(&session, &unknown.items)) } }
                }
                p.muted {
                    "The run did not succeed, but a call may have taken effect. "
                    "Retry it, or dismiss the pair once you have looked at the provider."
                }
                @if !unknown.items.is_empty() { (unknown_outcomes(&session, &unknown.items)) }
                (lists::pager("/offers", &kept, "pairs", pairs.is_none(), &unknown))
            }
        }
        section #open {
            div.heading { h2 { "Waiting for a partner" (lists::total(&open, "offer")) } }
            @if !open.items.is_empty() {
                (table(&open.items))
            } @else if matches.is_empty() {
                (widgets::empty("No matches", html! { "A " code { "[match.NAME]" } " in the config pairs offers and starts an action for each pair." }))
            } @else if filter.search.is_some() {
                (widgets::empty("No open offer matches", html! { a href="/offers" { "Show all offers" } }))
            } @else {
                (widgets::empty("No open offers", html! { "An offer is listed here until it is paired or withdrawn." }))
            }
            (lists::pager("/offers", &kept, "cursor", cursor.is_none(), &open))
        }
    };
    Ok(page(&session, "Offers", "Offers", content))
}

fn table(offers: &[OpenOffer]) -> Markup {
    html! {
        table.card {
            thead { tr { th { "Offer" } th { "Data" } th { "Offered" } } }
            tbody { @for offer in offers {
                tr id={ "offer-" (offer.place) } {
                    td.lead { b { (offer.name) } " " bdi { (offer.group) } (side(&offer.side, &offer.id)) }
                    td.lead { code.muted { (words::clipped(offer.data.as_str(), 200)) } }
                    td.muted { (widgets::time(offer.created_at)) }
                }
            } }
        }
    }
}

fn side(side: &str, id: &str) -> Markup {
    html! { " " span.param { span.muted { (side) "=" } bdi { (id) } } }
}

fn unknown_outcomes(session: &Session, pairs: &[UnknownPair]) -> Markup {
    let question = "A call may have taken effect. Retry, with the same Idempotency-Key?";
    html! {
        table.card {
            thead { tr { th { "Run" } th { "Pair" } th { "Ended" } td {} } }
            tbody { @for pair in pairs {
                @let back = pair.offers.iter().find(|offer| offer.offered_again);
                tr id={ "pair-" (pair.run_id) } {
                    td { (widgets::run_link(pair.run_id)) }
                    td.lead {
                        b { (pair.name) } " " bdi { (pair.group) }
                        @for offer in &pair.offers { (side(&offer.side, &offer.id)) }
                        @if let Some(error) = &pair.error { p.muted { (widgets::cause(error, 140)) } }
                        @if let Some(offer) = back {
                            p.muted { "Its " (offer.side) " has offered again, so it cannot be retried." }
                        }
                    }
                    td.muted { (widgets::time(pair.ended_at)) }
                    td { div.actions {
                        @if back.is_none() {
                            (Button::new(session, "Retry", format!("/runs/{}/retry", pair.run_id)).asking(question.to_owned()))
                        }
                        (dismiss(session, std::slice::from_ref(pair)))
                    } }
                }
            } }
        }
    }
}

fn dismiss(session: &Session, pairs: &[UnknownPair]) -> Markup {
    let (label, which) = match pairs {
        [pair] => ("Dismiss".into(), format!("the pair of run {}", pair.run_id)),
        _ => (format!("Dismiss these {}", pairs.len()), format!("these {} pairs", pairs.len())),
    };
    let runs = Vec::from_iter(pairs.iter().map(|pair| pair.run_id.to_string()));
    let button = Button::new(session, &label, "/offers/dismiss")
        .asking(format!("Dismiss {which}? Nothing is called, and no offer is requeued."));
    html! { (runs.iter().fold(button, |button, run| button.with("run", run))) }
}
