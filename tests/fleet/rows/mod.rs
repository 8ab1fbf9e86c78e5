//! Rows that can be trusted: rejects, drift, deletions, several tables and versions.

mod drift;
mod mistakes;
mod rejects;
mod replays;
mod tables;
mod vanishing;
mod versions;

use std::{
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Mutex},
};

use crate::support::*;

const PROVIDER: &str = r#"
[provider.shop]
url = "${PROVIDER_URL}"
headers = { x-key = "k3y-0f-the-sh0p-0123456789" }
timeout = "2m"
fast_retry = { calls = 1 }
breaker = { failures = 1000 }
"#;

/// The start of a sync that reads `/orders`.
const ORDERS: &str = r#"
[sync.orders]
provider = "shop"
path = "/orders"
paging = { style = "page", param = "page", total = "$.pages" }
rows = "$.items[*]"
"#;

/// A fleet with one worker, and a provider that lists what the test tells it to.
struct Shop {
    fleet: Fleet,
    provider: Provider,
    /// By path. A page that is null fails, and one that is `"slow"` lists order 999 once `gate` is open.
    pages: Arc<Mutex<HashMap<String, Vec<Value>>>>,
    gate: Gate,
    worker: Process,
}

impl Shop {
    async fn open(tasks: &str, schema: &str) -> Self {
        let (pages, gate) = (Arc::<Mutex<HashMap<String, Vec<Value>>>>::default(), Gate::closed());
        let served = pages.clone();
        let provider = Provider::start(move |call| {
            let pages = served.lock().unwrap().get(&call.path).cloned().unwrap_or(vec![json!([])]);
            let page =
                pages[call.param("page").map_or(0, |_| call.int("page") as usize - 1)].clone();
            async move {
                if page == "slow" {
                    gate.pass().await;
                } else if page.is_null() {
                    return StatusCode::BAD_GATEWAY.into_response();
                }
                let items = page.as_array().cloned().unwrap_or(vec![json!({ "id": 999 })]);
                Json(json!({ "items": items, "pages": pages.len() })).into_response()
            }
        })
        .await;
        let fleet = Fleet::start(&format!("{PROVIDER}{tasks}"), schema, &provider).await;
        Self { worker: fleet.worker().await, fleet, provider, pages, gate }
    }

    fn list(&self, path: &str, pages: impl IntoIterator<Item = Value>) {
        self.pages.lock().unwrap().insert(path.into(), Vec::from_iter(pages));
    }

    /// Runs a task by hand to its end, and returns the run.
    async fn ends(&self, state: &str, arguments: &[&str]) -> Value {
        self.wait_for_state(self.run(arguments[0], &arguments[1..]).await, state).await
    }

    /// Lists one page of orders, and syncs it.
    async fn sync(&self, page: Value) -> Value {
        self.list("/orders", [page]);
        self.ends("succeeded", &["orders"]).await
    }

    /// Syncs one page in a run that must fail as `write`, and returns the message.
    async fn refuses(&self, page: Value) -> String {
        self.list("/orders", [page]);
        let run = self.ends("failed", &["orders"]).await;
        assert_eq!(run["error"]["category"], "write");
        run["error"]["message"].as_str().unwrap().to_owned()
    }

    /// One expression for each row of `from`, sorted, as one text.
    async fn all(&self, expression: &str, from: &str) -> String {
        let all = format!("string_agg(({expression})::text, ' ' order by {expression})");
        self.scalar(&format!("select coalesce({all}, '') from {from}")).await
    }

    async fn reconfigure(&mut self, tasks: &str) {
        self.worker.terminate().await;
        self.write("syncfleet.toml", &format!("{PROVIDER}{tasks}"));
        self.worker = self.worker().await;
    }

    async fn warnings(&self) -> Value {
        self.cli_json(&["status"]).await["syncs"]["items"][0]["warnings"].clone()
    }
}

impl Deref for Shop {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}

fn ids(ids: impl IntoIterator<Item = i64>) -> Value {
    ids.into_iter().map(|id| json!({ "id": id })).collect()
}
