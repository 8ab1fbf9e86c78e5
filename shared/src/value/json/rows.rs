//! A page's rows. Those of a large reply stay text, and are parsed a slice at a time.

use std::{fmt, mem::discriminant, ops::Range, sync::Arc};

use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Path, exact::exact_number, parse::parse_stored};
use crate::model::failure::{Category, Failure};

/// A slice ends with the item that takes it past this many bytes.
pub(super) const SLICE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub enum Rows<'a> {
    Parsed(Vec<&'a Value>),
    Sliced(Arc<Sliced>),
}

pub struct Sliced {
    pub(super) text: Arc<String>,
    pub(super) slices: Vec<Slice>,
    /// Finds the rows in a slice's items. `None` if the items are the rows.
    pub(super) select: Option<Path>,
}

/// Some items of a list, with the commas between them.
#[derive(Clone)]
pub(super) struct Slice {
    pub bytes: Range<usize>,
    pub rows: usize,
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
            Self::Sliced(sliced) => sliced.read(&sliced.slices[slice], read),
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

    /// Lends the rows at `indexes`, which must not fall.
    pub fn pick(
        &self,
        indexes: impl IntoIterator<Item = usize>,
        mut read: impl FnMut(&Value),
    ) -> Result<(), Failure> {
        let (mut indexes, mut start) = (indexes.into_iter().peekable(), 0);
        for slice in 0..self.slices() {
            let end = start + self.len_of(slice);
            if indexes.peek().is_some_and(|&index| index < end) {
                self.read(slice, |rows| {
                    while let Some(index) = indexes.next_if(|&index| index < end) {
                        read(rows[index - start]);
                    }
                    Ok(())
                })?;
            }
            start = end;
        }
        Ok(())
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
    fn read<T>(
        &self,
        slice: &Slice,
        read: impl FnOnce(&[&Value]) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let parse = || {
            let items = parse_stored(&["[", &self.text[slice.bytes.clone()], "]"].concat())
                .map_err(|error| Failure::new(Category::InvalidResponse, error.to_string()))?;
            match &self.select {
                Some(select) => read(&select.all(&items)),
                None => read(&Vec::from_iter(items.as_array().into_iter().flatten())),
            }
        };
        if slice.bytes.len() > 2 * SLICE_BYTES { aside(parse) } else { parse() }
    }

    /// The rows that `select` finds in these items.
    pub(super) fn select(&self, select: &Path) -> Result<Self, Failure> {
        let mut rows =
            Self { text: self.text.clone(), slices: Vec::new(), select: Some(select.clone()) };
        for slice in &self.slices {
            let count = rows.read(slice, |found| Ok(found.len()))?;
            rows.slices.extend((count > 0).then(|| Slice { rows: count, ..slice.clone() }));
        }
        Ok(rows)
    }
}

impl fmt::Debug for Sliced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sliced").field("slices", &self.slices.len()).finish_non_exhaustive()
    }
}
