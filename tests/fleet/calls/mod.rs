//! Single calls and passes over pages, against a provider on loopback and with no stores.

mod credentials;
mod damaged;
mod paging;
mod replies;
mod requests;

use std::{path::Path, sync::Arc};

use syncfleet_shared::{
    config::{Config, Task},
    model::Failure,
    value::template::Context,
};
use syncfleet_worker::http::{Caller, Exchange, Outcome, Position, Reply, Request};

use crate::support::*;

/// Has characters that change in a URL.
const KEY: &str = "s3cr3t/k3y+1=";

/// One task and its provider.
struct Client {
    config: Config,
    task: Arc<Task>,
    caller: Caller,
}

impl Client {
    /// `settings` go under the provider, and `task` under a task of the given kind.
    fn of(kind: &str, url: &str, settings: &str, task: &str) -> Self {
        let toml = format!(
            "[provider.api]\nurl = '{url}'\n{settings}\n[{kind}.it]\nprovider = 'api'\n{task}"
        );
        let variables = [("KEY".into(), KEY.into())].into();
        Self::new(Config::parse_with(&toml, Path::new("test.toml"), variables).unwrap(), "it")
    }

    fn action(url: &str, settings: &str, task: &str) -> Self {
        Self::of("action", url, settings, task)
    }

    fn sync(url: &str, settings: &str, task: &str) -> Self {
        Self::of("sync", url, settings, &format!("sql = 'select :rows'\n{task}"))
    }

    fn new(config: Config, task: &str) -> Self {
        let task = config.task(task).unwrap().clone();
        let caller = Caller::new(task.provider.clone().unwrap(), config.fleet.limits).unwrap();
        Self { config, task, caller }
    }

    fn request(&self, params: &Value, position: &Position) -> Result<Request, Failure> {
        let mut context = Context::new(params.as_object().unwrap());
        position.expose(&self.task, &mut context);
        Request::render(&self.task, self.task.request().unwrap(), &context, position)
    }

    async fn exchange(&self) -> Exchange {
        let request = self.request(&json!({}), &Position::default()).unwrap();
        self.caller.send(&self.task, &request).await
    }

    /// Follows redirects, as the worker does.
    async fn send(&self, mut request: Request) -> Result<Reply, Failure> {
        loop {
            match self.caller.send(&self.task, &request).await.outcome {
                Outcome::Reply(reply) => return Ok(reply),
                Outcome::Failed(failure) => return Err(failure),
                Outcome::Again(next) => request = next,
            }
        }
    }

    async fn call_with(&self, params: Value) -> Result<Reply, Failure> {
        self.send(self.request(&params, &Position::default())?).await
    }

    async fn call(&self) -> Result<Reply, Failure> {
        self.call_with(json!({})).await
    }

    /// The rows of all pages. Each position goes through its stored form, as on a resume.
    async fn all_rows(&self) -> Result<Value, Failure> {
        let (mut all, mut position) = (Vec::new(), Position::default());
        loop {
            let request = self.request(&json!({}), &position)?;
            assert_clean(&request.describe());
            let reply = self.send(request).await?;
            let rows = reply.rows(&self.task);
            all.extend(rows.to_vec()?);
            let Some(next) = position.next(&self.task, &reply, &rows, &self.config.fleet.limits)?
            else {
                return Ok(all.into());
            };
            let stored = serde_json::to_string(&next).unwrap();
            assert_clean(&stored);
            position = serde_json::from_str(&stored).unwrap();
        }
    }
}

#[track_caller]
fn assert_clean(text: &str) {
    assert!(!text.contains("s3cr3t"), "a credential in {text}");
}

fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}
