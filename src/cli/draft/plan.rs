//! Everything that was learned from the replies.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    envelope,
    fields::Fields,
    key::{self, Ground, Hints},
    listing::{Listing, Shape},
    names::among,
    paging::Paging,
    place::Place,
    secrets::REDACTED,
    signs,
    spell::{quoted, shown_all},
    tables::{Sample, Tables},
    target::Target,
    watermark::{self, Watermark},
};

/// Of each page. More would only take longer.
const MAX_ROWS: usize = 5000;
/// A rule that spells out more names than these is too long to be glad of.
const MAX_GUARDED_CHARS: usize = 400;

pub struct Plan {
    pub rows: String,
    pub rows_note: Option<String>,
    /// The condition of each reply that is a failure despite its status, with the reason.
    pub rules: Vec<(String, &'static str)>,
    pub paging: Paging,
    pub watermark: Option<Watermark>,
    pub tables: Tables,
    /// How many rows it rests on.
    pub seen: usize,
}

/// Where the rows of a first page have an id by which to know them again.
pub fn id(body: &Value, listing: &Listing, rows: &[&Value], subject: &str) -> Option<Place> {
    let fields = Fields::of(&rows[..rows.len().min(MAX_ROWS)], &listing.header(body), subject).all;
    let key = key::find(&fields, subject, &Hints::default())?;
    (key.ground == Ground::Named).then(|| fields[key.fields[0]].place.clone())
}

impl Plan {
    /// `later` are the rows of further pages.
    pub fn new(
        target: &Target,
        body: &Value,
        listing: &Listing,
        paging: Paging,
        later: &[Value],
    ) -> Result<Self, String> {
        let first = listing.rows(body).unwrap_or_default();
        let first = &first[first.len().saturating_sub(MAX_ROWS)..];
        // A row that comes twice must not count against its key.
        let mut seen = BTreeSet::new();
        let rows = first.iter().copied().chain(later.iter().take(MAX_ROWS));
        let rows = Vec::from_iter(rows.filter(|row| seen.insert(json::to_json(row))));

        let entries = envelope::entries(body, listing);
        let declared = entries.iter().find(|it| among(&it.name, "primary_key primary_keys"));
        let declared = declared
            .map(|it| it.value.as_array().map_or(std::slice::from_ref(it.value), |all| all));
        let hints = Hints {
            declared: declared
                .into_iter()
                .flatten()
                .filter_map(|it| Some(it.as_str()?.into()))
                .collect(),
            cursor: signs::cursor(&entries)
                .zip(rows.iter().position(|row| Some(row) == first.last())),
        };
        let header = listing.header(body);
        let sample =
            Sample { rows: &rows, header: &header, subject: &target.subject, hints: &hints };
        let tables = Tables::new(&target.task, &sample)?;

        let alarms = envelope::alarms(body, Some(listing), &target.subject).into_iter();
        let mut rules =
            Vec::from_iter(alarms.map(|it| (it.when, "A guess: this is how it reports an error.")));
        let outgrown =
            "All rows fit on one page. Once they do not, this fails the sync: add `paging` then.";
        rules.extend(paging.guard.clone().map(|when| (when, outgrown)));
        let moved = "Values are taken by position, so this fails the sync if the columns move.";
        rules.extend(header_guard(body, listing, &header).map(|when| (when, moved)));
        Ok(Self {
            rows: listing.path(),
            rows_note: rows_note(listing),
            rules,
            watermark: tables.version.as_ref().and_then(|it| watermark::find(it, &target.given)),
            paging,
            tables,
            seen: rows.len(),
        })
    }
}

fn rows_note(listing: &Listing) -> Option<String> {
    match listing.shape {
        Shape::Single => Some("A guess: the reply is one row.".into()),
        Shape::Lists(None) => {
            Some("The reply does not name the values of a row, so rename the columns.".into())
        }
        _ if listing.rivals.is_empty() => None,
        _ => Some(format!(
            "A guess: there are also rows at {}.",
            shown_all(listing.rivals.iter().map(Place::path))
        )),
    }
}

fn header_guard(body: &Value, listing: &Listing, header: &[String]) -> Option<String> {
    let Shape::Lists(Some(place)) = &listing.shape else { return None };
    let (list, names) = (place.below("body"), header.join(","));
    let named = if place.find(body)?[0].is_object() { " | map(attribute='name')" } else { "" };
    (names.len() <= MAX_GUARDED_CHARS && !names.contains(REDACTED)).then(|| {
        format!("{list} and {list}[:{}]{named} | join(',') != {}", header.len(), quoted(&names))
    })
}
