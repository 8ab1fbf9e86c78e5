//! The names that templates and SQL binds can see.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::bridge;
use crate::{
    model::failure::Failure,
    value::json::{Map, Rows, Sliced},
};

/// A run's params, each by name and together as `params`, under whatever is set on top of them.
/// Cloning copies no value.
#[derive(Clone, Debug)]
pub struct Context {
    params: Arc<Value>,
    values: BTreeMap<String, Arc<Value>>,
    /// What `rows` stands for, if they are too many to be one value.
    sliced: Option<Arc<Sliced>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new(&Map::new())
    }
}

impl Context {
    pub fn new(params: &Map) -> Self {
        Self {
            params: Arc::new(Value::Object(params.clone())),
            values: BTreeMap::new(),
            sliced: None,
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.set_shared(name, Arc::new(value.into()));
    }

    pub fn set_shared(&mut self, name: &str, value: Arc<Value>) {
        self.values.insert(name.into(), value);
    }

    /// Sets `rows`, for SQL to bind.
    pub fn set_rows(&mut self, rows: &Rows) -> Result<(), Failure> {
        self.sliced = match rows {
            Rows::Sliced(sliced) if !rows.is_empty() => Some(sliced.clone()),
            _ => None,
        };
        self.set("rows", if self.sliced.is_some() { rows.specimens()? } else { rows.to_vec()? });
        Ok(())
    }

    /// The rows that `name` stands for, if its value has only a specimen of each kind.
    pub(crate) fn sliced(&self, name: &str) -> Option<Rows<'static>> {
        self.sliced.clone().filter(|_| name == "rows").map(Rows::Sliced)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.shared(name).map(Arc::as_ref).or_else(|| self.params.get(name))
    }

    pub(super) fn lend(&self, name: &str) -> Option<minijinja::Value> {
        match self.shared(name) {
            Some(value) => Some(bridge::lend(value)),
            None => bridge::lend_field(&self.params, name),
        }
    }

    fn shared(&self, name: &str) -> Option<&Arc<Value>> {
        if name == "params" { Some(&self.params) } else { self.values.get(name) }
    }
}
