//! A task's calls, page after page. Each page is committed before the next is asked for.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use syncfleet_shared::{
    config::{Kind, RequestSpec},
    failure::Failure,
    json,
};

use super::{
    Done, Job, Progress, Writes,
    context::{parse, parse_raw, raw},
};
use crate::{
    call::{Position, Request},
    commit::{Event, Report},
    write::watermark,
};

/// The page to fetch next. Watermarks are JSON text, which keeps their numbers exact.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Page {
    position: Position,
    /// What the first page asked from. Later ones must ask the same.
    from: Option<String>,
    highest: Option<String>,
}

impl Job {
    pub(super) async fn fetch_pages(&self, spec: &RequestSpec) -> Result<Done, Failure> {
        let (task, detail) = (self.task(), &self.start.detail);
        let resumed = detail.progress.as_ref().and_then(|progress| progress.page.as_deref());
        let Page { mut position, mut from, highest } = resumed.cloned().unwrap_or_default();
        let mut highest = highest.as_deref().map(parse).transpose()?;
        let mut context = self.context()?;
        if let Some(spec) = &task.watermark {
            let stored = parse_raw(detail.watermark.as_deref())?;
            let bound = || {
                json::to_json(&watermark::lower_bound(
                    spec,
                    stored.as_ref().filter(|_| !detail.full),
                ))
            };
            context.set("watermark", parse(from.get_or_insert_with(bound))?);
            highest = highest.or(stored);
        }

        loop {
            position.expose(task, &mut context);
            let request = || {
                if task.kind == Kind::Sync {
                    return Request::render(task, spec, &context, &position);
                }
                let (key, mut context) = (self.idempotency_key(), Cow::Borrowed(&context));
                if context.get("idempotency_key").is_none_or(|known| *known != key) {
                    context.to_mut().set("idempotency_key", key.as_str());
                }
                let mut request = Request::render(task, spec, &context, &position)?;
                request.set_idempotency_key(&key);
                Ok(request)
            };
            let reply = self.call(request).await?;
            let rows = reply.rows(task);
            let next =
                position.next(task, &reply, &rows, &self.engine.stores.config.fleet.limits)?;
            if let Some(spec) = &task.watermark {
                highest = watermark::highest(spec, highest, &rows)?;
            }

            let result = reply.result.as_ref();
            let writes =
                Writes { context: Some(&context), rows: &rows, status: Some(reply.status), result };
            let Some(next) = next else {
                let report = Report {
                    rows: rows.len(),
                    result: result.filter(|_| task.result.is_some()).and_then(raw),
                    watermark: highest.as_ref().and_then(raw),
                    ..Report::of(Event::Succeeded)
                };
                return self.finish(&writes, report).await;
            };
            let highest = highest.as_ref().map(|highest: &Value| json::to_json(highest));
            let page = Page { position: next.clone(), from: from.clone(), highest };
            let progress = Progress { page: Some(Box::new(page)), ..Progress::default() };
            self.save_page(
                &writes,
                Report { rows: rows.len(), progress: Some(progress), ..Report::default() },
            )
            .await?;
            position = next;
        }
    }
}
