//! The small types that reports are made of.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// One page of a list.
#[derive(Debug, Serialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
    /// How many items all the pages hold.
    pub total: i64,
    /// Whether counting stopped at `total`, and there are more.
    pub total_capped: bool,
}

impl<T> List<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { total: items.len() as i64, items, next: None, total_capped: false }
    }

    /// From a query that asked for [`Limit::and_one`] rows.
    pub fn page(
        mut items: Vec<T>,
        limit: Limit,
        total: Total,
        cursor: impl Fn(&T) -> String,
    ) -> Self {
        let more = items.len() > limit.items();
        items.truncate(limit.items());
        let next = items.last().filter(|_| more).map(cursor);
        Self { items, next, total: total.count, total_capped: total.is_capped }
    }

    pub fn total(&self) -> Total {
        Total { count: self.total, is_capped: self.total_capped }
    }
}

/// A count that stops where going on would be slow.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    pub count: i64,
    pub is_capped: bool,
}

impl Total {
    /// Where a list of small rows stops counting.
    pub const MOST: i64 = 100_000;

    /// From a query that counted up to one more than `most`.
    pub fn up_to(most: i64, counted: i64) -> Self {
        Self { count: counted.min(most), is_capped: counted > most }
    }

    /// Such as `1 run` or `10,000+ runs`.
    pub fn of(self, noun: &str) -> String {
        format!("{self} {noun}{}", if self.count == 1 { "" } else { "s" })
    }
}

/// Such as `1,204` or `10,000+`.
impl fmt::Display for Total {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", grouped(self.count), if self.is_capped { "+" } else { "" })
    }
}

/// Such as `1,204`.
pub fn grouped(value: impl TryInto<u64>) -> String {
    let mut digits = value.try_into().unwrap_or(0).to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// How many items a page holds.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "i64")]
pub struct Limit(u16);

impl Limit {
    pub const MAX: Self = Self(200);

    /// For the program's own use, which [`Self::MAX`] does not bind.
    pub const fn of(items: u16) -> Self {
        Self(items)
    }

    pub fn items(self) -> usize {
        self.0.into()
    }

    /// The extra row tells whether another page follows.
    pub fn and_one(self) -> i64 {
        i64::from(self.0) + 1
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self(50)
    }
}

impl TryFrom<i64> for Limit {
    type Error = String;

    fn try_from(items: i64) -> Result<Self, String> {
        let allowed = u16::try_from(items).ok().filter(|items| (1..=Self::MAX.0).contains(items));
        allowed.map(Self).ok_or_else(|| format!("a page holds 1 to {} items", Self::MAX.0))
    }
}

/// An RFC 3339 time in UTC, to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

impl Time {
    pub fn from_millis(millis: i64) -> Self {
        Self(Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", self.0)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Any JSON value. Numbers keep every digit.
// Only as text: `serde_json::to_value` would round them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = Value)]
pub struct ExactJson(Box<RawValue>);

impl ExactJson {
    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

impl fmt::Display for ExactJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Why something failed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    /// Such as `timeout`, `server`, `auth` or `write`. More may be added.
    pub category: String,
    pub message: String,
    /// The provider's HTTP status, if it replied.
    pub status: Option<u16>,
    /// Only for a run: whether one of its calls may have taken effect all the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncertain: Option<bool>,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.category, self.message)
    }
}

/// What a search means as a run's id, which the dashboard writes as `#12`.
pub(super) fn run_id(search: &str) -> Option<i64> {
    search.strip_prefix('#').unwrap_or(search).parse().ok()
}
