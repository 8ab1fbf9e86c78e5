//! The names that templates and SQL binds can see.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::bridge;
use crate::value::json::Map;

/// A run's params, each by name and together as `params`, under whatever is set on top of them.
/// Cloning copies no value.
#[derive(Clone, Debug)]
pub struct Context {
    params: Arc<Value>,
    values: BTreeMap<String, Arc<Value>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new(&Map::new())
    }
}

impl Context {
    pub fn new(params: &Map) -> Self {
        Self { params: Arc::new(Value::Object(params.clone())), values: BTreeMap::new() }
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.set_shared(name, Arc::new(value.into()));
    }

    pub fn set_shared(&mut self, name: &str, value: Arc<Value>) {
        self.values.insert(name.into(), value);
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
