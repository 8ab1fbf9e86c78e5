//! A JSONPath applied to unparsed JSON, one segment at a time.

use serde_json::Value;

use super::{
    Path,
    path::segments,
    unparsed::{at, children, fields, is_container, parsed, skeleton, unquoted, values},
};

enum Selector {
    All,
    Name(String),
    Index(isize),
    /// Any other names, indexes and slices, which need no child's content either.
    Places(Path),
    /// Asked of each child on its own.
    Filter(Path),
}

struct Step {
    selector: Selector,
    descends: bool,
}

pub(super) struct Walk(Vec<Step>);

impl Walk {
    /// `None` if a filter may look at the root, or is one of several selectors.
    pub fn of(path: &Path) -> Option<Self> {
        let step = |segment: &str| {
            let (descends, selector) = (segment.starts_with(".."), segment.trim_start_matches('.'));
            let inside = selector.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            let parse = |source: String| Path::parse(&source).ok();
            let selector = match inside.map(str::trim) {
                Some("*") => Selector::All,
                None if selector == "*" => Selector::All,
                None => Selector::Name(selector.into()),
                Some(inside) => match inside.strip_prefix('?') {
                    Some(filter) if filter.contains('$') => return None,
                    Some(filter) => Selector::Filter(parse(format!("$[?({filter})]"))?),
                    None if inside.contains('?') => return None,
                    None => match inside.parse() {
                        Ok(index) => Selector::Index(index),
                        Err(_) => Selector::Places(parse(format!("${selector}"))?),
                    },
                },
            };
            Some(Step { selector, descends })
        };
        segments(path.source()).map(|(_, segment)| step(segment)).collect::<Option<_>>().map(Self)
    }

    /// Goes only as far as the values that its first filter has to parse. `None` if it has none.
    pub fn up_to_filter(mut self) -> Option<Self> {
        let at = self.0.iter().position(|step| matches!(step.selector, Selector::Filter(_)))?;
        self.0.truncate(at + 1);
        self.0[at].selector = Selector::All;
        Some(self)
    }

    pub fn each<'t>(&self, root: &'t str, mut found: impl FnMut(&'t str)) {
        follow(&self.0, root, &mut found);
    }
}

fn follow<'t>(steps: &[Step], part: &'t str, found: &mut dyn FnMut(&'t str)) {
    let Some((step, rest)) = steps.split_first() else { return found(part) };
    if !is_container(part) {
        return;
    }
    match &step.selector {
        Selector::All => children(part, |_, child| follow(rest, child, found)),
        Selector::Name(wanted) => {
            let last = fields(part).filter(|(name, _)| unquoted(name) == *wanted).last();
            last.into_iter().for_each(|(_, child)| follow(rest, child, found));
        }
        &Selector::Index(index) => {
            let items = || values(part.strip_prefix('[').unwrap_or_default());
            let from = if index < 0 { items().count() } else { 0 };
            let item = from.checked_add_signed(index).and_then(|index| items().nth(index));
            item.into_iter().for_each(|item| follow(rest, item, found));
        }
        Selector::Places(path) => {
            for place in path.all(&skeleton(part)).into_iter().filter_map(Value::as_u64) {
                follow(rest, at(part, place), found);
            }
        }
        Selector::Filter(path) => children(part, |_, child| {
            if !path.all(&vec![parsed(child)].into()).is_empty() {
                follow(rest, child, found);
            }
        }),
    }
    if step.descends {
        children(part, |_, child| follow(steps, child, found));
    }
}
