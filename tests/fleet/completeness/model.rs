//! The provider's table, the changes to it, and the rows that a complete copy of it has.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rand::{RngExt, rngs::StdRng, seq::IteratorRandom};

use super::{
    orders,
    shape::{Order, Rows, Shape, Style, Watermark},
};
use crate::support::{Value, json};

const HOUR: i64 = 3_600_000;
const YEAR_2099: i64 = 4_070_908_800_000;

/// A row's id and version.
pub type Row = (i64, i64);
/// An item's place in the provider's order.
pub type Rank = (i64, i64);

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub id: i64,
    pub version: i64,
    /// In Unix milliseconds.
    updated: i64,
    deleted: bool,
    /// Whether it passes the filter.
    wanted: bool,
    lines: i64,
    /// It takes a place on a numbered page but is not shown, as when permissions apply after paging.
    pub hidden: bool,
}

pub struct Model {
    shape: Shape,
    items: Vec<Item>,
    last_id: i64,
    random: StdRng,
}

impl Model {
    pub fn new(shape: Shape, random: StdRng) -> Self {
        let mut model = Self { shape, items: Vec::new(), last_id: 0, random };
        let now = model.now();
        for _ in 0..model.random.random_range(8..24) {
            // Few enough times that some are shared.
            let age = model.random.random_range(1..16) * HOUR;
            model.add(now - age);
        }
        let hidden = match shape.style {
            Style::Page { total: true } | Style::HeaderLink => model.items.len() / 2,
            // Too few to empty a page, which would look like the end.
            Style::Page { total: false } => shape.page_size - 1,
            _ => 0,
        };
        for item in model.items.iter_mut().sample(&mut model.random, hidden) {
            item.hidden = true;
        }
        if model.random.random_ratio(1, 3) {
            model.add(YEAR_2099);
        }
        model
    }

    /// The real time, since the engine compares it with a run's start.
    fn now(&self) -> i64 {
        self.shape.clock.truncate(Timestamp::now().as_millisecond())
    }

    fn add(&mut self, updated: i64) {
        self.last_id += 1;
        self.items.push(Item {
            id: self.last_id,
            version: 1,
            updated,
            deleted: false,
            wanted: self.random.random_bool(0.5),
            lines: self.random.random_range(0..4),
            hidden: false,
        });
    }

    /// Adds, edits or deletes an item, and says what it did.
    pub fn change(&mut self, between_runs: bool) -> String {
        let is_late = between_runs && self.shape.watermark == Some(Watermark::Late);
        let at = self.now() - if is_late { self.random.random_range(0..120) * 1000 } else { 0 };
        let open =
            (0..self.items.len()).filter(|&i| !self.items[i].hidden && !self.items[i].deleted);
        let chosen = open.choose(&mut self.random).filter(|_| self.random.random_ratio(3, 4));
        let Some(index) = chosen else {
            self.add(at);
            return format!("add {} at {at}", self.last_id);
        };
        let item = &mut self.items[index];
        item.version += 1;
        item.updated = item.updated.max(at);
        item.deleted = self.random.random_ratio(1, 4);
        let done = format!("{} {} at {at}", if item.deleted { "delete" } else { "edit" }, item.id);
        // A client that asks only for changes can learn of a deletion only from a tombstone.
        if item.deleted && self.shape.watermark.is_none() {
            self.items.remove(index);
        }
        done
    }

    pub fn rank(&self, item: &Item) -> Rank {
        match self.shape.order {
            Order::Id => (0, item.id),
            Order::NewestFirst => (-item.updated, item.id),
            Order::OldestFirst => (item.updated, item.id),
        }
    }

    /// The items that a call with this `since` pages through, in order.
    pub fn list(&self, since: Option<&str>) -> Vec<Item> {
        let after = i64::from(self.shape.watermark == Some(Watermark::After));
        let earliest = since.map_or(0, |since| self.shape.clock.read(since) + after);
        let mut items = self.items.clone();
        items.retain(|item| item.updated >= earliest);
        items.sort_by_key(|item| self.rank(item));
        items
    }

    /// An order's lines change with each version.
    fn line_ids(&self, item: &Item) -> impl Iterator<Item = i64> + use<> {
        let (id, lines) = (
            item.id,
            if self.shape.has_orders { (item.id + item.version * 3) % 4 } else { item.lines },
        );
        (0..lines).map(move |line| id * 10 + line)
    }

    pub fn lines_of(&self, (id, version): Row) -> impl Iterator<Item = Row> + use<> {
        self.line_ids(&Item { id, version, ..Item::default() }).map(move |line| (line, version))
    }

    pub fn is_spoiled(&self, (id, version): Row) -> bool {
        self.shape.has_orders && (id + version * 2) % 5 == 0
    }

    /// Of every item, deleted ones too.
    pub fn versions(&self) -> BTreeSet<Row> {
        self.items.iter().map(|item| (item.id, item.version)).collect()
    }

    /// An earlier version that was sound, as a replica that lags would give.
    pub fn outdated(&self, item: &Item) -> Option<Item> {
        let version = (1..item.version).rfind(|&version| !self.is_spoiled((item.id, version)))?;
        Some(Item { version, deleted: false, ..item.clone() })
    }

    pub fn json(&self, item: &Item) -> Value {
        let updated = self.shape.clock.write(item.updated);
        let row = |id| json!({ "id": id, "version": item.version, "deleted": item.deleted, "updated_at": updated });
        let mut json = row(item.id);
        json["wanted"] = item.wanted.into();
        json["lines"] = self.line_ids(item).map(row).collect();
        if self.is_spoiled((item.id, item.version)) && !item.deleted {
            orders::spoil(item, &mut json);
        }
        json
    }

    pub fn rows(&self) -> BTreeSet<Row> {
        let mut rows = BTreeSet::new();
        for item in self.items.iter().filter(|item| !item.hidden && !item.deleted) {
            match self.shape.rows {
                Rows::Filtered if !item.wanted => {}
                Rows::Items | Rows::Filtered => rows.extend([(item.id, item.version)]),
                Rows::Lines => rows.extend(self.line_ids(item).map(|id| (id, item.version))),
            }
        }
        rows
    }
}
