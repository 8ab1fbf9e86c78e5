//! From a reply's text to its body, and the memory that reading it will take.

use serde_json::Value;
use syncfleet_shared::{
    config::Task,
    model::failure::{Category, Failure},
    value::json::{Document, JsonError},
};

use super::{
    intake::{Intake, cost},
    judge::Flaw,
    transport::Body,
};

pub async fn read(
    body: Result<Body, Failure>,
    task: &Task,
    max_depth: usize,
    intake: Option<&mut Intake<'_>>,
) -> (Document, Option<Flaw>) {
    let Body { text, is_garbled } = match body {
        Ok(body) => body,
        Err(failure) => return (Document::default(), Some(Flaw::Incomplete(failure))),
    };
    let bytes = text.len();
    let (body, flaw) = parse(text, max_depth);
    if let Some(intake) = intake {
        let most = cost(bytes) + weight(task, &body);
        intake.hold(most).await;
        intake.room.settle(most);
    }
    (body, if is_garbled { Some(Flaw::Garbled) } else { flaw })
}

fn parse(mut text: String, max_depth: usize) -> (Document, Option<Flaw>) {
    if text.trim_ascii().is_empty() {
        return (Document::default(), None);
    }
    let flaw = match Document::parse(&mut text, max_depth) {
        Ok(body) => return (body, None),
        Err(JsonError::TooDeep(limit)) => {
            let why = format!("the reply is nested deeper than `fleet.limits.depth` ({limit})");
            Flaw::TooDeep(Failure::new(Category::InvalidResponse, why).for_good())
        }
        Err(error) => Flaw::NotJson(error.to_string()),
    };
    let text = if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text };
    (Value::String(text).into(), Some(flaw))
}

/// The largest tree that the task needs of a large body. Twice, as comparing numbers copies it.
fn weight(task: &Task, body: &Document) -> usize {
    let rows = task.rows.iter().map(|rows| body.weight(rows, true));
    let result = task.result.iter().map(|result| match result.schema {
        Some(_) => body.tree_bytes(),
        None => body.weight(&result.path, false),
    });
    2 * rows.chain(result).max().unwrap_or(0)
}
