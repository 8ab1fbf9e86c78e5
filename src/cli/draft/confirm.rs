//! Tries each guess at the paging, until the provider's answer bears one out.

use std::collections::BTreeSet;

use serde_json::Value;
use syncfleet_shared::{model::Failure, value::json};

use super::{
    envelope,
    listing::Listing,
    paging::Paging,
    place::Place,
    probe::{Page, Probe},
    signs::{Guess, Signs},
    spell::shown,
    target::{Start, Target},
};

/// No further guess is begun after so many calls.
const MAX_CALLS: usize = 5;

pub struct Trial<'a, 'p> {
    pub probe: &'a mut Probe<'p>,
    pub target: &'a Target,
    pub first: &'a Page,
    pub listing: &'a Listing,
    pub rows: &'a [&'a Value],
    /// Where a row has its id. Without one, rows are compared whole.
    pub id: Option<&'a Place>,
    pub signs: Signs,
}

/// The paging and the further rows that it led to, or what came instead.
type Verdict = Result<(Paging, Vec<Value>), String>;

impl Trial<'_, '_> {
    pub async fn run(mut self) -> (Paging, Vec<Value>) {
        let mut tried = Vec::new();
        let guesses = std::mem::take(&mut self.signs.guesses);
        for guess in [&Guess::Link(None)].into_iter().chain(&guesses) {
            if self.probe.calls >= MAX_CALLS {
                break;
            }
            let verdict = match guess {
                Guess::Link(next) => match self.link(next).await {
                    Some(verdict) => verdict.inspect_err(|_| {
                        _ = self.signs.more.get_or_insert("it has a next link".into())
                    }),
                    None => continue,
                },
                Guess::Cursor { param, next, value, more } => {
                    let paths = [("next", &Some(next.clone())), ("more", more)];
                    let rows = self.moved(param, value.clone()).await;
                    let rows = rows.and_then(|rows| self.filled(param, rows, more.is_some()));
                    rows.map(|rows| (Paging::new("cursor", Some(param), &paths), rows))
                }
                Guess::Page { param, current, total } => self.page(param, *current, total).await,
                Guess::Offset { param, total } => self.offset(param, total).await,
            };
            match verdict {
                Ok(found) => return found,
                Err(why) if !tried.contains(&why) => tried.push(why),
                Err(_) => {}
            }
        }
        (Paging::unconfirmed(&self.signs, self.rows.len(), &tried), Vec::new())
    }

    /// `None` if the reply has no such link.
    async fn link(&mut self, next: &Option<String>) -> Option<Verdict> {
        let paging = Paging::new("link", None, &[("next", next)]);
        let request = match self.probe.link(self.first, paging.setting.as_ref()?) {
            Ok(request) => request?,
            Err(why) => return Some(Err(why)),
        };
        let answer = self.probe.send(request).await;
        if answer.as_ref().is_err_and(Failure::is_retryable) {
            let note =
                "A guess: the reply has a next link, but the provider did not serve it just now.";
            return Some(Ok((paging.noted(note), Vec::new())));
        }
        let rows = self.rows_of("the next link", answer);
        Some(rows.and_then(|rows| self.fresh("the next link", rows)).map(|rows| (paging, rows)))
    }

    /// Counting from 1 where the provider counts from 0 would lose a page, so the start is checked.
    async fn page(&mut self, param: &str, current: Option<u64>, total: &Option<String>) -> Verdict {
        let given = match &self.target.start {
            Some(Start::Page(_, number)) => Some(*number),
            _ => None,
        };
        let known = given.or(current).filter(|_| given != Some(0));
        let mut rows = self.moved(param, (known.unwrap_or(1) + 1).to_string()).await?;
        let start = match known {
            Some(1) if given.is_some() => match self.moved(param, "0".into()).await {
                Ok(earlier) if !earlier.is_empty() => {
                    rows.extend(earlier);
                    0
                }
                _ => 1,
            },
            Some(start) => start,
            None if self.is_first(param, 1).await => 1,
            None if given == Some(0) || self.is_first(param, 0).await => 0,
            None => {
                self.signs.is_undecided |= !rows.is_empty();
                return Err(format!("{} has no number for the first page", shown(param)));
            }
        };
        let rows = self.filled(param, rows, known.is_some() || start == 1)?;
        // From 0, the last page's number is one short of their count.
        let total =
            total.clone().filter(|path| start == 1 || !path.to_lowercase().contains("last"));
        let paging = Paging::starting("page", Some(param), start, &[("total", &total)]);
        Ok((ending(paging, &total), rows))
    }

    /// An offset of 1 must drop exactly the first row, which no page number or filter would.
    async fn offset(&mut self, param: &str, total: &Option<String>) -> Verdict {
        let rows = self.get(param, "1".into()).await?;
        let identities = (rows.first().map(|row| self.identity(row)), self.rows.get(1));
        let rows = match identities {
            (first, Some(second)) if first == Some(self.identity(second)) => rows,
            (_, Some(_)) => return Err(format!("{} did not skip a row", shown(param))),
            (_, None) => self.filled(param, self.fresh(&shown(param), rows)?, true)?,
        };
        Ok((ending(Paging::new("offset", Some(param), &[("total", total)]), total), rows))
    }

    async fn get(&mut self, param: &str, value: String) -> Result<Vec<Value>, String> {
        let answer = self.probe.get(Some((param, value))).await;
        self.rows_of(&shown(param), answer)
    }

    async fn moved(&mut self, param: &str, value: String) -> Result<Vec<Value>, String> {
        let rows = self.get(param, value).await?;
        self.fresh(&shown(param), rows)
    }

    async fn is_first(&mut self, param: &str, number: u64) -> bool {
        let rows = self.get(param, number.to_string()).await;
        rows.is_ok_and(|rows| self.repeated(&rows) * 2 > self.rows.len())
    }

    /// The message goes into a file, so it quotes nothing of the reply.
    fn rows_of(&mut self, what: &str, answer: Result<Page, Failure>) -> Result<Vec<Value>, String> {
        self.signs.is_undecided |= answer.as_ref().is_err_and(Failure::is_retryable);
        let page = answer.map_err(|failure| match failure.status {
            Some(status) => format!("{what} gave HTTP {status}"),
            None => format!("{what} gave no reply"),
        })?;
        let alarms = envelope::alarms(&page.body, Some(self.listing), &self.target.subject);
        match self.listing.rows(&page.body) {
            _ if alarms.iter().any(|alarm| alarm.is_raised) => Err(format!("{what} gave an error")),
            Some(rows) => Ok(rows.into_iter().cloned().collect()),
            None => Err(format!("{what} gave no list")),
        }
    }

    /// A few rows may come again, when the list grew between the calls.
    fn fresh(&self, what: &str, rows: Vec<Value>) -> Result<Vec<Value>, String> {
        match self.repeated(&rows) * 2 <= rows.len() {
            true => Ok(rows),
            false => Err(format!("{what} gave the same rows")),
        }
    }

    /// An empty page proves nothing if the first one `promised` more.
    fn filled(&self, param: &str, rows: Vec<Value>, promised: bool) -> Result<Vec<Value>, String> {
        match rows.is_empty() && promised && self.signs.more.is_some() {
            true => Err(format!("{} gave no rows", shown(param))),
            false => Ok(rows),
        }
    }

    fn repeated(&self, rows: &[Value]) -> usize {
        let first = BTreeSet::from_iter(self.rows.iter().map(|row| self.identity(row)));
        rows.iter().filter(|row| first.contains(&self.identity(row))).count()
    }

    fn identity(&self, row: &Value) -> String {
        json::to_json(self.id.and_then(|id| id.find(row)).unwrap_or(row))
    }
}

fn ending(paging: Paging, total: &Option<String>) -> Paging {
    match total {
        Some(_) => paging,
        None => paging.noted("It reads until a page is empty, and fails if a page comes twice."),
    }
}
