//! A task's calls, page after page. Each page is committed before the next is asked for.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use syncfleet_shared::{
    config::{Kind, Meaning, RequestSpec, SizeLimits},
    model::{Category, Failure},
    store::postgres::commit::{Event, Progress, Report},
    value::template::Context,
};

use super::{
    calls::Calls,
    inherited,
    input::{Input, raw},
    ledger::Ledger,
    transaction::{Done, Writer, Writes},
};
use crate::{
    http::{Position, Reply, Request, Room},
    write::{
        Upserter,
        watermark::{Marks, Pass},
    },
};

/// The page to fetch next.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Page {
    position: Position,
    #[serde(flatten)]
    marks: Marks,
    /// The attempt that last went back to the first page, which each may do once.
    reset_in: u32,
    /// The tables in which every page so far was noted as seen, if no watermark narrows the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    listed: Option<String>,
}

impl Page {
    fn report(&self, rows: usize) -> Report {
        let progress = Progress { page: to_raw_value(self).ok(), ..Progress::default() };
        Report { rows, progress: Some(progress), ..Report::default() }
    }
}

pub struct Pages<'a> {
    pub calls: Calls<'a>,
    pub writer: Writer<'a>,
    pub limits: &'a SizeLimits,
    pub input: &'a Input,
    pub ledger: &'a Ledger,
}

impl Pages<'_> {
    pub async fn fetch_all(self, spec: &RequestSpec) -> Result<Done, Failure> {
        let (task, detail) = (&*self.input.task, &self.input.start.detail);
        let saved = detail.progress.as_ref().and_then(|progress| progress.page.as_deref());
        // A page that this version cannot read is as good as the first.
        let saved: Option<Page> = saved.and_then(|page| serde_json::from_str(page.get()).ok());
        let (mut resumes, mut page) = (saved.is_some(), saved.unwrap_or_default());
        let stored =
            inherited::watermark(self.writer.stores, self.input, self.writer.guard).await?;
        let mut pass = Pass::new(task, stored, detail.full, self.input.start.started_at, resumes);
        let mut context = self.input.context(self.ledger.idempotency_key())?;
        if let Some(token) = self.ledger.callback_token() {
            context.set("callback_token", token);
        }
        if let Some(pass) = &pass {
            context.set("watermark", pass.lower_bound(&mut page.marks));
        }
        let is_whole = !pass.as_ref().is_some_and(Pass::is_narrowed);
        let tracked = self.writer.upserter.and_then(Upserter::tracked);
        page.listed = tracked
            .filter(|tables| if resumes { page.listed.as_ref() == Some(tables) } else { is_whole });
        if self.ledger.books().uncommitted_calls > 0 {
            page.position.note_lost_reply();
        }
        if page.position.may_have_skipped() {
            self.rewind(&mut page).await?;
        }

        loop {
            page.position.expose(task, &mut context);
            let may_have_expired = std::mem::take(&mut resumes) && page.position.is_lent();
            let (_room, mut reply) = match self.fetch(spec, &context, &page.position).await {
                Ok((room, reply)) if reply.meaning != Meaning::Reset => (room, reply),
                Ok((_room, reply)) => {
                    let why = format!("a rule calls the reply (HTTP {}) `reset`", reply.status);
                    self.reset(&mut page, &why).await?;
                    continue;
                }
                // A refusal is final, so starting over loses nothing.
                Err(Failure { category: Category::Request, status: Some(400..500), .. })
                    if may_have_expired =>
                {
                    self.reset(&mut page, "the saved cursor was refused").await?;
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            if self.ledger.books().uncommitted_calls > 1 {
                page.position.note_lost_reply();
            }
            let result = reply.result.take();
            let rows = reply.rows(task);
            let next = page.position.next(task, &reply, &rows, self.limits)?;
            if next.as_ref().unwrap_or(&page.position).may_have_skipped() {
                self.reset(&mut page, "a reply of the scroll was lost").await?;
                continue;
            }
            if let Some(pass) = &mut pass {
                let (items, is_counted) = (reply.items(task, &rows), page.position.is_counted());
                pass.read(&mut page.marks, &rows, &items, is_counted)?;
            }

            let (status, keeps_result) = (Some(reply.status), task.result.is_some());
            let (context, of) = (Some(&context), Some(&reply));
            let writes =
                Writes { context, rows, status, result, keeps_result, reply: of, replayed: &[] };
            let Some(next) = next else {
                let has_slipped =
                    || page.marks.has_slipped() || page.position.has_shrunk(task, &reply);
                let listed = page.listed.clone().filter(|_| !has_slipped());
                let is_tallied = task.kind == Kind::Sync && writes.rows.is_empty();
                let report = Report {
                    rows: writes.rows.len(),
                    watermark: pass.and_then(|pass| raw(&pass.end(&page.marks)?)),
                    progress: Some(Progress { listed, ..Progress::default() }),
                    tally: self
                        .writer
                        .upserter
                        .filter(|_| is_tallied)
                        .map(|it| it.empty_tally().into()),
                    ..Report::of(Event::Succeeded)
                };
                return self.writer.finish(&writes, report, None).await;
            };
            page.position = next;
            self.writer.save_page(&writes, page.report(writes.rows.len())).await?;
            let mut books = self.ledger.books();
            (books.uncommitted_calls, books.progress.held_ms) =
                (0, books.progress.held_ms.and(Some(0)));
        }
    }

    async fn fetch(
        &self,
        spec: &RequestSpec,
        context: &Context,
        position: &Position,
    ) -> Result<(Room, Reply), Failure> {
        let task = &*self.input.task;
        let request = || {
            if task.kind == Kind::Sync {
                return Request::render(task, spec, context, position);
            }
            let (key, mut context) = (self.ledger.idempotency_key(), Cow::Borrowed(context));
            if context.get("idempotency_key").is_none_or(|known| *known != key) {
                context.to_mut().set("idempotency_key", key.as_str());
            }
            let mut request = Request::render(task, spec, &context, position)?;
            request.idempotency_key = Some(key);
            Ok(request.hiding(self.ledger.callback_token().as_deref()))
        };
        self.calls.call(request).await
    }

    /// Goes back to the first page. The second time, that is left to the next attempt.
    async fn reset(&self, page: &mut Page, why: &str) -> Result<(), Failure> {
        let is_second =
            std::mem::replace(&mut page.reset_in, self.input.attempt()) == self.input.attempt();
        self.rewind(page).await?;
        if is_second {
            let message = format!("paging had to start over twice in one attempt: {why}");
            return Err(Failure::new(Category::Transient, message));
        }
        tracing::info!("paging starts over: {why}");
        Ok(())
    }

    async fn rewind(&self, page: &mut Page) -> Result<(), Failure> {
        page.position = Position::default();
        page.marks.rewind();
        let _saves = self.ledger.saves.lock().await;
        self.ledger.save(page.report(0)).await?;
        self.ledger.books().uncommitted_calls = 0;
        Ok(())
    }
}
