//! What kind of API a seed stands for, and the task that a user would write for it.

use jiff::Timestamp;
use rand::{RngExt, rngs::StdRng, seq::IndexedRandom};

use super::orders;
use crate::support::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Page {
        total: bool,
    },
    Offset {
        total: bool,
    },
    /// The cursor names the last item. With `more`, the last page has one too.
    Cursor {
        more: bool,
    },
    /// The link holds a page number.
    HeaderLink,
    /// The link holds a cursor.
    BodyLink,
    /// One token for all pages of a snapshot, up to an empty one. The provider keeps the position.
    Scroll,
}

pub const STYLES: [Style; 9] = [
    Style::Page { total: false },
    Style::Page { total: true },
    Style::Offset { total: false },
    Style::Offset { total: true },
    Style::Cursor { more: false },
    Style::Cursor { more: true },
    Style::HeaderLink,
    Style::BodyLink,
    Style::Scroll,
];

#[derive(Clone, Copy, Debug)]
pub enum Order {
    Id,
    NewestFirst,
    OldestFirst,
}

/// Which of a page's items, or what in them, the task takes for its rows.
#[derive(Clone, Copy, Debug)]
pub enum Rows {
    Items,
    Filtered,
    Lines,
}

/// How the provider writes a time.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    Rfc3339,
    Rfc3339Millis,
    Unix,
    UnixMillis,
}

impl Clock {
    /// `millis` as exactly as this clock keeps it.
    pub fn truncate(self, millis: i64) -> i64 {
        match self {
            Self::Rfc3339 | Self::Unix => millis - millis % 1000,
            Self::Rfc3339Millis | Self::UnixMillis => millis,
        }
    }

    pub fn write(self, millis: i64) -> Value {
        let time = Timestamp::from_millisecond(millis).unwrap();
        match self {
            Self::Rfc3339 => json!(format!("{time:.0}")),
            Self::Rfc3339Millis => json!(format!("{time:.3}")),
            Self::Unix => json!(time.as_second()),
            Self::UnixMillis => json!(millis),
        }
    }

    pub fn read(self, text: &str) -> i64 {
        match self {
            Self::Unix => text.parse::<i64>().unwrap() * 1000,
            Self::UnixMillis => text.parse().unwrap(),
            _ => text.parse::<Timestamp>().unwrap().as_millisecond(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Watermark {
    /// The provider lists what changed at that time or later.
    Since,
    /// Only what changed later.
    After,
    /// As `Since`, but changes show up to two minutes late, so the task has an overlap.
    Late,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub style: Style,
    pub page_size: usize,
    pub order: Order,
    pub rows: Rows,
    pub clock: Clock,
    pub watermark: Option<Watermark>,
    /// Whether its task is as in [`orders`], and its items can be bad or out of date.
    pub has_orders: bool,
}

impl Shape {
    pub fn new(seed: u64, has_orders: bool, random: &mut StdRng) -> Self {
        use {Clock::*, Watermark::*};
        Self {
            style: STYLES[seed as usize % STYLES.len()],
            page_size: random.random_range(2..=5),
            order: *[Order::Id, Order::NewestFirst, Order::OldestFirst].choose(random).unwrap(),
            rows: *[Rows::Items, Rows::Filtered, Rows::Lines][..if has_orders { 2 } else { 3 }]
                .choose(random)
                .unwrap(),
            clock: *[Rfc3339, Rfc3339Millis, Unix, UnixMillis].choose(random).unwrap(),
            watermark: *[None, Some(Since), Some(After), Some(Late)].choose(random).unwrap(),
            has_orders,
        }
    }

    /// The sync `seedN`, which keeps that seed's rows of the table `mirror`.
    pub fn task(&self, seed: u64) -> String {
        let paging = match self.style {
            Style::Page { total: false } => "style = 'page', param = 'page'",
            Style::Page { total: true } => "style = 'page', param = 'page', total = '$.pages'",
            Style::Offset { total: false } => "style = 'offset', param = 'offset'",
            Style::Offset { total: true } => {
                "style = 'offset', param = 'offset', total = '$.total'"
            }
            Style::Cursor { more: true } => {
                "style = 'cursor', param = 'cursor', next = '$.next', more = '$.more'"
            }
            Style::Cursor { more: false } | Style::Scroll => {
                "style = 'cursor', param = 'cursor', next = '$.next'"
            }
            Style::HeaderLink => "style = 'link'",
            Style::BodyLink => "style = 'link', next = '$.next'",
        };
        let rows = match self.rows {
            Rows::Items => "$.data[*]",
            Rows::Filtered => "$.data[?@.wanted == true]",
            Rows::Lines => "$.data[*].lines[*]",
        };
        let (watermark, gone) = match self.watermark {
            None => ("", "seen_in < :run_id"),
            Some(Watermark::Late) => {
                ("watermark = { path = '$.updated_at', overlap = '5m' }", "deleted")
            }
            Some(_) => ("watermark = { path = '$.updated_at' }", "deleted"),
        };
        let query = self.watermark.map_or("", |_| "query.since = '{{ watermark }}'");
        let start = format!(
            "[sync.seed{seed}]
            provider = 'model'
            path = '/{seed}'
            paging = {{ {paging} }}
            rows = '{rows}'
            {query}
            {watermark}
            "
        );
        if self.has_orders {
            return start + &orders::upserts(seed);
        }
        format!(
            "{start}on_success = 'delete from mirror where seed = {seed} and {gone}'
            upsert.table = 'mirror'
            upsert.key = ['seed', 'id']
            upsert.columns.seed = '{{{{ {seed} }}}}'
            upsert.columns.id = '$.id'
            upsert.columns.version = '$.version'
            upsert.columns.deleted = '$.deleted'
            upsert.columns.seen_in = '{{{{ run_id }}}}'
            "
        )
    }
}
