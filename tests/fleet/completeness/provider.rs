//! Serves one seed's table in pages. Each call may change the table first, and may go wrong.

use std::collections::{BTreeSet, VecDeque};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    model::{Item, Model, Rank, Row},
    shape::{Shape, Style},
};
use crate::support::{Call, IntoResponse, Response, StatusCode, Value, json};

/// For each run. Without a bound, a run that reads the oldest first might never catch up.
const CHANGES: usize = 6;

/// What goes on during a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    ChangesAndFaults,
    Faults,
    Calm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// 503, before the call has had any effect.
    Unavailable,
    RateLimited,
    /// 502, after a scroll has moved on.
    LostReply,
    CutOff,
    /// 410, for every cursor given out so far.
    Expired,
    /// No items, in a reply that shows that there are more.
    Empty,
    /// The last reply again, as from a cache that ignores the query.
    Repeated,
}

pub const FAULTS: [Fault; 7] = {
    use Fault::*;
    [Unavailable, RateLimited, LostReply, CutOff, Expired, Empty, Repeated]
};

#[derive(Clone)]
struct Page {
    body: Value,
    link: Option<String>,
}

pub struct Api {
    pub shape: Shape,
    pub model: Model,
    /// Every change, call and fault, to explain a failure.
    pub history: Vec<String>,
    pub dealt: BTreeSet<Fault>,
    /// What our table had after the last run.
    pub stored: BTreeSet<Row>,
    /// The versions that we are known to have been given, after which an older one may come.
    pub settled: BTreeSet<Row>,
    pub outdated: usize,
    random: StdRng,
    changes_left: usize,
    faults_left: usize,
    /// A cursor starts with this, and expires when it moves.
    epoch: u32,
    scroll: VecDeque<Item>,
    /// The last page that arrived whole, unless it was empty.
    previous: Option<Page>,
    emptied_a_page: bool,
}

impl Api {
    pub fn new(seed: u64, has_orders: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let shape = Shape::new(seed, has_orders, &mut random);
        Self {
            shape,
            model: Model::new(shape, StdRng::from_rng(&mut random)),
            history: Vec::new(),
            dealt: BTreeSet::new(),
            stored: BTreeSet::new(),
            settled: BTreeSet::new(),
            outdated: 0,
            random,
            changes_left: 0,
            faults_left: 0,
            epoch: 0,
            scroll: VecDeque::new(),
            previous: None,
            emptied_a_page: false,
        }
    }

    /// Gets ready for a run, and gives it something to fetch.
    pub fn begin(&mut self, phase: Phase) {
        if phase != Phase::Calm && !self.history.is_empty() {
            for _ in 0..self.random.random_range(0..8) {
                self.history.push(self.model.change(true));
            }
        }
        self.history.push(format!("-- a run with {phase:?}"));
        self.changes_left = if phase == Phase::ChangesAndFaults { CHANGES } else { 0 };
        self.faults_left = if phase == Phase::Calm { 0 } else { self.random.random_range(0..6) };
        (self.previous, self.emptied_a_page) = (None, false);
    }

    pub fn answer(&mut self, call: &Call) -> Response {
        while self.changes_left > 0 && self.random.random_bool(0.4) {
            self.changes_left -= 1;
            self.history.push(self.model.change(false));
        }
        let fault = self.deal(call);
        self.history.push(format!(
            "{} {}",
            call.target,
            fault.map_or(String::new(), |it| format!("{it:?}"))
        ));

        self.epoch += u32::from(fault == Some(Fault::Expired));
        if call.param("cursor").is_some_and(|it| !it.starts_with(&format!("{}_", self.epoch))) {
            return StatusCode::GONE.into_response();
        }
        let page = match fault {
            Some(Fault::Unavailable) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
            Some(Fault::RateLimited) => return StatusCode::TOO_MANY_REQUESTS.into_response(),
            Some(Fault::Repeated) => self.previous.clone().unwrap(),
            _ => self.page(call, fault == Some(Fault::Empty)),
        };
        let (mut text, items) = (page.body.to_string(), page.body["data"].as_array().unwrap());
        match fault {
            Some(Fault::LostReply) => return StatusCode::BAD_GATEWAY.into_response(),
            Some(Fault::CutOff) => text.truncate(text.len() / 2),
            _ => {
                let ids = Value::from_iter(items.iter().map(|item| item["id"].clone()));
                self.history.push(format!("    gave {ids}"));
                self.previous = (!items.is_empty()).then(|| page.clone());
            }
        }
        let link = page.link.map(|link| [("link", format!("<{link}>; rel=\"next\""))]);
        (link, [("content-type", "application/json")], text).into_response()
    }

    fn deal(&mut self, call: &Call) -> Option<Fault> {
        if self.faults_left == 0 || !self.random.random_ratio(1, 3) {
            return None;
        }
        let fault = *FAULTS.choose(&mut self.random).unwrap();
        let is_first = call.param("cursor").is_none() && self.skipped(call) == 0;
        let applies = match (fault, self.shape.style) {
            (Fault::Expired, _) => call.param("cursor").is_some(),
            (Fault::Repeated, _) => !is_first && self.previous.is_some(),
            // A page that is empty twice, or is the only one, may be just that.
            (Fault::Empty, Style::Page { total: true }) => !is_first && !self.emptied_a_page,
            (Fault::Empty, Style::Offset { total }) => total,
            (Fault::Empty, style) => matches!(style, Style::Cursor { .. } | Style::BodyLink),
            _ => true,
        };
        applies.then(|| {
            self.faults_left -= 1;
            self.emptied_a_page |= fault == Fault::Empty;
            self.dealt.insert(fault);
            fault
        })
    }

    /// In place of some items and, where nobody counts, beside them.
    fn add_outdated(&mut self, shown: &mut Vec<Item>) {
        let is_settled =
            |item: &Item| self.settled.contains(&(item.id, item.version)) && !item.hidden;
        let mut outdated = |item: &Item| {
            let is_due = is_settled(item) && self.random.random_bool(0.5);
            let old = self.model.outdated(item).filter(|_| is_due)?;
            self.outdated += 1;
            self.history.push(format!("    {} is outdated", old.id));
            Some(old)
        };
        shown.iter_mut().for_each(|item| *item = outdated(item).unwrap_or(item.clone()));
        if matches!(self.shape.style, Style::Cursor { .. } | Style::BodyLink) && !shown.is_empty() {
            shown.extend(self.model.list(None).iter().filter_map(outdated));
        }
    }

    /// How many items a page number or an offset passes over.
    fn skipped(&self, call: &Call) -> usize {
        let number = |name| call.param(name).map(|text| text.parse::<usize>().unwrap());
        let by_page = number("page").map(|page| (page - 1) * self.shape.page_size);
        by_page.or(number("offset")).unwrap_or(0)
    }

    fn page(&mut self, call: &Call, empty: bool) -> Page {
        let Shape { style, page_size, .. } = self.shape;
        let is_numbered = matches!(style, Style::Page { .. } | Style::HeaderLink);
        let size = match empty {
            true => 0,
            false if is_numbered || self.random.random_ratio(3, 4) => page_size,
            false => self.random.random_range(1..page_size),
        };
        let all = self.model.list(call.param("since"));
        let link = |name, value: &str| {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            query.extend_pairs(call.param("since").map(|since| ("since", since)));
            format!("{}?{}", call.path, query.append_pair(name, value).finish())
        };

        let (items, mut body, link) = match style {
            Style::Page { .. } | Style::Offset { .. } | Style::HeaderLink => {
                let skipped = self.skipped(call);
                let body = json!({ "total": all.len(), "pages": all.len().div_ceil(page_size) });
                let next = (style == Style::HeaderLink && skipped + size < all.len())
                    .then(|| link("page", &(skipped / page_size + 2).to_string()));
                (all.into_iter().skip(skipped).take(size).collect(), body, next)
            }
            Style::Cursor { .. } | Style::BodyLink => {
                let after = call.param("cursor").map_or((i64::MIN, 0), rank_in);
                let mut items = all;
                items.retain(|item| self.model.rank(item) > after);
                let more = items.len() > size;
                items.truncate(size);
                let (time, id) = items.last().map_or(after, |last| self.model.rank(last));
                // The length of the history makes the cursor after an empty page a new one.
                let cursor = format!("{}_{time}_{id}_{}", self.epoch, self.history.len());
                let body = match style {
                    Style::Cursor { more: true } => json!({ "next": cursor, "more": more }),
                    Style::BodyLink => json!({ "next": more.then(|| link("cursor", &cursor)) }),
                    _ => json!({ "next": more.then_some(cursor) }),
                };
                (items, body, None)
            }
            Style::Scroll => {
                if call.param("cursor").is_none() {
                    (self.epoch, self.scroll) = (self.epoch + 1, all.into());
                }
                let items = self.scroll.drain(..size.min(self.scroll.len())).collect();
                (items, json!({ "next": format!("{}_scroll", self.epoch) }), None)
            }
        };
        let mut shown = Vec::from_iter(items.into_iter().filter(|item| !item.hidden));
        self.add_outdated(&mut shown);
        body["data"] = shown.iter().map(|item| self.model.json(item)).collect();
        Page { body, link }
    }
}

fn rank_in(cursor: &str) -> Rank {
    let numbers: Vec<i64> = cursor.split('_').map(|number| number.parse().unwrap()).collect();
    (numbers[1], numbers[2])
}
