//! Where a job stands among its pages, and where it goes next.

use reqwest::header::LINK;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use syncfleet_shared::{
    config::{PagingStyle, SizeLimits, Task},
    failure::{Category, Failure},
    json::{self, Path},
    template::Context,
};

use super::{
    Reply, link,
    redact::{Masked, Redactor},
    refusal,
    reply::number,
};

const MAX_CURSOR_BYTES: usize = 64 * 1024;
/// Pages are compared by this many rows, evenly spread, and their last.
const SAMPLED_ROWS: usize = 16;
const RECENT_PAGES: usize = 8;

/// The page to fetch. It is stored with the job, so it is small and holds no credentials.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    /// The pages and rows that came before.
    pages: u32,
    rows: u64,
    /// As JSON, since a cursor keeps its type in a body.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Masked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Masked>,
    seen_pages: Trail,
    seen_places: Trail,
}

impl Position {
    /// Sets `page` and `cursor` for a task that pages. In the `offset` style both are the offset.
    pub fn expose(&self, task: &Task, context: &mut Context) {
        let Some(paging) = &task.paging else { return };
        let place = self.place(task);
        let page = match paging.style {
            PagingStyle::Page { .. } | PagingStyle::Offset { .. } => place.clone(),
            _ => (u64::from(self.pages) + 1).into(),
        };
        context.set("page", page);
        context.set("cursor", place);
    }

    /// The value of the paging parameter, or null if there is none to send.
    pub(super) fn place(&self, task: &Task) -> Value {
        match (task.paging.as_ref().map(|paging| &paging.style), &self.cursor) {
            (Some(PagingStyle::Page { start, .. }), _) => {
                start.saturating_add(self.pages.into()).into()
            }
            (Some(PagingStyle::Offset { .. }), _) => self.rows.into(),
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

    /// The position after `reply`, or `None` if that was the last page.
    pub fn next(
        &self,
        task: &Task,
        reply: &Reply,
        rows: &[&Value],
        limits: &SizeLimits,
    ) -> Result<Option<Self>, Failure> {
        let Some(paging) = &task.paging else { return Ok(None) };
        let mut next = self.clone();
        next.pages = self.pages.saturating_add(1);
        next.rows += rows.len() as u64;
        let page = next.pages;
        let repeated = |what| {
            fault(format!("page {page} repeats an earlier {what}: check the task's `paging`"))
        };

        let reached = |total: &Option<Path>, count: f64| {
            let total = total.as_ref().and_then(|path| number(path.first(&reply.body)?));
            rows.is_empty() || total.is_some_and(|total| count >= total)
        };
        let is_last = match &paging.style {
            PagingStyle::Page { total, .. } => reached(total, next.pages.into()),
            PagingStyle::Offset { total } => reached(total, next.rows as f64),
            PagingStyle::Cursor { next: path, more } => {
                next.cursor = next_cursor(task, reply, path, more.as_ref())?;
                next.cursor.is_none()
            }
            PagingStyle::Link { next: path } => {
                next.link = next_link(task, reply, path.as_ref())?;
                next.link.is_none()
            }
        };
        for (what, place) in [("cursor", &next.cursor), ("next link", &next.link)] {
            let Some(place) = place.as_ref().map(Masked::redacted) else { continue };
            if place.len() > MAX_CURSOR_BYTES {
                return Err(fault(format!("the {what} is longer than {MAX_CURSOR_BYTES} bytes")));
            }
            if next.seen_places.revisits(page, &place) {
                return Err(repeated(what));
            }
        }
        if !rows.is_empty() && next.seen_pages.revisits(page, &sample(rows)) {
            return Err(repeated("page"));
        }
        if !is_last && page >= limits.pages {
            return Err(refusal(format!(
                "there are more than `fleet.limits.pages` ({page}) pages"
            )));
        }
        Ok((!is_last).then_some(next))
    }
}

fn next_cursor(
    task: &Task,
    reply: &Reply,
    path: &Path,
    more: Option<&Path>,
) -> Result<Option<Masked>, Failure> {
    let more = more.and_then(|path| path.first(&reply.body)).filter(|flag| !flag.is_null());
    let more = more.map(|flag| !is_blank(flag) && *flag != 0 && *flag != "false");
    match (path.first(&reply.body).filter(|cursor| !is_blank(cursor)), more) {
        (_, Some(false)) | (None, None) => Ok(None),
        (Some(cursor), _) => Ok(Some(reply.sent.redactor(task).mask(&json::to_json(cursor)))),
        // Ending here would pass off a part of the data as all of it.
        (None, Some(true)) => Err(fault(format!(
            "the reply says that there is more, but has no cursor at `{}`",
            path.source()
        ))),
    }
}

fn next_link(task: &Task, reply: &Reply, path: Option<&Path>) -> Result<Option<Masked>, Failure> {
    let target = match path {
        Some(path) => path.first(&reply.body).filter(|link| !is_blank(link)).map(json::to_text),
        None => reply.headers.get_all(LINK).iter().find_map(|line| {
            link::next(&String::from_utf8_lossy(line.as_bytes())).map(str::to_owned)
        }),
    };
    target.map(|target| reply.sent.follow(task, "next link", &target)).transpose()
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || *value == false || *value == ""
}

fn sample(rows: &[&Value]) -> String {
    let mut text = rows.len().to_string();
    for row in rows.iter().step_by(rows.len().div_ceil(SAMPLED_ROWS)).chain(rows.last()) {
        json::write_json(&mut text, row);
    }
    text
}

fn fault(message: String) -> Failure {
    Failure::new(Category::InvalidResponse, message)
}

/// Notices a cycle in bounded space: a short one at once, a long one when it next passes a
/// landmark, which is set at each power of two (Brent's method).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Trail {
    recent: Vec<u64>,
    landmarks: Vec<u64>,
}

impl Trail {
    fn revisits(&mut self, page: u32, text: &str) -> bool {
        // 48 bits survive any JSON reader.
        let digest = Sha256::digest(text);
        let mark = digest.iter().take(6).fold(0, |mark, &byte| mark << 8 | u64::from(byte));
        if self.recent.contains(&mark) || self.landmarks.contains(&mark) {
            return true;
        }
        if page.is_power_of_two() {
            self.landmarks.push(mark);
        }
        self.recent.insert(0, mark);
        self.recent.truncate(RECENT_PAGES);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_of_any_length_is_noticed_in_bounded_space() {
        for (lead_in, cycle) in [(0, 1), (0, 3), (5, 8), (3, 9), (70, 500)] {
            let mut trail = Trail::default();
            let place = |page: u32| page.checked_sub(lead_in).map_or(page, |n| lead_in + n % cycle);
            let noticed = (1..10_000).find(|&page| trail.revisits(page, &place(page).to_string()));
            let first_repeat = lead_in.max(1) + cycle;
            let latest = if cycle <= 8 { first_repeat } else { 2 * lead_in + cycle };
            assert!((first_repeat..=latest).contains(&noticed.unwrap()), "{cycle}: {noticed:?}");
            assert!(serde_json::to_string(&trail).unwrap().len() < 400);
        }
    }
}
