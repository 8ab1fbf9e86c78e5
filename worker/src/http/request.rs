//! A request as the task describes it, before the provider's address and credentials are added.

use std::fmt;

use reqwest::header::{CONTENT_LENGTH, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING};
use serde_json::Value;
use syncfleet_shared::{
    config::{Body, RequestSpec, Task},
    model::failure::Failure,
    value::{
        json,
        template::{Context, JsonTemplate},
    },
};

use super::{
    encode::{push_nested, push_pair, push_value},
    paging::Position,
    redact::{Masked, Redactor},
    refusal,
};

const MAX_DESCRIPTION_BYTES: usize = 300;

/// One HTTP request to a provider. It is checked when it is sent.
#[derive(Clone)]
pub struct Request {
    pub(super) method: String,
    pub(super) path: String,
    /// Already escaped.
    pub(super) query: String,
    /// A redirect or next link, which replaces the path and the query.
    pub(super) link: Option<Masked>,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: Option<Payload>,
    pub(super) idempotency_key: Option<String>,
    pub(super) redirects: u8,
    /// Whether this is the one repeat with new credentials.
    pub(super) reauthorized: bool,
    /// Whether a redirect that led here may have meant that the request was carried out.
    pub(super) acknowledged: bool,
    /// For the description.
    redactor: Redactor,
}

#[derive(Clone)]
pub(super) struct Payload {
    pub content_type: &'static str,
    pub text: String,
}

impl Request {
    /// A request for `path`, which lies below the provider's `url` and may end in a query.
    pub fn new(method: &str, path: &str) -> Self {
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        Self {
            method: method.to_ascii_uppercase(),
            path: path.to_owned(),
            query: query.to_owned(),
            link: None,
            headers: Vec::new(),
            body: None,
            idempotency_key: None,
            redirects: 0,
            reauthorized: false,
            acknowledged: false,
            redactor: Redactor::default(),
        }
    }

    /// Adds a query parameter, escaped.
    pub fn query(mut self, name: &str, value: impl fmt::Display) -> Self {
        push_pair(&mut self.query, name, &value.to_string());
        self
    }

    /// Sets a header, in place of the provider's of that name.
    pub fn header(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets a JSON body.
    pub fn json(mut self, body: &Value) -> Self {
        self.body = Some(Payload { content_type: "application/json", text: json::to_json(body) });
        self
    }

    /// Sets `Idempotency-Key`, unless a header does. It is also a signed request's `webhook-id`.
    pub fn set_idempotency_key(&mut self, key: &str) {
        self.idempotency_key = Some(key.to_owned());
    }

    #[doc(hidden)]
    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged
    }

    /// The task's request for the page at `position`.
    #[doc(hidden)]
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

    /// Such as `GET /players?team=33`: short, and without credentials.
    pub fn describe(&self) -> String {
        let mut text = match &self.link {
            Some(link) => [&self.method, " ", &link.redacted()].concat(),
            None if self.query.is_empty() => [&self.method, " ", &self.path].concat(),
            None => [&self.method, " ", &self.path, "?", &self.query].concat(),
        };
        if !self.redactor.is_empty() {
            text = self.redactor.text(&text);
        }
        if text.len() > MAX_DESCRIPTION_BYTES {
            text.truncate(text.floor_char_boundary(MAX_DESCRIPTION_BYTES));
            text.push('…');
        }
        // A handler's path is not checked until it is sent.
        text.retain(|character| !character.is_control());
        text
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe())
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

pub(super) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Failure> {
    let name = HeaderName::try_from(name)
        .map_err(|_| refusal(format!("{name:?} cannot be the name of a header")))?;
    let value = HeaderValue::try_from(value).map_err(|_| {
        refusal(format!("the header `{name}` would contain a line break or a control character"))
    })?;
    Ok((name, value))
}

/// A header of a task or handler, which params may have filled in.
pub(super) fn own_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), Failure> {
    let (name, value) = header(name, value)?;
    if [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
        return Err(refusal(format!("a task cannot set the header `{name}`")));
    }
    Ok((name, value))
}
