//! Where a value lies in a reply or a row.

use serde_json::Value;

use super::{names::snake, spell};

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Name(String),
    Index(usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place(Vec<Step>);

impl Place {
    pub fn field(&self, name: &str) -> Self {
        Self([&self.0[..], &[Step::Name(name.into())]].concat())
    }

    pub fn item(index: usize) -> Self {
        Self(vec![Step::Index(index)])
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn parent(&self) -> Self {
        Self(self.0[..self.0.len().saturating_sub(1)].to_vec())
    }

    /// Its last name, as the provider spells it.
    pub fn spelled(&self) -> &str {
        match self.0.last() {
            Some(Step::Name(name)) => name,
            _ => "",
        }
    }

    /// Its last name in snake case.
    pub fn name(&self) -> String {
        snake(self.spelled())
    }

    pub fn find<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Name(name) => value.get(name),
            Step::Index(index) => value.get(index),
        })
    }

    pub fn path(&self) -> String {
        self.below("$")
    }

    /// As JSONPath and MiniJinja both write it, from `root`.
    pub fn below(&self, root: &str) -> String {
        let steps = self.0.iter().map(|step| match step {
            Step::Name(name) if spell::is_identifier(name) => format!(".{name}"),
            Step::Name(name) => format!("[{}]", spell::quoted(name)),
            Step::Index(index) => format!("[{index}]"),
        });
        root.to_owned() + &String::from_iter(steps)
    }
}
