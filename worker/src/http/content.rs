//! From a reply's text to what the task reads of it. A large one is parsed only as far as needed.

use serde_json::Value;
use syncfleet_shared::{
    config::{PagingStyle, Task, Work},
    model::failure::{Category, Failure},
    value::json::{self, JsonError, List, Needs, Outline, aside},
};

use super::{
    intake::{Intake, SMALL_BYTES, cost},
    judge::{Flaw, uses_result},
    transport::Body,
};

#[derive(Default)]
pub struct Content {
    pub body: Value,
    pub list: Option<List>,
    pub flaw: Option<Flaw>,
}

impl Content {
    /// Without an `intake`, any body is parsed whole.
    pub async fn of(
        body: Result<Body, Failure>,
        task: &Task,
        max_depth: usize,
        intake: Option<&mut Intake<'_>>,
    ) -> Self {
        let Body { text, is_garbled } = match body {
            Ok(body) => body,
            Err(failure) => return Self::incomplete(failure),
        };
        let mut content = match intake {
            // Boxed, or every call's future would have room for it.
            Some(intake) if text.len() > SMALL_BYTES && !text.trim_ascii().is_empty() => {
                Box::pin(Self::outlined(text, task, max_depth, intake)).await
            }
            Some(intake) => {
                intake.room.settle(cost(text.len()), cost(text.len()));
                Self::whole(&text, max_depth)
            }
            None => Self::whole(&text, max_depth),
        };
        if is_garbled {
            content.flaw = Some(Flaw::Garbled);
        }
        content
    }

    fn whole(text: &str, max_depth: usize) -> Self {
        if text.trim_ascii().is_empty() {
            return Self::default();
        }
        match json::parse_reply(text.as_bytes(), max_depth) {
            Ok(body) => Self { body, ..Self::default() },
            Err(error) => Self::text(text, error),
        }
    }

    async fn outlined(
        text: String,
        task: &Task,
        max_depth: usize,
        intake: &mut Intake<'_>,
    ) -> Self {
        let (needs, bytes) = (needs(task), text.len());
        let outline = match aside(|| Outline::of(&text, &needs, max_depth)) {
            Ok(outline) => outline,
            Err(error) => {
                intake.room.settle(cost(bytes), cost(bytes));
                return Self::text(&text, error);
            }
        };
        // A result is a copy of its part of the tree.
        let trees = 1 + usize::from(task.result.is_some() || uses_result(task));
        let parsed = outline.tree_bytes * trees + outline.passing_bytes;
        let most = cost(bytes).max(3 * bytes + parsed);
        intake.hold(most).await;
        match aside(|| outline.parse(text)) {
            Ok((body, list)) => {
                intake.room.settle(most, if list.is_some() { most } else { 4 * parsed });
                Self { body, list, flaw: None }
            }
            Err(failure) => Self::incomplete(failure),
        }
    }

    fn text(text: &str, error: JsonError) -> Self {
        let flaw = match error {
            JsonError::TooDeep(limit) => {
                let why = format!("the reply is nested deeper than `fleet.limits.depth` ({limit})");
                Flaw::TooDeep(Failure::new(Category::InvalidResponse, why).for_good())
            }
            error => Flaw::NotJson(error.to_string()),
        };
        Self { body: text.replace('\0', "\u{fffd}").into(), list: None, flaw: Some(flaw) }
    }

    fn incomplete(failure: Failure) -> Self {
        Self { flaw: Some(Flaw::Incomplete(failure)), ..Self::default() }
    }
}

/// Whatever reads a reply's body must be listed here, or it will find nothing in a large one.
fn needs(task: &Task) -> Needs {
    let mut needs = Needs::default();
    let compares_bodies = task.paging.is_some() && task.rows.is_none();
    let keeps_body = task.result.is_none() && uses_result(task);
    if compares_bodies || keeps_body || matches!(task.work, Work::Handler) {
        needs.names([]);
    }
    task.rows.iter().for_each(|rows| needs.rows(rows));

    let paging = match task.paging.as_ref().map(|paging| &paging.style) {
        Some(PagingStyle::Page { total, .. } | PagingStyle::Offset { total }) => {
            [total.as_ref(), None]
        }
        Some(PagingStyle::Cursor { next, more }) => [Some(next), more.as_ref()],
        Some(PagingStyle::Link { next }) => [next.as_ref(), None],
        None => [None, None],
    };
    let usage = task.provider.iter().flat_map(|provider| &provider.usage).map(|(_, path)| path);
    let result = task.result.iter().map(|result| &result.path);
    paging.into_iter().flatten().chain(usage).chain(result).for_each(|path| needs.path(path));

    for rule in &task.rules {
        for lookup in rule.when.lookups().chain(rule.wait.iter().flat_map(|wait| wait.lookups())) {
            let mut names = lookup.split('.');
            if names.next() == Some("body") {
                needs.names(names);
            }
        }
    }
    needs
}
