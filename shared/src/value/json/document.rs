//! A reply's body, or a value from it. A large one stays text, and is parsed a piece at a time.

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use super::{
    JsonError, Path, Rows, Unparsed, aside,
    parse::measure,
    parse_reply,
    rows::Sliced,
    to_json,
    unparsed::{self, abridged, is_large, parsed, rewrite},
    walk::Walk,
};

/// JSON up to this size is parsed whole.
pub const SMALL_BYTES: usize = 256 << 10;
/// Enough for a failure to quote.
const GLANCE_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub enum Document {
    Parsed(Arc<Value>),
    Unparsed(Unparsed),
}

impl Default for Document {
    fn default() -> Self {
        Value::Null.into()
    }
}

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        Self::Parsed(Arc::new(value))
    }
}

impl Document {
    /// Reads `text` as [`parse_reply`] does. It is left as it was if that fails.
    pub fn parse(text: &mut String, max_depth: usize) -> Result<Self, JsonError> {
        let whole = |text: &str| parse_reply(text.as_bytes(), max_depth).map(Self::from);
        if text.len() <= SMALL_BYTES {
            return whole(text);
        }
        aside(|| match Unparsed::check(text, max_depth)? {
            Some(unparsed) => Ok(Self::Unparsed(unparsed)),
            None => whole(text),
        })
    }

    fn within(text: &Arc<String>, part: &str) -> Self {
        if is_large(part) {
            Self::Unparsed(Unparsed::within(text, part))
        } else {
            parsed(part).into()
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Parsed(value) if value.is_null())
    }

    pub fn is_object(&self) -> bool {
        match self {
            Self::Parsed(value) => value.is_object(),
            Self::Unparsed(text) => !text.is_array(),
        }
    }

    /// Whether it is too large to be copied freely.
    pub fn is_large(&self) -> bool {
        match self {
            Self::Parsed(value) => value.as_str().is_some_and(|text| text.len() > SMALL_BYTES),
            Self::Unparsed(_) => true,
        }
    }

    /// All of it as one tree, whatever that costs.
    pub fn tree(&self) -> Cow<'_, Value> {
        match self {
            Self::Parsed(value) => Cow::Borrowed(value),
            Self::Unparsed(text) => Cow::Owned(aside(|| parsed(text.as_str()))),
        }
    }

    /// As [`to_json`] writes it.
    pub fn to_json(&self) -> String {
        match self {
            Self::Parsed(value) => to_json(value),
            Self::Unparsed(text) => rewritten(text, |_| {}),
        }
    }

    /// As [`to_json`](Self::to_json) gives it, if it has been [`edited`](Self::edited).
    pub fn json(&self) -> Cow<'_, str> {
        if let Self::Unparsed(text) = self { text.as_str().into() } else { self.to_json().into() }
    }

    /// Applies `edit`, which may be given pieces and names one by one, to all of it.
    pub fn edited(self, edit: impl Fn(&mut Value)) -> Self {
        match self {
            Self::Parsed(mut value) => {
                edit(Arc::make_mut(&mut value));
                Self::Parsed(value)
            }
            Self::Unparsed(text) => Self::Unparsed(Unparsed::new(rewritten(&text, edit))),
        }
    }

    /// As much as a message can quote, with containers still containers.
    pub fn abridged(&self) -> Cow<'_, Value> {
        match self {
            Self::Parsed(value) => Cow::Borrowed(value),
            Self::Unparsed(text) => Cow::Owned(aside(|| glance(text.as_str()))),
        }
    }

    /// The path's first match.
    pub fn first(&self, path: &Path) -> Option<Cow<'_, Value>> {
        self.find(path, parsed)
    }

    /// The path's first match, abridged.
    pub fn glance(&self, path: &Path) -> Option<Cow<'_, Value>> {
        self.find(path, glance)
    }

    fn find(&self, path: &Path, read: fn(&str) -> Value) -> Option<Cow<'_, Value>> {
        match self {
            Self::Parsed(value) => path.first(value).map(Cow::Borrowed),
            Self::Unparsed(text) => matches(text, path).first().map(read).map(Cow::Owned),
        }
    }

    pub fn all(&self, path: &Path) -> Rows<'_> {
        match self {
            Self::Parsed(value) => Rows::Parsed(path.all(value)),
            Self::Unparsed(text) => Rows::Sliced(Arc::new(matches(text, path))),
        }
    }

    /// As [`Path::value`] gives it, [`edited`](Self::edited).
    pub fn value(&self, path: &Path, edit: impl Fn(&mut Value)) -> Self {
        let found = match self {
            Self::Parsed(value) => return Self::from(path.value(value)).edited(edit),
            Self::Unparsed(text) => matches(text, path),
        };
        if path.is_singular() {
            let part = found.first().map(|part| Self::within(&found.text, part));
            return part.unwrap_or_default().edited(edit);
        }
        let list = Arc::new(aside(|| found.rewritten(&edit)));
        Self::within(&list, &list)
    }

    /// Whether the rows are the items of the one array at `path`, and not its matches. A container
    /// that is absent, null or a scalar is a fault, not "no rows".
    pub fn check_rows(&self, path: &Path) -> Result<bool, String> {
        let name = path.container().source();
        match self.glance(path.container()).as_deref() {
            None => Err(format!("the reply has nothing at {name}")),
            Some(Value::Null) => Err(format!("the reply has null at {name}")),
            Some(Value::Array(_)) => Ok(path.is_singular()),
            Some(Value::Object(_)) => Ok(false),
            Some(_) => Err(format!("the reply has neither an array nor an object at {name}")),
        }
    }

    pub fn rows(&self, path: &Path) -> Result<Rows<'_>, String> {
        let are_items = self.check_rows(path)?;
        Ok(match self.all(path) {
            Rows::Parsed(found) if are_items => {
                Rows::Parsed(found.into_iter().filter_map(Value::as_array).flatten().collect())
            }
            Rows::Sliced(found) if are_items => found
                .first()
                .map_or_else(Rows::default, |array| Unparsed::within(&found.text, array).items()),
            found => found,
        })
    }

    /// The memory of the most that is parsed at once to apply `path`: a value that a filter is asked
    /// about, or the whole. With `as_rows`, each match is parsed too.
    pub fn weight(&self, path: &Path, as_rows: bool) -> usize {
        let Self::Unparsed(text) = self else { return 0 };
        let mut longest = "";
        let rows;
        match Walk::of(path).map(Walk::up_to_filter) {
            None => longest = text.as_str(),
            Some(Some(walk)) => aside(|| {
                walk.each(text.as_str(), |part| {
                    longest = if part.len() > longest.len() { part } else { longest };
                });
            }),
            Some(None) if as_rows => {
                rows = self.rows(path);
                if let Ok(Rows::Sliced(rows)) = &rows {
                    longest = rows.longest();
                }
            }
            Some(None) => {}
        }
        aside(|| measure(longest)).tree_bytes
    }

    /// The memory that [`tree`](Self::tree) would add.
    pub fn tree_bytes(&self) -> usize {
        let Self::Unparsed(text) = self else { return 0 };
        aside(|| measure(text.as_str())).tree_bytes
    }

    /// The most memory that finding one's way in a container takes.
    pub fn skeleton_bytes(&self) -> usize {
        let Self::Unparsed(text) = self else { return 0 };
        aside(|| measure(text.as_str())).widest_bytes
    }
}

impl Unparsed {
    /// Of an array.
    pub(crate) fn items(&self) -> Rows<'static> {
        Rows::Sliced(Arc::new(Sliced::items_of(self)))
    }

    /// The container with each child replaced by a place for [`child`](Self::child).
    pub(crate) fn skeleton(&self) -> Value {
        aside(|| unparsed::skeleton(self.as_str()))
    }

    pub(crate) fn child(&self, place: &Value) -> Document {
        Document::within(
            &self.text,
            unparsed::at(self.as_str(), place.as_u64().unwrap_or_default()),
        )
    }
}

fn glance(part: &str) -> Value {
    abridged(part, &mut { GLANCE_BYTES })
}

fn rewritten(text: &Unparsed, edit: impl Fn(&mut Value)) -> String {
    let mut out = String::with_capacity(text.as_str().len());
    aside(|| rewrite(&mut out, text.as_str(), &edit));
    out
}

fn matches(text: &Unparsed, path: &Path) -> Sliced {
    aside(|| {
        let Some(walk) = Walk::of(path) else {
            let found = path.all(&parsed(text.as_str())).into_iter().cloned().collect();
            return Sliced::items_of(&Unparsed::new(to_json(&found)));
        };
        let mut found = Sliced::new(&text.text);
        walk.each(text.as_str(), |part| found.push(part));
        found
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::value::template::{Condition, Context};

    fn path(source: &str) -> Path {
        Path::parse(source).unwrap()
    }

    /// Enough items for two slices.
    const MANY: usize = 1000;

    /// With all that parsing mends or keeps exact.
    fn list(items: usize) -> String {
        let item = |id| {
            let lines = format!(r#"[{{"n":{id}}},{{"n":1e999}}]"#);
            format!(r#" {{"price":{id}.10,"id":{id},"note":"],\"\u0000\ud83d","lines":{lines}}}"#)
        };
        format!("[{}]", Vec::from_iter((0..items).map(item)).join(",\n"))
    }

    /// One reply, unparsed and parsed.
    fn both(items: usize) -> [Document; 2] {
        let (list, short) = (list(items), list(3));
        let mut text = format!(
            r#"{} {{"data":[1],"d\u0061ta" : {list},"meta":{{"min":9,"of":[{short},{list}],"no":null}},"a?":{{}}}} "#,
            '\u{feff}'
        );
        let whole = parse_reply(text.as_bytes(), 9).unwrap().into();
        [Document::Unparsed(Unparsed::check(&mut text, 9).unwrap().unwrap()), whole]
    }

    #[track_caller]
    fn assert_alike(both: &[Document; 2], source: &str) {
        let path = path(source);
        let [ours, expected] = both.each_ref().map(|body| {
            let rows = body.rows(&path).map(|rows| (rows.len(), rows.to_vec()));
            (rows, body.first(&path).map(Cow::into_owned), body.value(&path, |_| {}).to_json())
        });
        assert!(ours == expected, "{source}");
    }

    #[test]
    fn every_path_finds_in_the_text_what_it_finds_in_the_tree() {
        let (few, many) = (both(12), both(MANY));
        for source in ["$.data", "$.data[*].lines[*]", "$.meta"] {
            assert_alike(&many, source);
        }
        for source in [
            "$",
            "$.data",
            "$['data'][ * ]",
            "$.data.*",
            "$.data[-1].id",
            "$.data[-99]",
            "$.meta[0]",
            "$.*",
            "$.data[9:].price",
            "$.data[3,1,1]",
            "$.data[?@.price > 9]",
            "$.data[?match(@.note, '],.*')].id",
            "$.data[*].lines[?@.n < 7]",
            "$.data[?@.id > $.meta.min]",
            "$.data[?@.id == 11, ?@.id == 0]",
            "$.data[0, ?@.id == 9]",
            "$.data[:9]..n",
            "$..min",
            "$.data[5]..*",
            "$.data[:9]..[?@.n == 5]",
            "$.meta.of[1][*]",
            "$.meta.*",
            "$.meta.min",
            "$.meta.no[*]",
            "$['a?']",
            "$.data.id",
            "$.missing[*]",
        ] {
            assert_alike(&few, source);
        }
    }

    #[test]
    fn a_rule_finds_in_the_text_what_it_finds_in_the_tree() {
        let rule = "body.data and body.data != [] and body.data | length == 1000 \
                    and body.meta.of[1][-1].price > 999 and 'min' in body.meta and not body.errors \
                    and body.data | selectattr('price', 'gt', 998) | list | length == 2 \
                    and (body.meta.of[1] | tojson) == (body.data | tojson)";
        for body in both(MANY) {
            let mut context = Context::default();
            context.set_document("body", &body);
            assert_eq!(Condition::parse(rule).unwrap().holds(&context), Ok(true));
        }
    }

    #[test]
    fn an_edit_reaches_every_name_and_value() {
        fn hide(value: &mut Value) {
            *value = serde_json::from_str(&value.to_string().replace("min", "x")).unwrap();
        }
        let [ours, expected] = both(MANY).map(|body| body.edited(hide).tree().into_owned());
        assert!(ours == expected && ours["meta"]["x"] == 9);
    }

    #[test]
    fn only_what_is_parsed_in_one_piece_weighs() {
        let [body, _] = both(MANY);
        let weight = |source, as_rows| body.weight(&path(source), as_rows);
        assert_eq!(weight("$.meta.of", false), 0);
        assert!(weight("$.data", true) < 1 << 20 && weight("$.data[?@.id]", false) < 1 << 20);
        assert!(weight("$.meta.of", true) > 2 << 20 && weight("$.meta.of[?@.id]", false) > 2 << 20);
        assert_eq!(weight("$.data[?@.id > $.meta.min]", false), body.tree_bytes());
    }

    #[test]
    fn what_nobody_reads_is_checked_and_the_rest_can_be_quoted() {
        let text = format!(r#"{{"data":{},"errors":["no"]}}"#, list(4 * MANY));
        let parse = |text: &str, depth| Document::parse(&mut text.into(), depth);
        assert_eq!(*parse(&text, 5).unwrap().abridged(), json!({"data": ["…"], "errors": ["no"]}));
        assert!(matches!(parse(&text, 4), Err(JsonError::TooDeep(4))));
        assert!(matches!(parse(&text.replace("999.10", "01"), 5), Err(JsonError::Syntax(_))));
    }

    #[test]
    fn rows_need_their_container() {
        let reply = json!({"list": [1, 2], "empty": [], "one": {"id": 1}, "no": null, "text": "x"});
        let reply = Document::from(reply);
        let count = |source| reply.rows(&path(source)).map(|rows| rows.len());
        assert_eq!(count("$.list"), Ok(2));
        assert_eq!(count("$.list[*]"), Ok(2));
        assert_eq!(count("$.empty[*].players[*]"), Ok(0));
        assert_eq!(count("$.one"), Ok(1));
        assert_eq!(count("$.gone[*]"), Err("the reply has nothing at $.gone".into()));
        assert_eq!(count("$.no[*]"), Err("the reply has null at $.no".into()));
        assert!(count("$.text[*]").is_err());
    }
}
