//! A large document without the parts that nobody reads, and with its list of rows left as text.
//!
//! A [`Value`] takes over ten times the memory of its text, so only the outline becomes one.

use std::{fmt, sync::Arc};

use serde::{
    Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{
    needs::{Needs, Reach, Step},
    parse::{JsonError, measure, parse_stored},
    rows::{SLICE_BYTES, Slice, Sliced},
};
use crate::model::failure::{Category, Failure};

/// This much of what nobody reads is kept all the same, for a failure to quote.
const QUOTED_BYTES: usize = 4096;

pub struct Outline<'n> {
    needs: &'n Needs,
    json: String,
    /// The list that the rows come from, if `json` leaves it out.
    slices: Option<Vec<Slice>>,
    quotable: usize,
    /// The memory that `json` takes once it is parsed.
    pub tree_bytes: usize,
    /// The most that reading takes on top of that.
    pub passing_bytes: usize,
}

/// The list that an outline leaves out.
pub struct List {
    pub items: Arc<Sliced>,
    pub rows: Arc<Sliced>,
}

impl<'n> Outline<'n> {
    /// Checks all of `text`, as [`parse_reply`](super::parse_reply) would.
    pub fn of(text: &str, needs: &'n Needs, max_depth: usize) -> Result<Self, JsonError> {
        if measure(text).depth > max_depth {
            return Err(JsonError::TooDeep(max_depth));
        }
        let root: &RawValue = serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let (json, quotable) = (String::new(), QUOTED_BYTES);
        let mut outline =
            Self { needs, json, slices: None, quotable, tree_bytes: 0, passing_bytes: 0 };
        let walk = needs.walk.as_ref().map(|walk| &walk.steps[..]);
        outline.write(text, root.get(), 0, &Vec::from_iter(&needs.reaches), walk)?;

        outline.tree_bytes = measure(&outline.json).tree_bytes;
        let longest = outline.slices.iter().flatten().max_by_key(|slice| slice.bytes.len());
        let slice = longest.map_or(0, |slice| measure(&text[slice.bytes.clone()]).tree_bytes);
        outline.passing_bytes = slice + usize::from(needs.copies) * slice.max(outline.tree_bytes);
        Ok(outline)
    }

    /// `text` is the one that this is the outline of.
    pub fn parse(self, text: String) -> Result<(Value, Option<List>), Failure> {
        let items = self.slices.map(|slices| Sliced { text: Arc::new(text), slices, select: None });
        let select = self.needs.walk.as_ref().and_then(|walk| walk.select.as_ref());
        let list = items.map(Arc::new).map(|items| {
            let rows = select.map(|select| items.select(select).map(Arc::new)).transpose()?;
            Ok::<_, Failure>(List { rows: rows.unwrap_or_else(|| items.clone()), items })
        });
        let value = parse_stored(&self.json)
            .map_err(|error| Failure::new(Category::InvalidResponse, error.to_string()))?;
        Ok((value, list.transpose()?))
    }

    /// Outlines a `part` of `text` that is `depth` steps down. `reaches` are those that lead
    /// through it, and `walk` has the steps that are left to the list, if that is in it.
    fn write(
        &mut self,
        text: &str,
        part: &str,
        depth: usize,
        reaches: &[&Reach],
        walk: Option<&[Step]>,
    ) -> serde_json::Result<()> {
        // Of two fields with one name, the last counts.
        self.slices.take_if(|_| walk.is_some());
        let (is_array, is_list) = (part.starts_with('['), matches!(walk, Some([])));
        if is_list && is_array && reaches.iter().all(|reach| reach.spares_middle(depth)) {
            return self.slice(text, part, !reaches.is_empty());
        }
        let is_seen = is_list || reaches.iter().any(|reach| reach.steps.len() == depth);
        if is_seen || !part.starts_with(['[', '{']) {
            self.json.push_str(part);
            return Ok(());
        }

        let onward = reaches.iter().map(|reach| &reach.steps[depth]);
        let onward = Vec::from_iter(onward.chain(walk.and_then(<[Step]>::first)));
        let (mut kept, mut index) = (Vec::new(), 0);
        children(part, |name, child| {
            let step = match name.map(parse_stored) {
                Some(Ok(Value::String(name))) => Step::Name(name),
                _ => Step::Index(index),
            };
            let bytes = name.map_or(0, str::len) + child.len();
            if onward.contains(&&step) {
                kept.push((name, child, Some(step)));
            } else if bytes <= self.quotable {
                self.quotable -= bytes;
                kept.push((name, child, None));
            } else if is_array
                && onward.iter().any(|it| matches!(it, Step::Index(at) if *at > index))
            {
                kept.push((name, "null", None));
            }
            index += 1;
        })?;

        self.json.push(if is_array { '[' } else { '{' });
        for (number, (name, child, step)) in kept.into_iter().enumerate() {
            self.json.push_str(if number == 0 { "" } else { "," });
            self.json.extend(name.into_iter().flat_map(|name| [name, ":"]));
            let Some(step) = step else {
                self.json.push_str(child);
                continue;
            };
            let through = reaches.iter().copied().filter(|reach| reach.steps[depth] == step);
            let walk = walk.and_then(|walk| walk.strip_prefix(std::slice::from_ref(&step)));
            self.write(text, child, depth + 1, &Vec::from_iter(through), walk)?;
        }
        self.json.push(if is_array { ']' } else { '}' });
        Ok(())
    }

    fn slice(&mut self, text: &str, list: &str, keeps_ends: bool) -> serde_json::Result<()> {
        let (mut slices, mut ends) = (Vec::<Slice>::new(), Vec::new());
        children(list, |_, item| {
            let start = item.as_ptr().addr() - text.as_ptr().addr();
            let end = start + item.len();
            match slices.last_mut().filter(|slice| slice.bytes.len() < SLICE_BYTES) {
                Some(slice) => (slice.bytes.end, slice.rows) = (end, slice.rows + 1),
                None => slices.push(Slice { bytes: start..end, rows: 1 }),
            }
            ends.truncate(1);
            ends.push(item);
        })?;
        if !keeps_ends && !ends.is_empty() {
            ends = vec!["\"…\""];
        }
        self.json.extend(["[", &ends.join(","), "]"]);
        self.slices = Some(slices);
        Ok(())
    }
}

/// Lends the text of each item of an array, or of each name and value of an object.
fn children<'t>(
    container: &'t str,
    each: impl FnMut(Option<&'t str>, &'t str),
) -> serde_json::Result<()> {
    serde_json::Deserializer::from_str(container).deserialize_any(Children(each))
}

struct Children<F>(F);

impl<'t, F: FnMut(Option<&'t str>, &'t str)> Visitor<'t> for Children<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'t>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(None, item.get());
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'t>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((name, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            self.0(Some(name.get()), value.get());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::json::{Items, Path, Rows, parse_reply};

    /// Several slices of items, with all that parsing mends or keeps exact.
    fn list() -> String {
        let item = |id| {
            let lines = format!(r#"[{{"n":{id}}},{{"n":1e999}}]"#);
            format!(r#" {{"id":{id},"price":{id}.10,"note":"],\"\u0000\ud83d","lines":{lines}}}"#)
        };
        format!("[{}]", Vec::from_iter((0..2000).map(item)).join(",\n"))
    }

    fn path(source: &str) -> Path {
        Path::parse(source).unwrap()
    }

    /// Checks that the outline gives what the whole tree gives. Says whether the list was sliced.
    #[track_caller]
    fn is_sliced(text: &str, rows: &str, other: &str) -> bool {
        let (rows, other, mut needs) = (path(rows), path(other), Needs::default());
        needs.rows(&rows);
        needs.path(&other);
        let whole = parse_reply(text.as_bytes(), 9).unwrap();
        let (body, list) = Outline::of(text, &needs, 9).unwrap().parse(text.into()).unwrap();

        assert!(other.value(&body) == other.value(&whole));
        let expected = rows.rows(&whole);
        let Some(list) = list else {
            assert!(rows.rows(&body) == expected);
            return false;
        };
        let expected = expected.unwrap();
        assert!(rows.rows(&body).is_ok());
        assert_eq!(Rows::Sliced(list.rows.clone()).len(), expected.len());
        assert!(Rows::Sliced(list.rows).to_vec().unwrap().iter().eq(expected.iter().copied()));
        let items = Items::of(&rows).find(&whole).unwrap_or(expected);
        assert!(Rows::Sliced(list.items).to_vec().unwrap().iter().eq(items));
        true
    }

    #[test]
    fn an_outline_gives_every_path_what_the_whole_tree_gives() {
        let list = list();
        let text = format!(
            r#"{{"data":[1],"unread":{list},"d\u0061ta":{list},"meta":{{"min":1990,"of":[{list},{list}]}}}}"#
        );
        for (rows, other, sliced) in [
            ("$.data", "$.meta.min", true),
            ("$['data'][*]", "$.data[-1].id", true),
            ("$.data.*", "$.data[0].price", true),
            ("$.data[?@.price > 1500]", "$.data[-1:].id", true),
            ("$.data[*].lines[?@.n < 7]", "$.unread[1999].id", true),
            ("$.data[*]..n", "$.data.id", true),
            ("$.meta.of[1][*]", "$.missing", true),
            ("$.data[*]", "$.data[1].id", false),
            ("$.data[*]", "$.data[*].id", false),
            ("$.data[*]", "$..min", false),
            ("$.data[?@.id > $.meta.min]", "$.missing", false),
            ("$.data[?@.id == 1999, ?@.id == 0]", "$.missing", false),
            ("$.data[1:]", "$.missing", false),
            ("$.data[-1].lines", "$.missing", false),
            ("$.meta.*", "$.missing", false),
            ("$.missing[*]", "$.meta.min", false),
        ] {
            assert_eq!(is_sliced(&text, rows, other), sliced, "{rows} and {other}");
        }
        assert!(is_sliced(&format!("\u{feff} {list} "), "$[*]", "$.message"));
        assert!(!is_sliced(&format!(r#"{{"data":{list},"data":null}}"#), "$.data", "$.missing"));
    }

    #[test]
    fn what_nobody_reads_is_checked_but_not_parsed() {
        let (needs, text) = (Needs::default(), format!(r#"{{"data":{},"ok":true}}"#, list()));
        let outline = |text: &str, depth| Outline::of(text, &needs, depth).map(|it| it.json);
        assert_eq!(outline(&text, 5).unwrap(), r#"{"ok":true}"#);
        assert!(matches!(outline(&text, 4), Err(JsonError::TooDeep(4))));
        assert!(matches!(outline(&text.replace("1999.10", "01"), 5), Err(JsonError::Syntax(_))));
    }
}
