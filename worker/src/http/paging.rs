//! Where a job stands among its pages, and where it goes next.
//!
//! Paging ends only on the provider's word. Where its replies contradict each other the job fails,
//! since ending would pass off a part of the data as all of it.

use reqwest::header::LINK;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncfleet_shared::{
    config::{Meaning, PagingStyle, SizeLimits, Task},
    model::{Category, Failure},
    value::{
        json::{self, Path, Rows},
        template::Context,
    },
};

use super::{
    Reply, link,
    redact::{Masked, Redactor},
    refusal::refusal,
    text::number,
    trail::{Trail, fingerprint, sample},
};

const MAX_CURSOR_BYTES: usize = 64 * 1024;
/// After this many empty pages in a row, a `total` that equals the items so far counts items.
const EMPTY_PAGES_PAST_THE_END: u32 = 5;

/// The page to fetch. It is stored with the job, so it is small and holds no credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The pages and the provider's items that came before.
    pages: u32,
    #[serde(rename = "rows")]
    items: u64,
    /// The latest that a reply stated. Some state it on the first page only.
    total: Option<f64>,
    /// The empty replies in a row that came before.
    empty: u32,
    /// As JSON, since a cursor keeps its type in a body.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Masked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Masked>,
    /// The provider keeps the position itself, so each call moves it on, heard or not.
    scrolls: bool,
    /// A call for some page after the first may have gone out twice.
    repeated: bool,
    /// The total fell on the way, so items have moved up, and one may have crossed into the pages behind us.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shrank: bool,
    offset_counts: Counted,
    seen_pages: Trail,
    #[serde(rename = "seen_places")]
    seen_cursors: Trail,
}

/// What an offset counts when the rows are nested in the items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Counted {
    #[default]
    Items,
    /// The first page was one item, which may only wrap its rows. If so, offset 1 gives these again.
    Unsure {
        rows: usize,
        sample: u64,
    },
    Rows,
}

impl Position {
    /// Sets `page` and `cursor` for a task that pages. In the `offset` style both are the offset.
    pub fn expose(&self, task: &Task, context: &mut Context) {
        let Some(paging) = &task.paging else { return };
        let parameter = self.parameter(task);
        let page = match paging.style {
            PagingStyle::Page { .. } | PagingStyle::Offset { .. } => parameter.clone(),
            _ => (u64::from(self.pages) + 1).into(),
        };
        context.set("page", page);
        context.set("cursor", parameter);
    }

    /// The value of the paging parameter, or null if there is none to send.
    pub(super) fn parameter(&self, task: &Task) -> Value {
        match (task.paging.as_ref().map(|paging| &paging.style), &self.cursor) {
            (Some(PagingStyle::Page { start, .. }), _) => {
                start.saturating_add(self.pages.into()).into()
            }
            (Some(PagingStyle::Offset { .. }), _) => self.items.into(),
            (Some(PagingStyle::Cursor { .. }), Some(cursor)) => {
                json::parse_stored(&cursor.reveal(|| Redactor::for_task(task))).unwrap_or_default()
            }
            _ => Value::Null,
        }
    }

    pub(super) fn cursor_has_credentials(&self) -> bool {
        self.cursor.as_ref().is_some_and(Masked::has_credentials)
    }

    pub(super) fn link(&self) -> Option<&Masked> {
        self.link.as_ref()
    }

    /// Whether the provider gave us this position, which can therefore expire.
    pub fn is_lent(&self) -> bool {
        self.cursor.is_some() || self.link.is_some()
    }

    /// Whether it counts from the start of the list, and so slips when an earlier item moves away.
    pub fn is_counted(&self) -> bool {
        let names = ["page=", "offset=", "skip=", "start="];
        let link =
            self.link.as_ref().map(|link| link.redacted().to_lowercase().replace("per_page", ""));
        self.pages > 0
            && self.cursor.is_none()
            && link.is_none_or(|link| names.iter().any(|name| link.contains(name)))
    }

    /// Notes that a call for this page went out and its reply was not committed.
    pub fn note_lost_reply(&mut self) {
        self.repeated |= self.is_lent();
    }

    /// Whether the provider may have moved past a page that we never saw.
    pub fn may_have_skipped(&self) -> bool {
        self.scrolls && self.repeated
    }

    /// Whether the list has turned out shorter than it said, by `reply` or any before it.
    pub fn has_shrunk(&self, task: &Task, reply: &Reply) -> bool {
        let mut last = self.clone();
        if let Some(PagingStyle::Page { total, .. } | PagingStyle::Offset { total }) =
            task.paging.as_ref().map(|it| &it.style)
        {
            last.note_total(reply, total.as_ref());
        }
        last.shrank || reply.meaning == Meaning::Empty && self.total.is_some()
    }

    /// The position after `reply`, or `None` if that was the last page.
    pub fn next(
        &self,
        task: &Task,
        reply: &Reply,
        rows: &Rows,
        limits: &SizeLimits,
    ) -> Result<Option<Self>, Failure> {
        let Some(paging) = task.paging.as_ref().filter(|_| reply.meaning != Meaning::Empty) else {
            return Ok(None);
        };
        let items = reply.items(task, rows);
        let mut next = self.clone();
        next.pages = self.pages.saturating_add(1);
        next.items += items.len() as u64;
        next.empty = if items.is_empty() { self.empty.saturating_add(1) } else { 0 };
        let page = next.pages;
        let repeats =
            !items.is_empty() && next.seen_pages.revisits(page, sample(&items, 0..items.len()));
        // A list that is a wrapper around the rows is never empty: past the end, the wrapper repeats.
        let is_short = matches!(paging.style, PagingStyle::Offset { .. })
            && self.total > Some(self.items as f64);
        let is_hollow = repeats && items.len() == 1 && rows.is_empty() && !is_short;

        let goes_on = match &paging.style {
            _ if is_hollow && !self.is_lent() => false,
            PagingStyle::Page { start, total } => {
                next.note_total(reply, total.as_ref());
                next.has_page(*start)
            }
            PagingStyle::Offset { total } => {
                next.note_total(reply, total.as_ref());
                next.count_offset(self, items.len(), rows);
                next.has_offset()?
            }
            PagingStyle::Cursor { next: path, more } => {
                let more = more.as_ref().and_then(|path| flag(&*reply.body.glance(path)?));
                next.cursor = next_cursor(task, reply, path, more)?;
                next.leads_on(repeats, more == Some(true))?
            }
            PagingStyle::Link { next: path } => {
                next.link = next_link(task, reply, path.as_ref())?;
                next.leads_on(repeats, false)?
            }
        };
        if repeats && !is_hollow {
            return Err(repetition(page, "page"));
        }
        if goes_on && page >= limits.pages {
            return Err(refusal(format!(
                "there are more than `fleet.limits.pages` ({page}) pages"
            )));
        }
        if goes_on && next.is_newly_empty() && !next.is_lent() {
            // The provider said that there is more, so the page may be empty by a slip of its own.
            next.pages = self.pages;
        }
        Ok(goes_on.then_some(next))
    }

    /// Whether the last page was empty for the first time. Each empty page is asked for twice.
    fn is_newly_empty(&self) -> bool {
        self.empty % 2 == 1
    }

    fn note_total(&mut self, reply: &Reply, path: Option<&Path>) {
        let stated = path.and_then(|path| number(&*reply.body.glance(path)?));
        // A page that is empty by a slip tends to say that there is nothing at all.
        if stated.is_some() && (!self.is_newly_empty() || stated > self.total) {
            self.shrank |= stated < self.total;
            self.total = stated;
        }
    }

    /// A total below what has come, such as -1, is no total.
    fn has_page(&self, start: u64) -> bool {
        let read = f64::from(self.pages) + start.saturating_sub(1) as f64;
        match self.total {
            Some(total)
                if self.empty / 2 > EMPTY_PAGES_PAST_THE_END && total == self.items as f64 =>
            {
                tracing::warn!("`paging.total` is the number of rows: give the number of pages");
                false
            }
            Some(total) if total >= read => total > read || self.is_newly_empty() && self.pages > 1,
            _ => self.empty == 0,
        }
    }

    fn has_offset(&self) -> Result<bool, Failure> {
        let read = self.items as f64;
        match self.total {
            Some(total) if total > read && self.empty > 1 => Err(fault(format!(
                "the page at offset {read} is empty, but `total` says that there are {total} rows; \
                 if it counts rows that are never listed, leave it out of `paging`"
            ))),
            Some(total) if total >= read => Ok(total > read),
            _ => Ok(self.empty == 0),
        }
    }

    fn count_offset(&mut self, before: &Self, items: usize, rows: &Rows) {
        self.offset_counts = match (before.offset_counts, items, rows.len()) {
            (Counted::Items, 1, count @ 2..) if before.items == 0 => {
                Counted::Unsure { rows: count - 1, sample: sample(rows, 1..count) }
            }
            (Counted::Unsure { rows: again, sample: expected }, 1, count)
                if again <= count && sample(rows, 0..again) == expected =>
            {
                Counted::Rows
            }
            (Counted::Unsure { .. }, ..) => Counted::Items,
            (known, ..) => known,
        };
        if self.offset_counts == Counted::Rows {
            self.items = before.items + rows.len() as u64;
            self.empty = if rows.is_empty() { before.empty + 1 } else { 0 };
        }
    }

    /// Whether the new cursor or link leads to another page.
    fn leads_on(&mut self, page_repeats: bool, more: bool) -> Result<bool, Failure> {
        let (what, target) = match (&self.cursor, &self.link) {
            (Some(cursor), _) => ("cursor", cursor.redacted()),
            (_, Some(link)) => ("next link", link.redacted()),
            _ => return Ok(false),
        };
        if target.len() > MAX_CURSOR_BYTES {
            return Err(fault(format!("the {what} is longer than {MAX_CURSOR_BYTES} bytes")));
        }
        if !self.seen_cursors.revisits(self.pages, fingerprint(&target)) {
            return Ok(true);
        }
        if page_repeats || more && self.empty > 2 {
            return Err(repetition(self.pages, what));
        }
        // Plain cursors may also come back with an empty last page, but not as early as this.
        self.scrolls |= self.empty == 0 || self.pages == 2;
        // Ending is for the job to decide while a page may have been skipped.
        Ok(self.empty == 0 || more || self.may_have_skipped())
    }
}

fn next_cursor(
    task: &Task,
    reply: &Reply,
    path: &Path,
    more: Option<bool>,
) -> Result<Option<Masked>, Failure> {
    match (reply.body.first(path).filter(|cursor| !is_blank(cursor)), more) {
        (_, Some(false)) | (None, None) => Ok(None),
        (Some(cursor), _) => Ok(Some(reply.sent.redactor(task).mask(&json::to_json(&cursor)))),
        (None, Some(true)) => Err(fault(format!(
            "the reply says that there is more, but has no cursor at `{}`",
            path.source()
        ))),
    }
}

fn next_link(task: &Task, reply: &Reply, path: Option<&Path>) -> Result<Option<Masked>, Failure> {
    let target = match path {
        Some(path) => {
            reply.body.first(path).filter(|link| !is_blank(link)).map(|link| json::to_text(&link))
        }
        None => reply.headers.get_all(LINK).iter().find_map(|line| {
            link::next(&String::from_utf8_lossy(line.as_bytes())).map(str::to_owned)
        }),
    };
    target.map(|target| reply.sent.follow(task, "next link", &target)).transpose()
}

fn flag(value: &Value) -> Option<bool> {
    let is_no = |text: &str| ["false", "no"].iter().any(|no| no.eq_ignore_ascii_case(text));
    let is_off = is_blank(value) || number(value) == Some(0.0) || value.as_str().is_some_and(is_no);
    (!value.is_null()).then_some(!is_off)
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null() || *value == false || *value == "",
    }
}

fn repetition(page: u32, what: &str) -> Failure {
    fault(format!("page {page} repeats an earlier {what}: check the task's `paging`"))
}

fn fault(message: String) -> Failure {
    Failure::new(Category::InvalidResponse, message)
}
