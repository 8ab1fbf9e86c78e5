//! Carries JSON into MiniJinja and back. Containers are lent, not copied: a body may be 64 MiB.

use std::{fmt, sync::Arc};

use minijinja::{
    Error, ErrorKind, Value as Jinja,
    value::{Enumerator, Object, ObjectRepr, Tuple, ValueKind},
};
use serde_json::{Number, Value};

use crate::value::json::{self, Document, Unparsed};

pub fn lend(root: &Arc<Value>) -> Jinja {
    convert(root, || Node { root: root.clone(), ..Node::default() })
}

pub fn lend_document(document: &Document, is_plain: bool) -> Jinja {
    match document {
        Document::Parsed(root) => {
            convert(root, || Node { root: root.clone(), is_plain, ..Node::default() })
        }
        Document::Unparsed(text) => {
            let (root, text) = (Arc::new(text.skeleton()), Some(text.clone()));
            Jinja::from_object(Node { root, text, is_plain, ..Node::default() })
        }
    }
}

pub fn lend_field(root: &Arc<Value>, name: &str) -> Option<Jinja> {
    let node = || Node { root: root.clone(), path: vec![name.into()], ..Node::default() };
    Some(convert(root.get(name)?, node))
}

fn convert(value: &Value, node: impl FnOnce() -> Node) -> Jinja {
    match value {
        Value::Null => ().into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), integer),
        Value::String(text) => match json::exact_number(value) {
            Some(digits) => (digits.parse().ok().filter(|_| digits != "-0"))
                .map_or_else(|| Jinja::from_object(Exact(digits.into())), integer),
            None => text.into(),
        },
        Value::Array(_) | Value::Object(_) => Jinja::from_object(node()),
    }
}

fn integer(number: i128) -> Jinja {
    i64::try_from(number).map_or_else(|_| number.into(), Jinja::from)
}

/// An exact number as an ordinary one, and anything else as it is.
pub fn number(value: &Jinja) -> Jinja {
    value.downcast_object_ref::<Exact>().map_or_else(|| value.clone(), |exact| exact.round().into())
}

/// The value with every exact number in it as an ordinary one.
pub fn plain(value: &Jinja) -> Result<Jinja, Error> {
    if let Some(node) = value.downcast_object_ref::<Node>() {
        return Ok(Jinja::from_object(Node { is_plain: true, ..node.clone() }));
    }
    match value.kind() {
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.checked().map(|item| plain(&item?));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            Ok(if value.is_tuple() { Jinja::from_object(Tuple::from(items)) } else { items.into() })
        }
        ValueKind::Map if !value.is_kwargs() => {
            let field = |name: Jinja| Ok((plain(&value.get_item(&name)?)?, name));
            let fields = value.try_iter()?.map(field).collect::<Result<Vec<_>, Error>>()?;
            Ok(Jinja::from_pairs(fields.into_iter().map(|(field, name)| (name, field))))
        }
        _ => Ok(number(value)),
    }
}

/// Gives the objects that a filter picked or sorted their exact numbers back.
pub fn exact(value: Jinja) -> Jinja {
    if let Some(node) = value.downcast_object_ref::<Node>() {
        return Jinja::from_object(Node { is_plain: false, ..node.clone() });
    }
    match value.downcast_object_ref::<Vec<Jinja>>() {
        Some(items) => items.iter().cloned().map(exact).collect::<Vec<_>>().into(),
        None => value,
    }
}

pub fn to_json(value: &Jinja) -> Result<Value, Error> {
    if let Some(node) = value.downcast_object_ref::<Node>() {
        return Ok(node.to_value());
    }
    if let Some(Exact(digits)) = value.downcast_object_ref() {
        return Ok(json::from_digits(digits));
    }
    let invalid = || Error::new(ErrorKind::InvalidOperation, format!("{value} is not JSON"));
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::None => Ok(Value::Null),
        ValueKind::Bool => Ok(value.is_true().into()),
        ValueKind::Number if value.is_integer() => match value.as_i64() {
            Some(small) => Ok(small.into()),
            None => json::parse_stored(&value.to_string()).map_err(|_| invalid()),
        },
        ValueKind::Number => {
            Number::from_f64(value.clone().try_into()?).map(Value::Number).ok_or_else(invalid)
        }
        ValueKind::Seq | ValueKind::Iterable => {
            value.try_iter()?.checked().map(|item| to_json(&item?)).collect()
        }
        ValueKind::Map => value
            .try_iter()?
            .map(|name| Ok((to_text(&name)?, to_json(&value.get_item(&name)?)?)))
            .collect(),
        ValueKind::Invalid => Err(invalid()),
        _ => Ok(value.to_string().replace('\0', "\u{fffd}").into()),
    }
}

pub fn to_text(value: &Jinja) -> Result<String, Error> {
    Ok(if value.is_undefined() { String::new() } else { json::to_text(&to_json(value)?) })
}

/// An array or an object somewhere inside a shared value.
#[derive(Clone, Default)]
struct Node {
    root: Arc<Value>,
    path: Vec<Jinja>,
    /// Set if `root` is only the skeleton of this.
    text: Option<Unparsed>,
    /// Its exact numbers are lent as ordinary ones.
    is_plain: bool,
}

fn child<'v>(parent: &'v Value, key: &Jinja) -> Option<&'v Value> {
    match parent {
        Value::Array(items) => items.get(key.as_usize()?),
        _ => parent.get(key.as_str()?),
    }
}

impl Node {
    fn value(&self) -> &Value {
        self.path.iter().try_fold(&*self.root, child).unwrap_or(&Value::Null)
    }

    fn to_value(&self) -> Value {
        match self.text.clone() {
            Some(text) => Document::Unparsed(text).tree().into_owned(),
            None => self.value().clone(),
        }
    }
}

impl Object for Node {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.value().is_array() { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let path = || self.path.iter().chain([key]).cloned().collect();
        let (root, is_plain, child) = (&self.root, self.is_plain, child(self.value(), key)?);
        let value = match &self.text {
            Some(text) => lend_document(&text.child(child), is_plain),
            None => {
                convert(child, || Node { root: root.clone(), path: path(), text: None, is_plain })
            }
        };
        Some(if self.is_plain { number(&value) } else { value })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.value() {
            Value::Object(fields) => Enumerator::Values(fields.keys().map(Jinja::from).collect()),
            other => Enumerator::Seq(other.as_array().map_or(0, Vec::len)),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.clone() {
            Some(text) => f.write_str(&Document::Unparsed(text).to_json()),
            None => f.write_str(&json::to_json(self.value())),
        }
    }
}

/// A number that a float would round or respell.
#[derive(Debug)]
struct Exact(String);

impl Exact {
    fn round(&self) -> f64 {
        self.0.parse().unwrap_or(f64::NAN).clamp(f64::MIN, f64::MAX)
    }
}

impl Object for Exact {
    fn is_true(self: &Arc<Self>) -> bool {
        self.round() != 0.0
    }

    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
