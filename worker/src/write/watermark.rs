//! The highest number or time that a sync has seen, and where its next run starts.
//!
//! A watermark that is too low only costs calls, so whatever is in doubt does not raise it.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncfleet_shared::{
    config::{Column, Task, Watermark},
    model::Failure,
    store::clock,
    user_sql::wrong,
    value::json::{self, Rows},
};

use super::{error::excerpt, mark::Mark};

/// A time this many seconds after the run's start is no edit, but a date in the future.
const FAR_AHEAD: f64 = 86_400.0;

/// What a pass keeps from page to page. Values are JSON text, which keeps their numbers exact.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// What the first page asked from. Later ones must ask the same.
    from: Option<String>,
    highest: Option<String>,
    /// The highest up to which no row can have slipped by, from before the first counted page.
    unslipped: Option<String>,
    /// Whether some page was not sorted oldest first.
    unsorted: bool,
    /// Whether a row that had been read moved to the end, so that another slipped behind us.
    slipped: bool,
}

impl Marks {
    pub fn has_slipped(&self) -> bool {
        self.slipped
    }

    pub fn rewind(&mut self) {
        *self = Self { from: self.from.take(), ..Self::default() };
    }
}

/// One job's reading of its pages.
pub struct Pass<'a> {
    task: &'a Task,
    spec: &'a Watermark,
    has_stored: bool,
    /// The stored value, if this pass builds on it.
    base: Option<Value>,
    /// The run's start, in Unix seconds.
    started_at: f64,
    /// The rows read so far. `None` if an earlier start read some.
    keys: Option<HashSet<u64>>,
    warned: bool,
}

impl<'a> Pass<'a> {
    /// `None` for a task without a watermark. `started_at` is in Unix milliseconds.
    pub fn new(
        task: &'a Task,
        stored: Option<Value>,
        full: bool,
        started_at: i64,
        resumes: bool,
    ) -> Option<Self> {
        let (spec, started_at) = (task.watermark.as_ref()?, started_at as f64 / 1000.0);
        let stored = stored.filter(|value| !value.is_null());
        // One that lies in the future has hidden every change since it was stored. One that is only
        // later than the run's start was set by an operator.
        let is_ahead = |value: &Value| Mark::of(spec, value).is_some_and(is_in_the_future);
        let has_stored = stored.is_some();
        let base = stored.filter(|value| !full && !is_ahead(value));
        let keys = (!resumes).then(HashSet::new);
        Some(Self { task, spec, has_stored, base, started_at, keys, warned: false })
    }

    /// Whether the provider lists less for it than it would in a first run.
    pub fn is_narrowed(&self) -> bool {
        self.base.is_some() && self.task.is_narrowed_by_watermark()
    }

    /// What templates see as `watermark`: the stored value less the overlap, or else `start`.
    pub fn lower_bound(&self, marks: &mut Marks) -> Value {
        let lowered = |base: &Value| {
            let text = Mark::of(self.spec, base)?.less(self.spec.overlap?)?;
            Some(if json::plain(base).is_string() { json::to_json(&text.into()) } else { text })
        };
        let from = marks.from.get_or_insert_with(|| {
            let unlowered = || json::to_json(self.base.as_ref().unwrap_or(&self.spec.start));
            self.base.as_ref().and_then(lowered).unwrap_or_else(unlowered)
        });
        json::parse_stored(from).unwrap_or_default()
    }

    /// Takes in a page, which `is_counted` if its position counts from the start of the list.
    pub fn read(
        &mut self,
        marks: &mut Marks,
        rows: &Rows,
        items: &Rows,
        is_counted: bool,
    ) -> Result<(), Failure> {
        let path = &self.spec.path;
        // A row that slips may share the last one's value, which `>` would then pass over.
        let edge = rows.find_in((0..rows.slices()).rev(), |rows| {
            Ok(rows.iter().rev().find_map(|row| path.first(row)).cloned())
        })?;
        let mut take = |rows: &[&Value]| {
            marks.highest = self.highest(parse(&marks.highest), rows)?;
            if !is_counted {
                let before_edge =
                    rows.iter().copied().filter(|row| path.first(row) != edge.as_ref());
                marks.unslipped =
                    self.highest(parse(&marks.unslipped), &Vec::from_iter(before_edge))?;
            }
            Ok(())
        };
        if rows.is_empty() { take(&[]) } else { rows.each(take) }?;

        // An item that a filter drops moves in the list all the same.
        let marked = items.find_in(0..items.slices(), |items| {
            Ok(items.iter().find_map(|item| path.first(item)).map(drop))
        })?;
        let (list, mut before) = (if marked.is_some() { items } else { rows }, f64::MIN);
        list.find_in(0..list.slices(), |rows| {
            self.watch_order(marks, rows, &mut before, is_counted);
            Ok(marks.unsorted.then_some(()))
        })?;
        Ok(())
    }

    /// The value to store, which is null to drop the stored one.
    pub fn end(&self, marks: &Marks) -> Option<Value> {
        if marks.slipped {
            tracing::warn!(
                "rows that were edited during the run moved others between pages, so the next run \
                 reads those pages again: have the provider sort by id, or newest first"
            );
        }
        let reached = parse(if marks.slipped { &marks.unslipped } else { &marks.highest });
        reached.or_else(|| self.base.clone()).or(self.has_stored.then_some(Value::Null))
    }

    /// Spelled as the provider spelled it. A time past the run's start does not count, since a row
    /// on an earlier page may have changed before it.
    fn highest(&mut self, seen: Option<Value>, rows: &[&Value]) -> Result<Option<String>, Failure> {
        let spec = self.spec;
        let refuse = |cause| wrong(format!("the watermark at `{}` {cause}", spec.path.source()));
        let found = rows.iter().flat_map(|row| spec.path.all(row));
        let mut highest: Option<(Mark, &Value)> = None;
        for value in self.base.iter().chain(&seen).chain(found).filter(|value| !value.is_null()) {
            let mark = Mark::of(spec, value).ok_or_else(|| {
                refuse(format!("is {}, not a number or an RFC 3339 time", excerpt(value)))
            })?;
            if !mark.is_over_by(self.started_at) && Some(value) != self.base.as_ref() {
                if !mark.is_over_by(self.started_at + FAR_AHEAD) && !self.warned {
                    tracing::warn!("the watermark passes over {}, a future time", excerpt(value));
                    self.warned = true;
                }
                continue;
            }
            if let Some((best, best_value)) = highest {
                let order = mark.compare(best).ok_or_else(|| {
                    let (one, other) = (excerpt(best_value), excerpt(value));
                    refuse(format!("mixes numbers and times: {one} and {other}"))
                })?;
                if order.is_le() {
                    continue;
                }
            }
            highest = Some((mark, value));
        }
        Ok(highest.map(|(_, value)| json::to_json(value)))
    }

    /// In a list that is sorted oldest first, an edit moves its row to the end. If we had read that
    /// row, all later ones move up, and one crosses into the pages behind us.
    fn watch_order(
        &mut self,
        marks: &mut Marks,
        rows: &[&Value],
        before: &mut f64,
        is_counted: bool,
    ) {
        for row in rows {
            let mark = self.spec.path.first(row).and_then(|value| Mark::of(self.spec, value));
            let Some((mark, instant)) = mark.zip(mark.and_then(Mark::instant)) else { continue };
            marks.unsorted |= instant < std::mem::replace(before, instant);
            if marks.unsorted {
                marks.slipped = false;
                return;
            }
            let key = key(self.task, row);
            let is_new = self.keys.as_mut().zip(key).is_some_and(|(keys, key)| keys.insert(key));
            let is_edit =
                !mark.is_over_by(self.started_at) && mark.is_over_by(self.started_at + FAR_AHEAD);
            marks.slipped |= is_counted && is_edit && !is_new;
        }
    }
}

/// A value that an operator gives, as a pass would have stored it, or why the next could not go on
/// from it. `stored` shows how the provider spells its values.
pub fn accept(spec: &Watermark, value: Value, stored: Option<&Value>) -> Result<Value, String> {
    let shown = excerpt(&value);
    let mark = Mark::of(spec, &value).ok_or_else(|| {
        format!("{shown} is not a number or an RFC 3339 time such as 2024-01-01T00:00:00Z")
    })?;
    if is_in_the_future(mark) {
        return Err(format!("{shown} lies in the future, so the next run would drop it"));
    }
    // A `start` of 0 suits any provider.
    let start =
        Some(&spec.start).filter(|start| Mark::of(spec, start).and_then(Mark::instant) > Some(1e9));
    let Some(known) = stored.or(start) else { return Ok(value) };
    if Mark::of(spec, known).is_some_and(|known| !known.is_spelled_like(mark)) {
        let (path, known) = (spec.path.source(), excerpt(known));
        return Err(format!("the values at `{path}` look like {known}, and {shown} does not"));
    }
    Ok(if json::plain(known).is_string() { json::to_text(&value).into() } else { value })
}

fn is_in_the_future(mark: Mark) -> bool {
    mark.instant() > Some(clock::now().as_duration().as_secs_f64())
}

fn parse(text: &Option<String>) -> Option<Value> {
    json::parse_stored(text.as_ref()?).ok()
}

/// What tells a row from the others: its upsert's key, or else its `id`.
fn key(task: &Task, row: &Value) -> Option<u64> {
    let columns = task
        .upserts
        .iter()
        .filter(|upsert| upsert.children.is_none())
        .flat_map(|upsert| upsert.columns.iter().filter(|(name, _)| upsert.key.contains(name)));
    let values = columns.filter_map(|(_, column)| match column {
        Column::Path(path) => path.first(row),
        Column::Template(_) => None,
    });
    let mut hasher = DefaultHasher::new();
    let hashed = values.chain(row.get("id")).map(|value| value.hash(&mut hasher)).count();
    (hashed > 0).then(|| hasher.finish())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use syncfleet_shared::config::Config;

    use super::*;

    /// 2024-06-01T00:00:00.5Z
    const STARTED_AT: i64 = 1_717_200_000_500;

    fn task(name: &str, more: &str) -> Task {
        let toml = format!(
            "provider.p.url = 'http://127.0.0.1:1'\n[sync.s]\nprovider = 'p'\npath = '/'\nrows = '$'
             watermark = {{ path = '$.{name}', start = -1 {more} }}"
        );
        (*Config::parse(&toml, "test.toml".as_ref()).unwrap().tasks["s"]).clone()
    }

    /// The watermark after pages of `[id, value]` pairs or bare values.
    fn after(task: &Task, stored: Option<Value>, pages: &[&str]) -> Result<String, Failure> {
        let name = &task.watermark.as_ref().unwrap().path.source()[2..];
        let mut pass = Pass::new(task, stored, false, STARTED_AT, false).unwrap();
        let mut marks = Marks::default();
        for (number, page) in pages.iter().enumerate() {
            let row = |value: &Value| match value {
                Value::Array(pair) => json!({ "id": pair[0], name: pair[1] }),
                _ => json!({ name: value }),
            };
            let page = json::parse_stored(page).unwrap();
            let rows = Vec::from_iter(page.as_array().unwrap().iter().map(row));
            let rows = Rows::Parsed(Vec::from_iter(&rows));
            pass.read(&mut marks, &rows, &rows, number > 0)?;
        }
        Ok(json::to_json(&pass.end(&marks).unwrap_or_default()))
    }

    #[test]
    fn values_are_compared_by_meaning_and_keep_their_spelling() {
        for (values, expected) in [
            ("[9, null, 10, 9.5]", "10"),
            (r#"["9", "10"]"#, r#""10""#),
            ("[36893488147419103232, 36893488147419103233]", "36893488147419103233"),
            (
                r#"["2024-01-01T12:00:00+05:00", "2024-01-01T08:00:00.50+00:00"]"#,
                r#""2024-01-01T08:00:00.50+00:00""#,
            ),
            ("[1700000000000, 1700000001]", "1700000001"),
            ("[null]", "null"),
        ] {
            assert_eq!(after(&task("at", ""), None, &[values]).unwrap(), expected);
        }
    }

    #[test]
    fn a_lower_page_does_not_lower_what_was_seen() {
        assert_eq!(after(&task("at", ""), Some(json!(7)), &["[3]"]).unwrap(), "7");
    }

    #[test]
    fn a_time_that_was_set_after_the_run_started_stands() {
        let (set, page) = (json!("2024-06-02T00:00:00Z"), r#"["2024-05-01T00:00:00Z"]"#);
        assert_eq!(after(&task("at", ""), Some(set.clone()), &[page]).unwrap(), set.to_string());
    }

    #[test]
    fn values_that_cannot_be_ordered_are_named() {
        let message = |values| after(&task("at", ""), None, &[values]).unwrap_err().message;
        assert!(message(r#"["yesterday"]"#).contains(r#"`$.at` is "yesterday""#));
        assert!(message(r#"[1, "2024-01-01T00:00:00Z"]"#).contains("mixes numbers and times"));
    }

    #[test]
    fn a_time_counts_only_if_it_was_over_when_the_run_started() {
        let (named, by_overlap) = (task("updatedAt", ""), task("v", ", overlap = '1m'"));
        for (values, expected) in [
            (r#"["2099-01-01T00:00:00Z", "2024-05-01T00:00:00Z"]"#, r#""2024-05-01T00:00:00Z""#),
            (r#"["9999-12-31T23:59:59Z"]"#, "null"),
            ("[1717199999, 1717200000, 4102444800, 253402300799]", "1717199999"),
            ("[1717200000499, 1717200000500, 4102444800000]", "1717200000499"),
            (r#"["1700000000.000100", "4102444800.000100"]"#, r#""1700000000.000100""#),
        ] {
            assert_eq!(after(&named, None, &[values]).unwrap(), expected);
            assert_eq!(after(&by_overlap, None, &[values]).unwrap(), expected);
        }
    }

    #[test]
    fn an_id_as_large_as_a_time_is_an_id() {
        for name in ["id", "update_id", "version"] {
            let ids = after(&task(name, ", overlap = 10"), None, &["[1700000000, 4102444800]"]);
            assert_eq!(ids.unwrap(), "4102444800");
        }
    }

    #[test]
    fn a_row_that_moves_to_the_end_of_counted_pages_holds_the_watermark_back() {
        let first = "[[1, 1700000001], [2, 1700000002]]";
        let last = |id| format!("[[4, 1700000004], [{id}, 1717200009]]");
        assert_eq!(after(&task("at", ""), None, &[first, &last(1)]).unwrap(), "1700000001");
        assert_eq!(after(&task("at", ""), None, &[first, &last(5)]).unwrap(), "1700000004");
    }

    #[test]
    fn the_next_run_starts_one_overlap_below_the_stored_value() {
        for (stored, overlap, expected) in [
            (None, "60", json!(-1)),
            (Some(json!(1000)), "60", json!(940)),
            (Some(json!(10.5)), "1", json!(9.5)),
            (Some(json!("9007199254740995")), "2", json!("9007199254740993")),
            (Some(json!("2024-01-01T01:00:00+01:00")), "60", json!("2023-12-31T23:59:00Z")),
            (Some(json!("2024-01-01T01:00:00+01:00")), "0", json!("2024-01-01T01:00:00+01:00")),
            (Some(json!(1_700_000_000)), "'5m'", json!(1_699_999_700)),
            (Some(json!(1_700_000_000_000_i64)), "'5m'", json!(1_699_999_700_000_i64)),
            (Some(json!("1700000000000000")), "'5m'", json!("1699999700000000")),
            (Some(json!(1_700_000_000_000_i64)), "300", json!(1_699_999_999_700_i64)),
            (Some(json!("2099-01-01T00:00:00Z")), "0", json!(-1)),
        ] {
            let task = task("seq", &format!(", overlap = {overlap}"));
            let pass = Pass::new(&task, stored, false, STARTED_AT, false).unwrap();
            assert_eq!(pass.lower_bound(&mut Marks::default()), expected);
        }
    }
}
