//! The list that a provider pages through, as opposed to the rows that `rows` selects from it.

use super::{
    Document, Path, Rows,
    path::{is_singular, segments},
};

/// For each segment of `rows` that may walk the list: what it starts from, and all that it walks.
#[derive(Clone, Debug)]
pub struct Items(Vec<(Path, Path)>);

impl Items {
    pub fn of(rows: &Path) -> Self {
        let walks = segments(rows.source()).filter_map(|(before, segment)| {
            if segment.starts_with("..") || is_singular(segment) {
                return None;
            }
            // A filter drops items that the provider counted. A slice skips what is no item.
            let is_filter = segment.trim_start_matches('[').trim_start().starts_with('?');
            let walk = [before, if is_filter { "[*]" } else { segment }].concat();
            Path::parse(before).ok().zip(Path::parse(&walk).ok())
        });
        Self(walks.collect())
    }

    /// The paths of which [`find`](Self::find) takes one.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(_, walk)| walk)
    }

    /// `None` if the rows are the items.
    pub fn find<'v>(&self, body: &'v Document) -> Option<Rows<'v>> {
        // In `$.*.items[*]`, the first `*` walks the reply's envelope.
        let is_envelope =
            |from: &Path| self.0.len() > 1 && from.source() == "$" && body.is_object();
        let (_, walk) = self.0.iter().find(|(from, _)| !is_envelope(from))?;
        Some(body.all(walk))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn items_are_counted_before_any_filter_or_nested_list() {
        let order = |live| json!({"live": live, "lines": [1, 2], "a.[": 1});
        let data = json!([order(true), order(false), order(false)]);
        let body = json!({"data": data, "n": 9, "page": {"list": [1, 2, 3, 4]}, "by_id": {"7": order(true)}});
        let body = Document::from(body);
        for (rows, items) in [
            ("$.data", None),
            ("$.data[*]", Some(3)),
            ("$.data[?@.live == true]", Some(3)),
            ("$['data'][ ?@['a.['] == 2].lines[*]", Some(3)),
            ("$.data[*].lines[*]", Some(3)),
            ("$.data.*.missing", Some(3)),
            ("$.data[*]..lines[0]", Some(3)),
            ("$.data[1:]", Some(2)),
            ("$.data[0].lines[?@ > 1]", Some(2)),
            ("$.by_id.*.lines[*]", Some(1)),
            ("$.*.list[?@ > 3]", Some(4)),
            ("$..list[?@ > 3]", Some(4)),
        ] {
            let found = Items::of(&Path::parse(rows).unwrap()).find(&body);
            assert_eq!(found.map(|found| found.len()), items, "{rows}");
        }
    }
}
