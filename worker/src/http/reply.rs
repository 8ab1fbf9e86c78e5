//! A reply, and what a task takes from it: rows, usage and its result.

use std::{collections::BTreeMap, fmt, sync::Arc};

use reqwest::header::HeaderMap;
use serde_json::Value;
use syncfleet_shared::{
    config::{Meaning, Provider, ResultSpec, Task},
    value::json,
};

use super::{outgoing::Sent, text::number};

/// A reply that the task accepts.
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The reply's headers.
    pub headers: HeaderMap,
    /// JSON; a string if the body is other text; null if it is empty.
    pub body: Arc<Value>,
    /// The task's `result`, checked and redacted.
    pub result: Option<Value>,
    /// Never a failure.
    pub meaning: Meaning,
    pub(super) sent: Sent,
}

impl Reply {
    /// The rows at the task's `rows`.
    pub fn rows(&self, task: &Task) -> Vec<&Value> {
        let path = task.rows.as_ref().filter(|_| self.meaning == Meaning::Ok);
        path.and_then(|path| path.rows(&self.body).ok()).unwrap_or_default()
    }

    /// What the provider listed on this page, from which `rows` were selected.
    pub fn items<'a>(&'a self, task: &Task, rows: &[&'a Value]) -> Vec<&'a Value> {
        match task.paging.as_ref().map(|paging| &paging.items) {
            Some(Some(items)) => items.find(&self.body).unwrap_or_else(|| rows.to_vec()),
            Some(None) => vec![&self.body],
            None => Vec::new(),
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

/// The body as a value, and why it is only text if it is not JSON.
pub fn parse_body(text: &str, max_depth: usize) -> (Value, Option<String>) {
    if text.trim_ascii().is_empty() {
        return (Value::Null, None);
    }
    match json::parse_reply(text.as_bytes(), max_depth) {
        Ok(value) => (value, None),
        Err(error) => (text.replace('\0', "\u{fffd}").into(), Some(error.to_string())),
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
