//! What a task does with a reply: `paging`, `watermark` and `result`.

use jiff::Timestamp;
use serde_json::Value;

use super::{Node, Result};
use crate::{
    config::{
        Overlap, Paging, PagingStyle, ResultSchema, ResultSpec, Watermark, Work, parse_duration,
    },
    value::json,
};

pub fn paging(node: &Node, task: &Node, work: &Work) -> Result<Paging> {
    let name = node.need("style")?.choice(&["page", "offset", "cursor", "link"].map(|s| (s, s)))?;
    let total = node.optional("total", Node::path)?;
    let (style, foreign): (_, &[&str]) = match name {
        "page" => {
            let start = node.or("start", 1, |node| node.number(0..=u64::from(u32::MAX)))?;
            (PagingStyle::Page { start, total }, &["next", "more"])
        }
        "offset" => (PagingStyle::Offset { total }, &["start", "next", "more"]),
        "cursor" => {
            let (next, more) = (node.need("next")?.path()?, node.optional("more", Node::path)?);
            (PagingStyle::Cursor { next, more }, &["start", "total"])
        }
        _ => {
            let next = node.optional("next", Node::path)?;
            (PagingStyle::Link { next }, &["param", "start", "total", "more"])
        }
    };
    node.forbid(foreign, &format!("has no meaning in `{name}` paging"))?;
    if matches!(name, "page" | "offset") && task.get("rows").is_none() {
        return Err(node.key_error(format!("`{name}` paging needs `rows`, to see an empty page")));
    }
    let param = node.optional("param", Node::text)?;
    let templates = if let Work::Call(request) = work { request.templates() } else { Vec::new() };
    let in_template = templates.iter().any(|found| found.uses("page") || found.uses("cursor"));
    if name != "link" && param.is_none() && !in_template {
        return Err(node.key_error(
            "every page would be the same call: set `param`, or use `page` or `cursor` in a template",
        ));
    }
    let items = task.optional("rows", Node::path)?.as_ref().map(json::Items::of);
    Ok(Paging { param, style, items })
}

pub fn watermark(node: &Node) -> Result<Watermark> {
    let start = node.or("start", Value::Null, |node| {
        node.parse(|text| match json::typed(text.into()) {
            number @ Value::Number(_) => Ok(number),
            time if text.parse::<Timestamp>().is_ok() => Ok(time),
            _ => Err("`start` must be a number or a time such as \"2024-01-01T00:00:00Z\"".into()),
        })
    })?;
    let overlap = node.optional("overlap", |node| {
        node.parse(|text| match text.parse() {
            Ok(units @ 0.0..1e18) => Ok(Overlap::Units(units)),
            _ => parse_duration(text).map(Overlap::Duration),
        })
    })?;
    let path = node.need("path")?.path()?;
    Ok(Watermark { is_named_as_time: names_a_time(path.source()), path, start, overlap })
}

fn names_a_time(path: &str) -> bool {
    let mut names = path.rsplit(['.', '[', ']', '\'', '"']).filter(|name| !name.is_empty());
    let name = names.next().unwrap_or_default();
    let lower = name.to_lowercase();
    let words = ["time", "date", "created", "modified", "changed", "edited", "epoch"];
    name.ends_with("At")
        || matches!(lower.rsplit(['_', '-']).next(), Some("at" | "ts"))
        || !lower.ends_with("id") && words.iter().any(|word| lower.contains(word))
}

pub fn result(node: &Node) -> Result<ResultSpec> {
    let whole = json::Path::parse("$").map_err(|message| node.error(message))?;
    Ok(ResultSpec {
        path: if node.value.is_str() { node.path()? } else { node.or("path", whole, Node::path)? },
        parse_json: node.or("parse", false, |node| node.choice(&[("json", true)]))?,
        schema: node.optional("schema", schema)?,
    })
}

fn schema(node: &Node) -> Result<ResultSchema> {
    let path = node.source.resolve(&node.text()?);
    let fault =
        |cause: String| node.error(format!("cannot use the schema {}: {cause}", path.display()));
    let bytes = std::fs::read(&path).map_err(|error| fault(error.to_string()))?;
    let schema = json::parse_reply(&bytes, json::MAX_DEPTH).map_err(|e| fault(e.to_string()))?;
    node.notes.borrow_mut().supplied.insert(node.setting.clone(), json::to_json(&schema));
    ResultSchema::new(&json::plain(&schema)).map_err(fault)
}
