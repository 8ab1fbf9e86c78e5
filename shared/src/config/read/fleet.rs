//! `[fleet]`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::node::{MAX_NAME_BYTES, Node, Result};
use crate::{
    config::{Fleet, LeasePolicy, SizeLimits, units::parse_size},
    value::json,
};

pub fn read(node: &Node) -> Result<Fleet> {
    let seconds = Duration::from_secs;
    let ttl = node.or("lease", seconds(15), Node::period)?;
    let lease =
        LeasePolicy::new(ttl, node.or("heartbeat", ttl / 3, Node::period)?).map_err(|message| {
            node.get("heartbeat")
                .or_else(|| node.get("lease"))
                .as_ref()
                .unwrap_or(node)
                .error(message)
        })?;
    Ok(Fleet {
        prefix: node.or("prefix", "syncfleet".into(), |node| node.parse(prefix))?,
        timezone: node.or("timezone", TimeZone::UTC, Node::timezone)?,
        lease,
        busy_recheck: node.or("busy_recheck", seconds(60), Node::period)?,
        rescan: node.or("rescan", seconds(10), Node::period)?,
        shutdown: node.or("shutdown", seconds(25), Node::duration)?,
        keep: node.or("keep", seconds(14 * 86_400), Node::duration)?,
        max_recoveries: node.or("max_recoveries", 3, |node| node.number(0..=1_000_000))?,
        setup: node.optional("setup", |node| Ok(node.source.resolve(&node.text()?)))?,
        database_connections: node.or("database_connections", 8, |node| node.number(1..=10_000))?,
        limits: node.or("limits", SizeLimits::default(), limits)?,
    })
}

fn prefix(text: &str) -> Result<String, String> {
    super::name(&text.replace([':', '.'], "_")).map(|_| text.into()).map_err(|_| {
        format!("the prefix takes up to {MAX_NAME_BYTES} ASCII letters, digits and _ - : .")
    })
}

fn limits(node: &Node) -> Result<SizeLimits> {
    let default = SizeLimits::default();
    let size = |key, default| node.or(key, default, |node| node.parse(parse_size));
    let reply = size("reply", default.reply)?;
    let replies = node.or("replies", default.replies.max(reply), |node| {
        node.parse(|text| match parse_size(text)? {
            replies if replies >= reply => Ok(replies),
            _ => Err(format!(
                "`replies` cannot hold one `reply` of {reply} bytes: raise it, or lower `reply`"
            )),
        })
    })?;
    Ok(SizeLimits {
        params: size("params", default.params)?,
        request: size("request", default.request)?,
        reply,
        replies,
        depth: node.or("depth", default.depth, |node| node.number(1..=json::MAX_DEPTH))?,
        pages: node.or("pages", default.pages, Node::count)?,
        parts: node.or("parts", default.parts, |node| Ok(node.count()? as usize))?,
    })
}
