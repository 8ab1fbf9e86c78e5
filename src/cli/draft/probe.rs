//! The calls, made by the worker's own client from a config that exists only in memory.

use std::{path::Path, sync::Arc, time::Duration};

use serde_json::Value;
use syncfleet_shared::{
    config::{Config, SizeLimits, Task},
    model::{Category, Failure},
    value::{json::Map, template::Context},
};
use syncfleet_worker::http::{Caller, Outcome, Position, Reply, Request};

use super::{render, secrets::Secrets, spell, target::Target};

/// As the rate that a draft gets.
const PAUSE: Duration = Duration::from_millis(500);
/// No config is likely to have it.
const TASK: &str = "syncfleet-draft-probe";

pub struct Probe<'a> {
    /// The user's config, and a sync that lacks only what it does with a reply.
    text: String,
    path: &'a Path,
    secrets: &'a Secrets,
    task: Arc<Task>,
    limits: SizeLimits,
    caller: Caller,
    pub calls: usize,
}

pub struct Page {
    reply: Reply,
    /// Such as `GET /items: HTTP 200`.
    pub summary: String,
    /// Without credentials.
    pub body: Value,
}

impl Page {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.reply.headers.get(name)?.to_str().ok()
    }
}

impl<'a> Probe<'a> {
    pub fn new(
        config: &str,
        path: &'a Path,
        target: &Target,
        secrets: &'a Secrets,
    ) -> Result<Self, String> {
        let (provider, request) =
            (render::provider(target), render::request(target, &target.query));
        let name = spell::string(&target.provider);
        let text = format!("{config}\n{provider}[sync.{TASK}]\nprovider = {name}\n{request}");
        let (task, limits) = read(&text, path, secrets)?;
        let provider = task.provider.clone().ok_or("the draft has no provider")?;
        let caller = Caller::new(provider, limits).map_err(|failure| failure.message)?;
        Ok(Self { text, path, secrets, task, limits, caller, calls: 0 })
    }

    /// The target's URL, with one more query parameter.
    pub async fn get(&mut self, param: Option<(&str, String)>) -> Result<Page, Failure> {
        let mut request = request(&self.task, &Position::default())?;
        if let Some((name, value)) = param {
            request = request.query(name, value);
        }
        self.send(request).await
    }

    /// The request that a run would make next under this `link` paging.
    pub fn link(&self, page: &Page, paging: &str) -> Result<Option<Request>, String> {
        let (task, _) =
            read(&format!("{}paging = {paging}\n", self.text), self.path, self.secrets)?;
        let next =
            Position::default().next(&task, &page.reply, &page.reply.rows(&task), &self.limits);
        let next = next.and_then(|next| next.map(|position| request(&task, &position)).transpose());
        next.map_err(|failure| failure.message)
    }

    pub async fn send(&mut self, mut request: Request) -> Result<Page, Failure> {
        if self.calls > 0 {
            tokio::time::sleep(PAUSE).await;
        }
        self.calls += 1;
        loop {
            match self.caller.send(&self.task, &request).await.outcome {
                Outcome::Again(next) => request = next,
                Outcome::Failed(mut failure) => {
                    failure.message = format!("{}: {}", request.describe(), failure.message);
                    return Err(failure);
                }
                Outcome::Reply(reply) => {
                    let mut body = reply.body.tree().into_owned();
                    reply.redact(&self.task, &mut body);
                    self.secrets.hide_names(&mut body);
                    let summary = format!("{}: HTTP {}", request.describe(), reply.status);
                    return Ok(Page { reply, summary, body });
                }
            }
        }
    }
}

fn read(text: &str, path: &Path, secrets: &Secrets) -> Result<(Arc<Task>, SizeLimits), String> {
    // The lines of this text are in no file, so a message does without them.
    let config = Config::parse_with(text, path, secrets.environment.clone()).map_err(|error| {
        Vec::from_iter(error.problems.into_iter().map(|problem| problem.message)).join("; ")
    })?;
    let task = config.task(TASK).map_err(|unknown| unknown.to_string())?;
    Ok((Arc::clone(task), config.fleet.limits))
}

fn request(task: &Task, position: &Position) -> Result<Request, Failure> {
    let spec = task.request().ok_or_else(|| Failure::new(Category::Request, "there is no path"))?;
    Request::render(task, spec, &Context::new(&Map::new()), position)
}
