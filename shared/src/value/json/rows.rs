//! A page's rows. Those of a large reply stay text, and are parsed a slice at a time.

use std::{fmt, mem::discriminant, ops::Range, sync::Arc};

use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{
    Unparsed, exact_number, parse_stored, to_json,
    unparsed::{PIECE_BYTES, is_container, range, rewrite, values},
};
use crate::model::{Category, Failure};

#[derive(Clone, Debug)]
pub enum Rows<'a> {
    Parsed(Vec<&'a Value>),
    Sliced(Arc<Sliced>),
}

/// Values that lie in one text.
pub struct Sliced {
    pub(super) text: Arc<String>,
    slices: Vec<Slice>,
}

/// As many rows as are parsed at once.
#[derive(Default)]
struct Slice {
    /// Each has some neighbours, with the commas between them.
    runs: Vec<Range<usize>>,
    bytes: usize,
    rows: usize,
}

/// Does long work while the runtime's other tasks move to another thread, if it has threads.
pub fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

impl Default for Rows<'_> {
    fn default() -> Self {
        Self::Parsed(Vec::new())
    }
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        (0..self.slices()).map(|slice| self.len_of(slice)).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of the text that they are parsed from. Zero if they are parsed already.
    pub fn text_bytes(&self) -> usize {
        if let Self::Sliced(sliced) = self { sliced.text.len() } else { 0 }
    }

    pub fn slices(&self) -> usize {
        if let Self::Sliced(sliced) = self { sliced.slices.len() } else { 1 }
    }

    fn len_of(&self, slice: usize) -> usize {
        match self {
            Self::Parsed(rows) => rows.len(),
            Self::Sliced(sliced) => sliced.slices[slice].rows,
        }
    }

    /// Lends the rows of one slice.
    pub fn read<T>(
        &self,
        slice: usize,
        read: impl FnOnce(&[&Value]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        match self {
            Self::Parsed(rows) => read(rows),
            Self::Sliced(sliced) => sliced.read(slice, read),
        }
    }

    /// The first thing that `find` gives, which is lent each of `slices` in turn.
    pub fn find_in<T>(
        &self,
        slices: impl IntoIterator<Item = usize>,
        mut find: impl FnMut(&[&Value]) -> Result<Option<T>, Failure>,
    ) -> Result<Option<T>, Failure> {
        let search = || {
            slices.into_iter().find_map(|slice| self.read(slice, &mut find).transpose()).transpose()
        };
        if matches!(self, Self::Sliced(_)) { aside(search) } else { search() }
    }

    /// Lends every slice, in order.
    pub fn each(
        &self,
        mut read: impl FnMut(&[&Value]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.find_in(0..self.slices(), |rows| read(rows).map(|()| None::<()>)).map(drop)
    }

    /// One row as JSON.
    pub fn json(&self, mut index: usize) -> String {
        let sliced = match self {
            Self::Parsed(rows) => return rows.get(index).copied().map(to_json).unwrap_or_default(),
            Self::Sliced(sliced) => sliced,
        };
        for slice in &sliced.slices {
            if let Some(row) =
                (index < slice.rows).then(|| sliced.parts_of(slice).nth(index)).flatten()
            {
                let mut json = String::with_capacity(row.len());
                aside(|| rewrite(&mut json, row, &|_| {}));
                return json;
            }
            index = index.saturating_sub(slice.rows);
        }
        String::new()
    }

    /// Those whose index is not among `dropped`, which is sorted.
    pub fn without(&self, dropped: &[usize]) -> Self {
        let stays = |index: &usize| dropped.binary_search(index).is_err();
        match self {
            _ if dropped.is_empty() => self.clone(),
            Self::Parsed(rows) => {
                Self::Parsed((0..rows.len()).filter(stays).map(|at| rows[at]).collect())
            }
            Self::Sliced(sliced) => {
                let mut kept = Sliced::new(&sliced.text);
                let all = sliced.slices.iter().flat_map(|slice| sliced.parts_of(slice)).enumerate();
                aside(|| all.filter(|(at, _)| stays(at)).for_each(|(_, row)| kept.push(row)));
                Self::Sliced(kept.into())
            }
        }
    }

    /// All of them at once, whatever that costs.
    pub fn to_vec(&self) -> Result<Vec<Value>, Failure> {
        let mut all = Vec::with_capacity(self.len());
        self.each(|rows| {
            all.extend(rows.iter().copied().cloned());
            Ok(())
        })?;
        Ok(all)
    }

    /// A short list that suggests the same SQL type as the whole: one row of each kind.
    pub(crate) fn specimens(&self) -> Result<Vec<Value>, Failure> {
        let kind = |row: &Value| (discriminant(row), row.is_i64(), exact_number(row).is_some());
        // Without parsing it, since it may be large.
        if matches!(self, Self::Sliced(rows) if rows.first().is_some_and(is_container)) {
            return Ok(vec![Value::Array(Vec::new())]);
        }
        let mut scalars = Vec::new();
        let container = self.find_in(0..self.slices(), |rows| {
            for &row in rows {
                if row.is_object() || row.is_array() {
                    return Ok(Some(vec![Value::Array(Vec::new())]));
                } else if scalars.iter().all(|known| kind(known) != kind(row)) {
                    scalars.push(row.clone());
                }
            }
            Ok(None)
        })?;
        Ok(container.unwrap_or(scalars))
    }
}

impl Sliced {
    pub(super) fn new(text: &Arc<String>) -> Self {
        Self { text: text.clone(), slices: Vec::new() }
    }

    pub(super) fn items_of(array: &Unparsed) -> Self {
        let mut items = Self::new(&array.text);
        aside(|| values(&array.as_str()[1..]).for_each(|item| items.push(item)));
        items
    }

    /// Adds a part of its text.
    pub(super) fn push(&mut self, part: &str) {
        if self.slices.last().is_none_or(|slice| slice.bytes >= PIECE_BYTES) {
            self.slices.push(Slice::default());
        }
        let (Some(slice), bytes) = (self.slices.last_mut(), range(&self.text, part)) else {
            return;
        };
        let between = |run: &Range<usize>| self.text.get(run.end..bytes.start).map(str::trim);
        match slice.runs.last_mut() {
            Some(run) if between(run) == Some(",") => run.end = bytes.end,
            _ => slice.runs.push(bytes),
        }
        (slice.bytes, slice.rows) = (slice.bytes + part.len() + 1, slice.rows + 1);
    }

    fn runs<'s>(&'s self, slice: &'s Slice) -> impl Iterator<Item = &'s str> {
        slice.runs.iter().map(|run| &self.text[run.clone()])
    }

    fn parts_of<'s>(&'s self, slice: &'s Slice) -> impl Iterator<Item = &'s str> {
        // A run of one is not scanned, since it may be all of the text.
        let is_one = slice.rows == 1;
        let whole = self.runs(slice).filter(move |_| is_one);
        whole.chain(self.runs(slice).filter(move |_| !is_one).flat_map(values))
    }

    pub(super) fn first(&self) -> Option<&str> {
        self.parts_of(self.slices.first()?).next()
    }

    /// The longest of the rows that end a slice, as any large one does.
    pub(super) fn longest(&self) -> &str {
        let fullest = self.slices.iter().max_by_key(|slice| slice.bytes);
        fullest.and_then(|slice| self.parts_of(slice).last()).unwrap_or_default()
    }

    /// All of them as one array, as [`rewrite`] writes it.
    pub(super) fn rewritten(&self, edit: &impl Fn(&mut Value)) -> String {
        let bytes: usize = self.slices.iter().map(|slice| slice.bytes).sum();
        let mut array = String::with_capacity(bytes + 2);
        array.push('[');
        for part in self.slices.iter().flat_map(|slice| self.parts_of(slice)) {
            array.extend((array.len() > 1).then_some(','));
            rewrite(&mut array, part, edit);
        }
        array + "]"
    }

    fn read<T>(
        &self,
        slice: usize,
        read: impl FnOnce(&[&Value]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let slice = &self.slices[slice];
        let parse = || {
            let rows =
                parse_stored(&format!("[{}]", Vec::from_iter(self.runs(slice)).join(",")))
                    .map_err(|error| Failure::new(Category::InvalidResponse, error.to_string()))?;
            read(&Vec::from_iter(rows.as_array().into_iter().flatten()))
        };
        if slice.bytes > 2 * PIECE_BYTES { aside(parse) } else { parse() }
    }
}

impl fmt::Debug for Sliced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sliced").field("slices", &self.slices.len()).finish_non_exhaustive()
    }
}
