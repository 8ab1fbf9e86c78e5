//! A reply, and what a task takes from it: rows, usage and its result.

use std::{collections::BTreeMap, fmt, sync::Arc};

use reqwest::header::HeaderMap;
use serde_json::Value;
use syncfleet_shared::{
    config::{Meaning, Provider, ResultSpec, Task},
    value::json::{self, List, Rows},
};

use super::{outgoing::Sent, text::number};

/// A reply that the task accepts.
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The reply's headers.
    pub headers: HeaderMap,
    /// JSON; a string if the body is other text; null if it is empty. Of a large one, it has only
    /// what the task reads.
    pub body: Arc<Value>,
    /// The list of rows, if `body` leaves it out.
    pub(super) list: Option<List>,
    /// The task's `result`, checked and redacted.
    pub result: Option<Value>,
    /// Never a failure.
    pub meaning: Meaning,
    pub(super) sent: Sent,
}

impl Reply {
    /// The rows at the task's `rows`.
    pub fn rows(&self, task: &Task) -> Rows<'_> {
        match (task.rows.as_ref().filter(|_| self.meaning == Meaning::Ok), &self.list) {
            (Some(_), Some(list)) => Rows::Sliced(list.rows.clone()),
            (Some(path), None) => Rows::Parsed(path.rows(&self.body).unwrap_or_default()),
            (None, _) => Rows::default(),
        }
    }

    /// What the provider listed on this page, from which `rows` were selected.
    pub fn items<'a>(&'a self, task: &Task, rows: &Rows<'a>) -> Rows<'a> {
        let list = self.list.as_ref().filter(|_| self.meaning == Meaning::Ok);
        match (task.paging.as_ref().map(|paging| &paging.items), list) {
            (Some(_), Some(list)) => Rows::Sliced(list.items.clone()),
            (Some(Some(items)), _) => {
                items.find(&self.body).map_or_else(|| rows.clone(), Rows::Parsed)
            }
            (Some(None), _) => Rows::Parsed(vec![&self.body]),
            (None, _) => Rows::default(),
        }
    }

    /// Takes the call's credentials out of something made from this reply, before it is shown.
    pub fn redact(&self, task: &Task, value: &mut Value) {
        self.sent.redactor(task).value(value);
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}

/// The provider's units in this body. A path that matches several numbers gives their sum.
pub fn usage(provider: &Provider, body: &Value) -> Option<BTreeMap<String, f64>> {
    let metered = provider.usage.iter().filter_map(|(unit, path)| {
        let amounts = path.all(body).into_iter().filter_map(number).filter(|&n| n >= 0.0);
        let sum = amounts.reduce(|sum, amount| sum + amount).filter(|sum| sum.is_finite())?;
        Some((unit.clone(), sum))
    });
    Some(metered.collect::<BTreeMap<_, _>>()).filter(|units| !units.is_empty())
}

/// The result, or what is wrong with it and the text that shows it.
pub fn result(spec: &ResultSpec, body: &Value, max_depth: usize) -> Result<Value, String> {
    if spec.path.is_singular() && spec.path.first(body).is_none() {
        return Err(format!("nothing at `{}`", spec.path.source()));
    }
    let result = match spec.path.value(body) {
        Value::String(text) if spec.parse_json && !text.starts_with('\0') => {
            json::parse_reply(text.as_bytes(), max_depth)
                .map_err(|error| format!("the result is not JSON ({error})"))?
        }
        Value::Null if spec.parse_json => return Err(format!("null at `{}`", spec.path.source())),
        other => other,
    };
    if let Some(schema) = &spec.schema {
        schema.check(&result).map_err(|why| format!("the result fails its schema ({why})"))?;
    }
    Ok(result)
}
