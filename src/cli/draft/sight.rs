//! A reply as a list of rows, or else a message that says what was seen.

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    envelope,
    listing::{Listing, Shape},
    secrets::Secrets,
    spell::{shown, shown_all},
};
use crate::terminal::cut;

const EXCERPT_CHARS: usize = 300;

pub struct Sight<'a> {
    pub body: &'a Value,
    pub content_type: &'a str,
    pub subject: &'a str,
    pub secrets: &'a Secrets,
}

impl Sight<'_> {
    /// The message follows "HTTP 200, with".
    pub fn listing(&self) -> Result<Listing, String> {
        let listing = Listing::find(self.body, self.subject);
        self.check(listing.as_ref())?;
        let Some(listing) = listing else { return Err(self.without_list()) };
        let at = shown(&listing.place.path());
        if listing.rows(self.body).is_none_or(|rows| rows.is_empty()) {
            return Err(format!(
                "an empty list at {at}, so there is no row to learn from; try a URL that lists some"
            ));
        }
        if listing.shape == Shape::Scalars {
            return Err(format!(
                "a list of plain values at {at}, which have no fields to make columns of: {}",
                self.excerpt(listing.place.find(self.body).unwrap_or(self.body))
            ));
        }
        Ok(listing)
    }

    /// Refuses a reply that reports an error.
    fn check(&self, listing: Option<&Listing>) -> Result<(), String> {
        let alarms = envelope::alarms(self.body, listing, self.subject);
        let mut raised = alarms.iter().filter(|alarm| alarm.is_raised).peekable();
        if raised.peek().is_none() {
            return Ok(());
        }
        // A flag says less than what is beside it.
        let told = raised.find(|alarm| alarm.place.name().starts_with("error"));
        let told = told.and_then(|alarm| alarm.place.find(self.body)).filter(|it| !it.is_boolean());
        Err(format!("an error in its body: {}", self.excerpt(told.unwrap_or(self.body))))
    }

    fn without_list(&self) -> String {
        let said = self.excerpt(self.body);
        match self.body {
            Value::Null => "an empty body, or null".into(),
            Value::Object(fields) if fields.is_empty() => "an empty object".into(),
            Value::Object(fields) => format!(
                "an object that has no list of rows and no `id`, only {}: {said}",
                shown_all(fields.keys().map(|name| self.secrets.scrub(name)))
            ),
            Value::String(text) if self.is_html(text) => format!(
                "a web page{}, not JSON; give the API's own URL, and check that it needs no sign-in",
                title(text)
                    .map(|it| format!(" titled \"{}\"", self.shortened(it)))
                    .unwrap_or_default()
            ),
            Value::String(_) if !self.content_type.is_empty() => format!(
                "text ({}) that does not read as a JSON list or object: {said}",
                self.shortened(self.content_type)
            ),
            _ => format!("neither a JSON list nor an object: {said}"),
        }
    }

    fn is_html(&self, text: &str) -> bool {
        let start = cut(text.trim_start().into(), 20).to_lowercase();
        ["<!doctype html", "<html"].iter().any(|tag| start.starts_with(tag))
            || self.content_type.contains("html") && start.starts_with('<')
    }

    fn excerpt(&self, value: &Value) -> String {
        self.shortened(&json::to_text(value))
    }

    /// Scrubs first, or half a credential could remain.
    fn shortened(&self, text: &str) -> String {
        let text = self.secrets.scrub(text);
        cut(Vec::from_iter(text.split_whitespace().take(EXCERPT_CHARS)).join(" "), EXCERPT_CHARS)
    }
}

fn title(page: &str) -> Option<&str> {
    let start = page.to_ascii_lowercase().find("<title")?;
    Some(page[start..].split_once('>')?.1.split_once('<')?.0)
}
