//! A simulated API-Football: its envelope, its paging, its limits and its errors inside a 200.

use std::{
    io,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use syncfleet_shared::store::clock;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::{
    archive::{Archive, Page, Parameters},
    mischief::{Fault, Mischief},
};

/// Any key that starts with this is valid, so each worker can have one that tells it apart.
pub const KEY_PREFIX: &str = "demo-key-";
pub const CALLS_A_MINUTE: u64 = 900;
pub const CALLS_A_DAY: u64 = 150_000;
const MOST_IDS: usize = 20;

/// Each endpoint and the parameters that it takes.
const ENDPOINTS: [(&str, &[&str]); 6] = [
    ("leagues", &["id", "code", "current", "season"]),
    ("teams", &["id", "league", "season"]),
    ("standings", &["league", "season", "team"]),
    ("fixtures", &["id", "ids", "live", "league", "season", "date", "status", "timezone"]),
    ("players", &["id", "league", "season", "team", "page"]),
    ("injuries", &["league", "season", "fixture", "team"]),
];

/// An entry of a reply's `errors`.
type Refusal = (String, String);

pub struct Simulator {
    archive: Archive,
    mischief: Arc<Mischief>,
    meter: Mutex<Meter>,
}

impl Simulator {
    pub fn new(archive: Archive, mischief: Arc<Mischief>) -> Self {
        Self { archive, mischief, meter: Mutex::default() }
    }

    /// Answers on `listener` until the handle is dropped.
    pub fn serve(self, listener: TcpListener) -> AbortOnDropHandle<io::Result<()>> {
        let app = Router::new().fallback(get(answer)).with_state(Arc::new(self));
        AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, app).into_future()))
    }

    fn look_up(&self, request: &Request) -> Result<Page, Refusal> {
        request.check()?;
        let Request { endpoint, parameters } = request;
        if let (Some(ids), "fixtures") =
            (parameters.get("ids").or(parameters.get("id")), endpoint.as_str())
        {
            return self.fixtures(ids);
        }
        if let Some(page) = self.archive.page(endpoint, parameters.clone()) {
            return Ok(page.clone());
        }

        let mut first = parameters.clone();
        first.remove("page");
        match self.archive.page(endpoint, first) {
            Some(&Page { total, .. }) if request.page() > total => {
                Ok(Page { rows: Vec::new(), total })
            }
            // An empty reply here would pass for complete data.
            _ => Err(refusal("simulator", "There is no recording of this request.")),
        }
    }

    fn fixtures(&self, ids: &str) -> Result<Page, Refusal> {
        let ids = ids.split('-').map(str::parse).collect::<Result<Vec<u64>, _>>();
        let ids = ids.ok().filter(|ids| ids.len() <= MOST_IDS);
        let ids = ids.ok_or_else(|| refusal("ids", "Give at most 20 ids, joined by dashes."))?;
        // The real reply does not keep the request's order either.
        let rows = ids.iter().rev().filter_map(|id| self.archive.fixture(*id)).cloned();
        Ok(Page { rows: rows.collect(), total: 1 })
    }
}

async fn answer(
    State(simulator): State<Arc<Simulator>>,
    uri: Uri,
    headers: HeaderMap,
    Query(parameters): Query<Parameters>,
) -> Response {
    let request = Request { endpoint: uri.path().trim_matches('/').to_owned(), parameters };
    let Some(key) = headers.get("x-apisports-key").and_then(|key| key.to_str().ok()) else {
        let body = request.envelope(Err(refusal("token", "The application key is missing.")));
        return (StatusCode::FORBIDDEN, body).into_response();
    };
    if !key.starts_with(KEY_PREFIX) {
        return request.envelope(Err(refusal("token", "The key is wrong."))).into_response();
    }

    let minute = clock::now().as_second() / 60;
    let meter = syncfleet_shared::locked(&simulator.meter).count(minute);
    if let Err(refusal) = meter.check() {
        return (meter.headers(), request.envelope(Err(refusal))).into_response();
    }

    let mid_job = request.page() > 1;
    match simulator.mischief.meddle(&uri.to_string(), key, mid_job).await {
        Some(fault) => request.fail(fault),
        None => (meter.headers(), request.envelope(simulator.look_up(&request))).into_response(),
    }
}

struct Request {
    endpoint: String,
    parameters: Parameters,
}

impl Request {
    fn page(&self) -> u64 {
        self.parameters.get("page").and_then(|page| page.parse().ok()).unwrap_or(1)
    }

    fn check(&self) -> Result<(), Refusal> {
        let known = ENDPOINTS.iter().find(|(endpoint, _)| *endpoint == self.endpoint);
        let (_, fields) = known.ok_or_else(|| refusal("endpoint", "There is no such endpoint."))?;
        match self.parameters.keys().find(|name| !fields.contains(&name.as_str())) {
            Some(name) => Err(refusal(name, "This endpoint has no such field.")),
            None if self.parameters.is_empty() => Err(refusal("required", "Give a parameter.")),
            None => Ok(()),
        }
    }

    /// A failure looks just like an empty last page, but for its `errors`.
    fn envelope(&self, outcome: Result<Page, Refusal>) -> Json<Value> {
        let (errors, current, page) = match outcome {
            Ok(page) => (json!([]), self.page(), page),
            Err((field, why)) => (json!({ field: why }), 1, Page { rows: Vec::new(), total: 1 }),
        };
        let mut body = json!({
            "get": self.endpoint,
            "parameters": if self.parameters.is_empty() { json!([]) } else { json!(self.parameters) },
            "errors": errors,
            "results": page.rows.len(),
            "paging": { "current": current, "total": page.total },
        });
        body["response"] = page.rows.into();
        Json(body)
    }

    fn fail(&self, fault: Fault) -> Response {
        let bare = |status, message| {
            let status = StatusCode::from_u16(status).unwrap_or_default();
            (status, Json(json!({ "message": message }))).into_response()
        };
        match fault {
            Fault::ServerError => bare(500, "Something went wrong."),
            Fault::Timeout => bare(499, "The request took too long."),
            Fault::BugInside200 => self.envelope(Err(refusal("bug", "Our fault."))).into_response(),
            Fault::GatewayPage => {
                let page = axum::response::Html("<html><h1>Bad gateway</h1></html>");
                (StatusCode::BAD_GATEWAY, page).into_response()
            }
            Fault::CutOff => {
                ([("content-type", "application/json")], r#"{"errors":[],"response":[{"#)
                    .into_response()
            }
        }
    }
}

fn refusal(field: &str, why: &str) -> Refusal {
    (field.to_owned(), why.to_owned())
}

/// Calls in the current clock minute and day.
#[derive(Clone, Copy, Default)]
struct Meter {
    minute: i64,
    this_minute: u64,
    today: u64,
}

impl Meter {
    fn count(&mut self, minute: i64) -> Self {
        let day = |minute| minute / (24 * 60);
        *self = Self {
            minute,
            this_minute: if minute == self.minute { self.this_minute + 1 } else { 1 },
            today: if day(minute) == day(self.minute) { self.today + 1 } else { 1 },
        };
        *self
    }

    fn check(self) -> Result<(), Refusal> {
        if self.today > CALLS_A_DAY {
            Err(refusal("requests", "The day's requests are spent."))
        } else if self.this_minute > CALLS_A_MINUTE {
            Err(refusal("rateLimit", "Too many requests this minute."))
        } else {
            Ok(())
        }
    }

    fn headers(self) -> [(&'static str, String); 4] {
        [
            ("x-ratelimit-limit", CALLS_A_MINUTE),
            ("x-ratelimit-remaining", CALLS_A_MINUTE.saturating_sub(self.this_minute)),
            ("x-ratelimit-requests-limit", CALLS_A_DAY),
            ("x-ratelimit-requests-remaining", CALLS_A_DAY.saturating_sub(self.today)),
        ]
        .map(|(name, value)| (name, value.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dev::demo::league;

    fn ask(simulator: &Simulator, endpoint: &str, query: &str) -> Value {
        let parameters = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let request = Request { endpoint: endpoint.into(), parameters };
        request.envelope(simulator.look_up(&request)).0
    }

    #[test]
    fn it_pages_embeds_and_refuses_as_the_real_provider_does() {
        let simulator = Simulator::new(league::generate(), Arc::default());
        let season = "league=9000&season=2024";

        let past_the_end = ask(&simulator, "players", &format!("{season}&team=101&page=3"));
        assert_eq!(past_the_end["errors"], json!([]));
        assert_eq!(past_the_end["response"], json!([]));
        assert_eq!(past_the_end["paging"], json!({ "current": 3, "total": 2 }));

        assert!(ask(&simulator, "fixtures", season)["response"][0].get("lineups").is_none());
        let by_id = ask(&simulator, "fixtures", "ids=500001-500002");
        assert_eq!(by_id["results"], 2);
        assert_eq!(by_id["response"][0]["lineups"][1]["formation"], "4-3-3");

        for (endpoint, query, field) in [
            ("injuries", format!("{season}&page=1"), "page"),
            ("injuries", String::new(), "required"),
            ("fixtures", format!("ids={}", ["1"; 21].join("-")), "ids"),
            ("referees", season.into(), "endpoint"),
        ] {
            let reply = ask(&simulator, endpoint, &query);
            assert!(reply["errors"][field].is_string(), "{reply}");
        }
    }

    #[test]
    fn the_minute_limit_ends_with_the_clock_minute() {
        let mut meter = Meter::default();
        assert!((0..CALLS_A_MINUTE).all(|_| meter.count(7).check().is_ok()));

        assert_eq!(meter.count(7).check().unwrap_err().0, "rateLimit");
        assert!(meter.count(8).check().is_ok());
    }
}
