//! What a job's templates and SQL can see.

use jiff::Timestamp;
use serde_json::{Value, value::RawValue};
use syncfleet_shared::{
    config::Kind,
    model::failure::{Category, Failure},
    value::{
        json::{self, Map},
        template::Context,
    },
};

use super::Job;

pub fn parse(stored: &str) -> Result<Value, Failure> {
    json::parse_stored(stored)
        .map_err(|error| Failure::new(Category::Request, format!("params: {error}")))
}

pub fn parse_raw(stored: Option<&RawValue>) -> Result<Option<Value>, Failure> {
    stored.map(|stored| parse(stored.get())).transpose()
}

/// A value as it goes into a report, with its numbers exact.
pub fn raw(value: &Value) -> Option<Box<RawValue>> {
    RawValue::from_string(json::to_json(value)).ok()
}

fn object(stored: &str) -> Result<Map, Failure> {
    Ok(if let Value::Object(fields) = parse(stored)? { fields } else { Map::new() })
}

impl Job {
    pub(super) fn params(&self) -> Result<Map, Failure> {
        object(&self.start.params)
    }

    /// The columns that `each` gave this part.
    pub(super) fn columns(&self) -> Result<Map, Failure> {
        self.start.detail.part.as_ref().map_or_else(|| Ok(Map::new()), |part| object(part.get()))
    }

    pub(super) fn context(&self) -> Result<Context, Failure> {
        let mut context = Context::new(&self.params()?);
        for (name, value) in self.columns()? {
            context.set(&name, value);
        }
        context.set("run_id", self.run_id());
        let started_at = Timestamp::from_millisecond(self.start.started_at).unwrap_or_default();
        context.set("started_at", started_at.to_string());
        context.set("idempotency_key", self.idempotency_key());
        if self.task().kind == Kind::Action {
            context.set("previous", parse_raw(self.start.detail.previous.as_deref())?);
        }
        Ok(context)
    }
}
