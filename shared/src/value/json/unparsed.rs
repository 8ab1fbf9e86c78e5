//! Reading JSON that stays text, since a [`Value`] takes over ten times the memory of its text.
//!
//! The text has been checked, and a `part` is always one whole value of it.

use std::{borrow::Cow, fmt, iter, ops::Range, sync::Arc};

use serde::Deserialize;
use serde_json::{Deserializer, Value, value::RawValue};

use super::{JsonError, parse::measure, parse_stored, write_json};

/// A part up to this size is parsed at once.
pub(super) const PIECE_BYTES: usize = 64 << 10;

/// An array or an object, somewhere in a shared text.
#[derive(Clone)]
pub struct Unparsed {
    pub(super) text: Arc<String>,
    bytes: Range<usize>,
}

impl Unparsed {
    /// Checks `text` as [`parse_reply`](super::parse_reply) would, and takes it if it is a container.
    pub(super) fn check(text: &mut String, max_depth: usize) -> Result<Option<Self>, JsonError> {
        if measure(text).depth > max_depth {
            return Err(JsonError::TooDeep(max_depth));
        }
        let root: &RawValue = serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        // serde_json gives that name a meaning, so that a piece with it may not parse.
        let fits = u32::try_from(text.len()).is_ok() && !text.contains("$serde_json::private");
        let bytes = (fits && is_container(root.get())).then(|| range(text, root.get()));
        Ok(bytes.map(|bytes| Self { text: Arc::new(std::mem::take(text)), bytes }))
    }

    /// For JSON that we wrote.
    pub(super) fn new(text: String) -> Self {
        Self { bytes: 0..text.len(), text: Arc::new(text) }
    }

    pub(super) fn within(text: &Arc<String>, part: &str) -> Self {
        Self { text: text.clone(), bytes: range(text, part) }
    }

    pub fn as_str(&self) -> &str {
        &self.text[self.bytes.clone()]
    }

    pub fn is_array(&self) -> bool {
        self.as_str().starts_with('[')
    }
}

impl fmt::Debug for Unparsed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Unparsed").field("bytes", &self.bytes).finish_non_exhaustive()
    }
}

pub(super) fn range(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

pub(super) fn is_container(part: &str) -> bool {
    part.starts_with(['[', '{'])
}

pub(super) fn is_large(part: &str) -> bool {
    part.len() > PIECE_BYTES && is_container(part)
}

/// What is checked cannot fail to parse.
pub(super) fn parsed(part: &str) -> Value {
    parse_stored(part).unwrap_or_default()
}

/// The values and names that follow each other in `rest`, up to its end or a closing bracket.
pub(super) fn values(mut rest: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
        let value = <&RawValue>::deserialize(&mut Deserializer::from_str(rest)).ok()?.get();
        rest = &rest[value.len()..];
        Some(value)
    })
}

/// Where a child is in its container, in one number.
fn place(container: &str, child: &str) -> u64 {
    let Range { start, end } = range(container, child);
    (start as u64) << 32 | end as u64
}

pub(super) fn at(container: &str, place: u64) -> &str {
    &container[(place >> 32) as usize..place as u32 as usize]
}

/// An object's names, still quoted, and values as they are written.
pub(super) fn fields(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut inside = values(object.strip_prefix('{').unwrap_or_default());
    iter::from_fn(move || inside.next().zip(inside.next()))
}

pub(super) fn unquoted(name: &str) -> Cow<'_, str> {
    match name.contains('\\') {
        true => parsed(name).as_str().unwrap_or_default().to_owned().into(),
        false => name[1..name.len() - 1].into(),
    }
}

/// The container with each child replaced by its place, for [`at`].
pub(super) fn skeleton(container: &str) -> Value {
    let place = |child| Value::from(place(container, child));
    if let Some(items) = container.strip_prefix('[') {
        // Counted first, since growing would hold it twice.
        let mut places = Vec::with_capacity(values(items).count());
        places.extend(values(items).map(place));
        return places.into();
    }
    let mut places = serde_json::Map::new();
    places.extend(fields(container).map(|(name, child)| (unquoted(name).into(), place(child))));
    places.into()
}

/// Lends each child, with its name in an object, as a parsed container would have them.
pub(super) fn children<'t>(part: &'t str, mut each: impl FnMut(Option<Cow<str>>, &'t str)) {
    if let Some(items) = part.strip_prefix('[') {
        return values(items).for_each(|item| each(None, item));
    }
    let mut places = Vec::with_capacity(fields(part).count());
    places.extend(fields(part).map(|(name, child)| (place(part, name), place(part, child))));
    // In the order of their names. Of two with one name, the last counts.
    let name = |&(name, _): &(u64, u64)| unquoted(at(part, name));
    places.sort_unstable_by_key(|field| (name(field), std::cmp::Reverse(field.0)));
    places.dedup_by_key(|field| name(field));
    places.iter().for_each(|field| each(Some(name(field)), at(part, field.1)));
}

/// Writes what [`write_json`] would of the parsed part, with `edit` applied to each piece and name.
pub(super) fn rewrite(out: &mut String, part: &str, edit: &impl Fn(&mut Value)) {
    let write = |out: &mut String, mut value| {
        edit(&mut value);
        write_json(out, &value);
    };
    if !is_large(part) {
        return write(out, parsed(part));
    }
    out.push_str(&part[..1]);
    let start = out.len();
    children(part, |name, child| {
        out.extend((out.len() > start).then_some(','));
        if let Some(name) = name {
            write(out, name.into());
            out.push(':');
        }
        rewrite(out, child, edit);
    });
    out.push_str(&part[part.len() - 1..]);
}

/// The part with `…` for what does not fit in `room` bytes.
pub(super) fn abridged(part: &str, room: &mut usize) -> Value {
    if part.len() <= *room {
        *room -= part.len();
        return parsed(part);
    }
    let mut fields = serde_json::Map::new();
    match part.as_bytes().first() {
        Some(b'{') => children(part, |name, child| {
            if let Some(name) = name.filter(|name| name.len() < *room) {
                *room -= name.len() + 1;
                fields.insert(name.into(), abridged(child, room));
            }
        }),
        Some(b'[') => return vec!["…"].into(),
        _ => return "…".into(),
    }
    fields.into()
}
