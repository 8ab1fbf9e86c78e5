//! From a reply to its outcome. No I/O happens here.

use std::time::{Duration, SystemTime};

use reqwest::header::{CONTENT_TYPE, LOCATION};
use syncfleet_shared::{
    config::{Kind, Task, Work},
    failure::{Category, Failure},
    json,
};

use super::{
    Outcome, Reply, Request,
    classify::{Ruling, apply_rules, default_category, is_uncertain},
    refusal,
    reply::{self, excerpt},
    retry_after,
};

const MAX_REDIRECTS: u8 = 10;

/// What is wrong with a body, whatever its status says.
pub enum Flaw {
    Incomplete(Failure),
    NotJson(String),
}

pub struct Judge<'a> {
    pub task: &'a Task,
    pub request: &'a Request,
    pub reply: Reply,
    pub flaw: Option<Flaw>,
    pub max_depth: usize,
}

impl Judge<'_> {
    pub fn outcome(mut self) -> Outcome {
        let status = self.reply.status;
        let is_success = default_category(status).is_none();
        if let (true, Some(Flaw::Incomplete(failure))) = (is_success, &self.flaw) {
            return Outcome::Failed(self.stamp(failure.clone(), None));
        }
        let (category, wait) = match (self.ruling(), self.location()) {
            (Some(ruling), _) => (ruling.category, ruling.wait),
            (None, Some(location)) => return self.redirect(&location),
            (None, None) => (default_category(status), None),
        };
        if let Some(category) = category {
            let failure = self.explain(category, &format!("HTTP {status}"));
            return Outcome::Failed(self.stamp(failure, wait));
        }
        match self.check() {
            Ok(result) => self.reply.result = result,
            // An error that a rule calls "ok" cannot be expected to have a success's shape.
            Err(_) if !is_success => {}
            Err((category, why)) => {
                return Outcome::Failed(self.stamp(self.explain(category, &why), None));
            }
        }
        Outcome::Reply(self.reply)
    }

    fn ruling(&self) -> Option<Ruling> {
        let Self { task, reply, .. } = self;
        if task.rules.is_empty() {
            return None;
        }
        let broken = |failure: Failure| {
            let error = reply.sent.redactor(task).text(&failure.message);
            tracing::warn!(task = task.name, error, "skipped a rule that cannot be evaluated");
        };
        let now = SystemTime::now();
        apply_rules(&task.rules, reply.status, &reply.headers, &reply.body, now, broken)
    }

    fn location(&self) -> Option<String> {
        let redirects = matches!(self.reply.status, 301 | 302 | 303 | 307 | 308);
        let location = redirects.then(|| self.reply.headers.get(LOCATION))??;
        Some(String::from_utf8_lossy(location.as_bytes()).into_owned())
    }

    /// Only a 303 changes the method: turning a moved POST into a GET would drop an action.
    fn redirect(&self, location: &str) -> Outcome {
        let mut next = self.request.clone();
        next.redirects += 1;
        if self.reply.status == 303 {
            (next.method, next.body, next.acknowledged) = ("GET".into(), None, true);
        }
        let target = if next.redirects > MAX_REDIRECTS {
            Err(refusal(format!("more than {MAX_REDIRECTS} redirects in a row")))
        } else {
            self.reply.sent.follow(self.task, "redirect", location)
        };
        match target {
            Ok(target) => {
                next.link = Some(target);
                Outcome::Again(next)
            }
            Err(failure) => {
                let mut failure = self.stamp(failure, None);
                failure.uncertain |= next.acknowledged;
                Outcome::Failed(failure)
            }
        }
    }

    /// Checks only what the task needs of the body, and gives its result.
    fn check(&self) -> Result<Option<serde_json::Value>, (Category, String)> {
        let Self { task, reply, .. } = self;
        if let Some(Flaw::NotJson(why)) = &self.flaw
            && self.needs_json()
        {
            return Err((Category::InvalidResponse, format!("the reply is not JSON ({why})")));
        }
        if let Some(path) = task.rows.as_ref().filter(|_| reply.status != 204) {
            path.rows(&reply.body).map_err(|why| (Category::InvalidResponse, why))?;
        }
        let mut result = match &task.result {
            Some(spec) => reply::result(spec, &reply.body, self.max_depth)
                .map_err(|why| (Category::InvalidResult, why))?,
            None if uses_result(task) => (*reply.body).clone(),
            None => return Ok(None),
        };
        reply.redact(task, &mut result);
        Ok(Some(result))
    }

    fn needs_json(&self) -> bool {
        let task = self.task;
        let content_type = self.reply.headers.get(CONTENT_TYPE).and_then(|v| v.to_str().ok());
        let claims_json = content_type.is_some_and(|text| text.contains("json"));
        let is_read = task.result.is_some() || matches!(task.work, Work::Handler);
        task.rows.is_some()
            || task.result.as_ref().is_some_and(|result| result.path.source() != "$")
            || claims_json && (is_read || uses_result(task))
    }

    /// A failure that quotes the start of the body.
    fn explain(&self, category: Category, why: &str) -> Failure {
        let redactor = self.reply.sent.redactor(self.task);
        let why = excerpt(&redactor.text(why));
        let said = match &self.flaw {
            Some(Flaw::Incomplete(failure)) => failure.message.clone(),
            _ if self.reply.body.is_null() => return Failure::new(category, why),
            _ => excerpt(&redactor.text(&json::to_text(&self.reply.body))),
        };
        Failure::new(category, format!("{why}: {said}"))
    }

    /// Adds what the reply tells of any failure. Of two waits, the longer honours both.
    fn stamp(&self, mut failure: Failure, ruled_wait: Option<Duration>) -> Failure {
        failure.status = Some(self.reply.status);
        failure.uncertain = is_uncertain(self.reply.status, failure.category);
        match retry_after::from_headers(&self.reply.headers, SystemTime::now()).max(ruled_wait) {
            Some(wait) => failure.with_retry_after(wait),
            None => failure,
        }
    }
}

/// An action without `result` keeps its whole reply only if something will read it.
fn uses_result(task: &Task) -> bool {
    let binds = task
        .sql
        .iter()
        .chain(&task.on_success)
        .chain(task.then.iter().flat_map(|then| &then.when))
        .any(|sql| sql.uses("result"));
    matches!(task.work, Work::Call(_))
        && (binds || task.kind == Kind::Action && !task.then.is_empty())
}
