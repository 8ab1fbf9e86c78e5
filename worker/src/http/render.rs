//! From a task's templates to its request.

use serde_json::Value;
use syncfleet_shared::{
    config::{Body, RequestSpec, Task},
    model::Failure,
    value::template::{Context, JsonTemplate},
};

use super::{
    encode::{push_nested, push_value},
    paging::Position,
    redact::Redactor,
    refusal::refusal,
    request::{Payload, Request},
};

impl Request {
    /// The task's request for the page at `position`.
    pub fn render(
        task: &Task,
        spec: &RequestSpec,
        context: &Context,
        position: &Position,
    ) -> Result<Self, Failure> {
        Self::fill(task, spec, context, position).map_err(|failure| {
            Failure::new(failure.category, Redactor::for_task(task).text(&failure.message))
        })
    }

    fn fill(
        task: &Task,
        spec: &RequestSpec,
        context: &Context,
        position: &Position,
    ) -> Result<Self, Failure> {
        let mut request = Self::new(&spec.method, &spec.path.path(context)?);
        if position.cursor_has_credentials() {
            request.redactor = Redactor::for_task(task);
        } else {
            request.redactor.add_task(task);
        }
        request.link = position.link().cloned();

        let paging_param = task.paging.as_ref().and_then(|paging| paging.param.as_deref());
        let paging = paging_param.map(|name| (name, position.parameter(task)));
        let paging = paging.filter(|(_, value)| !value.is_null());
        for (name, template) in &spec.query {
            if paging.as_ref().is_none_or(|(param, _)| param != name) {
                push_query(&mut request.query, name, template, context)?;
            }
        }
        if let Some((name, value)) = &paging {
            push_value(&mut request.query, name, value);
        }
        for (name, template) in &spec.headers {
            request.headers.push((name.clone(), template.text(context)?));
        }
        match &spec.body {
            Some(Body::Json(template)) => Ok(request.json(&template.render(context)?)),
            Some(Body::Form(template)) => request.form(&template.render(context)?),
            None => Ok(request),
        }
    }

    fn form(mut self, fields: &Value) -> Result<Self, Failure> {
        let mut text = String::new();
        for (name, value) in fields.as_object().ok_or_else(|| refusal("`form` must be a table"))? {
            push_nested(&mut text, name, value);
        }
        self.body = Some(Payload { content_type: "application/x-www-form-urlencoded", text });
        Ok(self)
    }
}

/// The config gives the shape: a list repeats the parameter and a table nests it. What an
/// expression gives is one value, so params cannot add parameters.
fn push_query(
    out: &mut String,
    name: &str,
    template: &JsonTemplate,
    context: &Context,
) -> Result<(), Failure> {
    match template {
        JsonTemplate::Array(items) => {
            items.iter().try_for_each(|item| push_query(out, name, item, context))
        }
        JsonTemplate::Object(fields) => fields.iter().try_for_each(|(field, item)| {
            push_query(out, &format!("{name}[{field}]"), item, context)
        }),
        single => single.render(context).map(|value| push_value(out, name, &value)),
    }
}
