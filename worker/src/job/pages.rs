//! A task's calls, page after page. Each page is committed before the next is asked for.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use syncfleet_shared::{
    config::{Kind, Meaning, RequestSpec},
    model::failure::{Category, Failure},
    value::template::Context,
};

use super::{
    Done, Job, Progress, Writes,
    input::{parse_raw, raw},
};
use crate::{
    cycle::commit::{Event, Report},
    http::{Position, Reply, Request},
    write::watermark::{Marks, Pass},
};

/// The page to fetch next.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    position: Position,
    #[serde(flatten)]
    marks: Marks,
    /// The attempt that last went back to the first page, which each may do once.
    reset_in: u32,
}

impl Page {
    fn report(&self, rows: usize) -> Report {
        let progress = Progress { page: Some(Box::new(self.clone())), ..Progress::default() };
        Report { rows, progress: Some(progress), ..Report::default() }
    }
}

impl Job {
    pub(super) async fn fetch_pages(&self, spec: &RequestSpec) -> Result<Done, Failure> {
        let (task, detail) = (self.task(), &self.start.detail);
        let saved = detail.progress.as_ref().and_then(|progress| progress.page.as_deref());
        let (mut page, mut resumes) = (saved.cloned().unwrap_or_default(), saved.is_some());
        let stored = parse_raw(detail.watermark.as_deref())?;
        let mut pass = Pass::new(task, stored, detail.full, self.start.started_at, resumes);
        let mut context = self.context()?;
        if let Some(pass) = &pass {
            context.set("watermark", pass.lower_bound(&mut page.marks));
        }
        if self.ledger().uncommitted_calls > 0 {
            page.position.note_lost_reply();
        }
        if page.position.may_have_skipped() {
            self.rewind(&mut page).await?;
        }

        loop {
            page.position.expose(task, &mut context);
            let may_have_expired = std::mem::take(&mut resumes) && page.position.is_lent();
            let reply = match self.fetch(spec, &context, &page.position).await {
                Ok(reply) if reply.meaning != Meaning::Reset => reply,
                Ok(reply) => {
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
            if self.ledger().uncommitted_calls > 1 {
                page.position.note_lost_reply();
            }
            let rows = reply.rows(task);
            let limits = &self.engine.stores.config.fleet.limits;
            let next = page.position.next(task, &reply, &rows, limits)?;
            if next.as_ref().unwrap_or(&page.position).may_have_skipped() {
                self.reset(&mut page, "a reply of the scroll was lost").await?;
                continue;
            }
            if let Some(pass) = &mut pass {
                let (items, is_counted) = (reply.items(task, &rows), page.position.is_counted());
                pass.read(&mut page.marks, &rows, &items, is_counted)?;
            }

            let result = reply.result.as_ref();
            let writes =
                Writes { context: Some(&context), rows: &rows, status: Some(reply.status), result };
            let Some(next) = next else {
                let report = Report {
                    rows: rows.len(),
                    result: result.filter(|_| task.result.is_some()).and_then(raw),
                    watermark: pass.and_then(|pass| raw(&pass.end(&page.marks)?)),
                    ..Report::of(Event::Succeeded)
                };
                return self.finish(&writes, report).await;
            };
            page.position = next;
            self.save_page(&writes, page.report(rows.len())).await?;
            self.ledger().page_committed();
        }
    }

    async fn fetch(
        &self,
        spec: &RequestSpec,
        context: &Context,
        position: &Position,
    ) -> Result<Reply, Failure> {
        let task = self.task();
        let request = || {
            if task.kind == Kind::Sync {
                return Request::render(task, spec, context, position);
            }
            let (key, mut context) = (self.idempotency_key(), Cow::Borrowed(context));
            if context.get("idempotency_key").is_none_or(|known| *known != key) {
                context.to_mut().set("idempotency_key", key.as_str());
            }
            let mut request = Request::render(task, spec, &context, position)?;
            request.set_idempotency_key(&key);
            Ok(request)
        };
        self.call(request).await
    }

    /// Goes back to the first page. The second time, that is left to the next attempt.
    async fn reset(&self, page: &mut Page, why: &str) -> Result<(), Failure> {
        let is_second = std::mem::replace(&mut page.reset_in, self.attempt()) == self.attempt();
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
        let _saves = self.saves.lock().await;
        self.save(page.report(0)).await?;
        self.ledger().uncommitted_calls = 0;
        Ok(())
    }
}
