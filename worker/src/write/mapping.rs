//! What a row of the task gives an upsert, before any table's types apply.

use std::borrow::Cow;

use serde_json::Value;
use syncfleet_shared::{
    config::{Children, Column, Upsert},
    model::Failure,
    user_sql::wrong,
    value::{json::Map, template::Context},
};

use super::error::excerpt;

/// `None` for a path that is absent.
pub fn value<'r>(
    column: &Column,
    row: &'r Value,
    context: &Context,
) -> Result<Option<Cow<'r, Value>>, Failure> {
    Ok(match column {
        Column::Path(path) if path.is_singular() => path.first(row).map(Cow::Borrowed),
        Column::Path(path) => Some(Cow::Owned(path.value(row))),
        Column::Template(template) => Some(Cow::Owned(template.render_row(context, row)?)),
    })
}

pub fn is_gone(upsert: &Upsert, row: &Value, context: &Context) -> Result<bool, Failure> {
    upsert.gone.as_ref().map_or(Ok(false), |gone| gone.holds_for(context, row))
}

/// `None` if the parent lacks the list.
pub fn children<'r>(spec: &Children, parent: &'r Value) -> Result<Option<Vec<&'r Value>>, Failure> {
    let container = spec.rows.container();
    Ok(match container.first(parent) {
        None if !container.is_voided_in(parent) => None,
        None | Some(Value::Null) => Some(Vec::new()),
        Some(Value::Array(items)) if spec.rows.is_singular() => Some(Vec::from_iter(items)),
        Some(Value::Array(_) | Value::Object(_)) => Some(spec.rows.all(parent)),
        // Taking it for no children would delete the stored ones.
        Some(other) => {
            return Err(wrong(format!(
                "`{}` is {}, not a list",
                container.source(),
                excerpt(other)
            )));
        }
    })
}

/// What the templates of one parent's children see.
pub struct Family {
    context: Context,
    counts: bool,
}

impl Family {
    pub fn new(upsert: &Upsert, context: &Context) -> Self {
        Self { context: context.clone(), counts: upsert.uses("index") }
    }

    pub fn of(&mut self, parent: &Value) -> &Context {
        self.context.set("parent", parent.clone());
        &self.context
    }

    pub fn at(&mut self, index: usize) -> &Context {
        if self.counts {
            self.context.set("index", index);
        }
        &self.context
    }
}

/// The values of some columns, for showing.
pub fn values<'c>(
    columns: impl Iterator<Item = &'c (String, Column)>,
    row: &Value,
    context: &Context,
) -> Result<Map, Failure> {
    let entry = |(name, column): &(String, Column)| {
        Ok((name.clone(), value(column, row, context)?.unwrap_or_default().into_owned()))
    };
    columns.map(entry).collect()
}

/// One row of a table, as `try` shows it.
pub struct Mapped {
    /// Only its key, if it is gone.
    pub columns: Map,
    pub is_gone: bool,
}

/// For each upsert, what one row of the task gives it.
pub fn mapped(
    upserts: &[Upsert],
    row: &Value,
    context: &Context,
) -> Result<Vec<Vec<Mapped>>, Failure> {
    let one = |upsert: &Upsert, row: &Value, context: &Context| {
        let is_gone = is_gone(upsert, row, context)?;
        let columns =
            upsert.columns.iter().filter(|(name, _)| !is_gone || upsert.key.contains(name));
        Ok(Mapped { columns: values(columns, row, context)?, is_gone })
    };
    let gone = gone_from(upserts.iter(), row, context).map_err(|(_, failure)| failure)?;
    let all = upserts.iter().enumerate().map(|(at, upsert)| match &upsert.children {
        _ if !gone.is_empty() && !gone.contains(&at) => Ok(Vec::new()),
        None => Ok(vec![one(upsert, row, context)?]),
        Some(spec) => {
            let mut family = Family::new(upsert, context);
            family.of(row);
            let children = children(spec, row)?.into_iter().flatten().enumerate();
            children.map(|(index, child)| one(upsert, child, family.at(index))).collect()
        }
    });
    all.collect()
}

/// The upserts that take a row of the task for a deletion. If any does, the others leave it alone,
/// since such a row seldom has more than its key.
pub fn gone_from<'u>(
    upserts: impl Iterator<Item = &'u Upsert>,
    row: &Value,
    context: &Context,
) -> Result<Vec<usize>, (usize, Failure)> {
    let mut gone = Vec::new();
    for (at, upsert) in upserts.enumerate().filter(|(_, upsert)| upsert.children.is_none()) {
        gone.extend(is_gone(upsert, row, context).map_err(|it| (at, it))?.then_some(at));
    }
    Ok(gone)
}
