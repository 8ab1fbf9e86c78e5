//! Which parts of a document its readers can see, so that the others need not be parsed.

use super::{Path, items::segment_starts};

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Name(String),
    Index(usize),
}

impl Step {
    /// `None` for any segment but a plain name or an index from the start.
    fn of(segment: &str) -> Option<Self> {
        if let Some(name) = segment.strip_prefix('.') {
            return (!name.starts_with(['.', '*'])).then(|| Self::Name(name.into()));
        }
        let selector = segment.strip_prefix('[')?.strip_suffix(']')?;
        let quoted = |quote| selector.strip_prefix(quote)?.strip_suffix(quote);
        match quoted('\'').or_else(|| quoted('"')) {
            Some(name) => (!name.contains(['\\', '\'', '"'])).then(|| Self::Name(name.into())),
            None => selector.parse().ok().map(Self::Index),
        }
    }
}

/// A reader sees nothing but what lies below these steps.
pub(super) struct Reach {
    pub steps: Vec<Step>,
    /// If that is a list, it sees only the last item.
    takes_last: bool,
}

impl Reach {
    /// Whether it sees at most the first and the last item of a list that is `depth` steps down.
    pub fn spares_middle(&self, depth: usize) -> bool {
        self.steps.get(depth).map_or(self.takes_last, |step| !matches!(step, Step::Index(1..)))
    }
}

/// A `rows` that takes each item of one list on its own.
pub(super) struct Walk {
    pub steps: Vec<Step>,
    /// Finds the rows in some of the items. `None` if the items are the rows.
    pub select: Option<Path>,
}

/// All that will be read of a document.
#[derive(Default)]
pub struct Needs {
    pub(super) reaches: Vec<Reach>,
    pub(super) walk: Option<Walk>,
    /// Whether some path compares numbers, for which it copies the tree.
    pub(super) copies: bool,
}

impl Needs {
    /// What lies below these names. With none, that is everything.
    pub fn names<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) {
        let steps = names.into_iter().map(|name| Step::Name(name.into())).collect();
        self.reaches.push(Reach { steps, takes_last: false });
    }

    pub fn path(&mut self, path: &Path) {
        let (steps, rest) = split(path);
        let takes_last = matches!(rest.first(), Some(&("[-1]" | "[-1:]")));
        self.copies |= path.compares_numbers();
        match sees_root(&rest) {
            true => self.names([]),
            false => self.reaches.push(Reach { steps, takes_last }),
        }
    }

    pub fn rows(&mut self, path: &Path) {
        let (steps, rest) = split(path);
        let is_one_filter = |segment: &str| segment.starts_with("[?") && !segment.contains(',');
        let select = match rest[..] {
            [] | ["[*]" | ".*"] => Some(None),
            _ if sees_root(&rest) => None,
            [first, ..] if matches!(first, "[*]" | ".*") || is_one_filter(first) => {
                Path::parse(&format!("${}", rest.concat())).ok().map(Some)
            }
            _ => None,
        };
        self.copies |= path.compares_numbers();
        match select {
            Some(select) => self.walk = Some(Walk { steps, select }),
            None => self.path(path),
        }
    }
}

/// A path's leading steps, and the segments after them.
fn split(path: &Path) -> (Vec<Step>, Vec<&str>) {
    let (source, starts) = (path.source(), segment_starts(path.source()));
    let ends = starts.iter().skip(1).copied().chain([source.len()]);
    let mut segments =
        Vec::from_iter(starts.iter().zip(ends).map(|(&start, end)| source[start..end].trim_end()));
    let steps = Vec::from_iter(segments.iter().map_while(|segment| Step::of(segment)));
    let rest = segments.split_off(steps.len());
    (steps, rest)
}

/// A filter may compare with any part of the document. Errs towards yes.
fn sees_root(segments: &[&str]) -> bool {
    segments.iter().any(|segment| segment.contains('$'))
}
