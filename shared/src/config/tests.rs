use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::value::json::Map;
use crate::{
    model::{Category, FastRetry, Rate, SlowRetry},
    value::{json, template::Context},
};

const API: &str = "[provider.api]\nurl = 'http://127.0.0.1:1'\n";
const CALL: &str = "[sync.teams]\nprovider = 'api'\npath = '/teams'\n";

const WHOLE: &str = r#"
[fleet]
lease = "9s"
timezone = "Europe/London"
limits = { reply = "1MiB" }

[params]
league = "${LEAGUE:-39}"

[provider.api]
url = "${URL}"
headers = { x-key = "${KEY}", x-team = "${TEAM:-}" }
rate = "${RATE:-300/min}"
burst = "${BURST:-2}"
quota = ["7500/day", "20 tokens/hour", "${EXTRA_QUOTA:-}"]
usage = { tokens = "$.usage.total" }
fast_retry = { calls = 5, max = "9s" }
slow_retry = { initial = "${NEW:-${OLD:-1}}m" }
rules = [{ when = "body.errors.rateLimit", is = "rate_limited", wait = "60s" }]

[sync.teams]
provider = "api"
params = ["league"]
schedule = [{ cron = "0 4 * * *" }, { on_start = true }]
path = "/teams"
query = { league = "{{ league }}" }
rows = "$.response[*]"
paging = { style = "page", param = "page", total = "$.paging.total" }
watermark = { path = "$.updated", start = 2024-01-01T00:00:00Z, overlap = "1m" }
fast_retry = { calls = 1 }
rules = [{ when = "status == 404", is = "ok" }]
then = ["label", { task = "teams", when = "select 1 where :league = 0" }]
upsert = { table = "teams", key = "id", columns = { id = "$.id", league = "{{ league }}" } }

[action.label]
provider = "api"
lock = "ticket:{{ id }}"
path = "/v1/${ROUTE:-chat/new}/{{ id }}"
json = { model = "${MODEL}", n = "{{ ${N:-2} * 2 }}", tag = "{{ 'a${MODEL}' | upper }}", big = 123456789012345678901234567890, list = [] }
result = { path = "$.text", parse = "json" }
sql = "update tickets set label = :result where id = :id"

[match.party]
sides = ["owner", "member"]
start = "label"
requeue = ["owner"]
"#;

fn parse(text: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let environment = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    Config::parse_with(text, Path::new("syncfleet.toml"), environment.collect())
}

fn map(value: Value) -> Map {
    serde_json::from_value(value).unwrap()
}

#[test]
fn a_task_overrides_its_provider_which_overrides_the_defaults() {
    let config = parse(WHOLE, &[("OLD", "0.5")]).unwrap();
    let (teams, label) = (&config.tasks["teams"], &config.tasks["label"]);
    let (max, initial) = (Duration::from_secs(9), Duration::from_secs(30));
    assert_eq!(teams.fast_retry, FastRetry { calls: 1, max, ..FastRetry::default() });
    assert_eq!(teams.slow_retry, SlowRetry { initial, ..SlowRetry::SYNC });
    assert_eq!(label.slow_retry, SlowRetry { initial, ..SlowRetry::ACTION });
    let verdicts = Vec::from_iter(teams.rules.iter().map(|rule| rule.is));
    assert_eq!(verdicts, [Meaning::Ok, Meaning::Failure(Category::RateLimited)]);
    assert_eq!(config.variables["provider.api.slow_retry.initial"], "OLD");
}

#[test]
fn values_are_read_into_their_types() {
    let config = parse(WHOLE, &[]).unwrap();
    assert_eq!(config.fleet.lease.heartbeat(), Duration::from_secs(3));
    assert_eq!(config.fleet.limits, SizeLimits { reply: 1 << 20, ..SizeLimits::default() });
    assert_eq!(config.params["league"], json!(39));
    assert_eq!(config.providers["api"].headers.len(), 1);
    let limits = &config.providers["api"].limits;
    assert_eq!(limits.rate, Some(Rate { calls: 300, per: Duration::from_secs(60), burst: 2 }));
    assert_eq!(Vec::from_iter(limits.quotas.iter().map(|q| q.id())), ["calls/day", "tokens/hour"]);
    let teams = &config.tasks["teams"];
    let watermark = teams.watermark.as_ref().unwrap();
    let minute = Some(Overlap::Duration(Duration::from_secs(60)));
    assert_eq!((&watermark.start, watermark.overlap), (&json!("2024-01-01T00:00:00Z"), minute));
    assert_eq!(teams.schedules[0].trigger.to_string(), "cron 0 4 * * * Europe/London");
    assert_eq!(config.tasks["label"].request().unwrap().method, "POST");
    assert_eq!(config.warnings, []);
}

#[test]
fn only_a_process_that_calls_needs_the_providers_variables() {
    let missing = parse(WHOLE, &[]).unwrap().resolve_secrets().unwrap_err().to_string();
    for name in ["URL", "KEY", "MODEL"] {
        assert!(missing.contains(&format!("{name} is not set")), "{missing}");
    }
    let with_url = |url| parse(WHOLE, &[("URL", url), ("KEY", "k"), ("MODEL", "m")]).unwrap();
    assert_eq!(with_url("http://127.0.0.1:1").resolve_secrets(), Ok(()));
    let refused = with_url("hunter2").resolve_secrets().unwrap_err().to_string();
    assert!(refused.contains("must start with https://") && !refused.contains("hunter2"));
}

#[test]
fn a_variables_value_is_not_template_code() {
    let config = parse(WHOLE, &[("MODEL", "'{{ id }}")]).unwrap();
    let request = config.tasks["label"].request().unwrap();
    let context = Context::new(&map(json!({"id": "a/b"})));
    let Some(Body::Json(body)) = &request.body else { panic!("no JSON body") };
    assert_eq!(
        json::to_json(&body.render(&context).unwrap()),
        r#"{"big":123456789012345678901234567890,"list":[],"model":"'{{ id }}","n":4,"tag":"A'{{ ID }}"}"#
    );
    assert_eq!(request.path.path(&context).unwrap(), "/v1/chat/new/a%2Fb");
    assert!(request.secrets().iter().any(|secret| secret.parts() == ["'{{ id }}"]));
}

#[test]
fn the_hash_follows_settings_but_not_credentials_or_line_endings() {
    let hash = |text: &str, variables| parse(text, variables).unwrap().hash;
    let saved_on_windows = format!("\u{feff}{}", WHOLE.replace('\n', "\r\n"));
    assert_eq!(hash(WHOLE, &[]), hash(&saved_on_windows, &[("KEY", "k")]));
    assert_ne!(hash(WHOLE, &[]), hash(WHOLE, &[("RATE", "1/s")]));
}

#[test]
fn a_sync_takes_only_its_declared_scalars_and_an_action_anything() {
    let config = parse(WHOLE, &[]).unwrap();
    let accept = |task: &str, given| {
        config.accept_params(&config.tasks[task], map(given)).map_err(|error| error.to_string())
    };
    assert_eq!(accept("teams", json!({})), Ok(map(json!({"league": 39}))));
    assert!(accept("teams", json!({"leage": 1})).unwrap_err().ends_with("did you mean `league`?"));
    assert!(accept("teams", json!({"league": [1]})).unwrap_err().contains("must be a string"));
    assert_eq!(accept("label", json!({"a": [1]})), Ok(map(json!({"a": [1]}))));
    assert!(accept("label", json!({"a": "x".repeat(1 << 18)})).unwrap_err().contains("limit"));
}

#[test]
fn a_mistake_shows_its_file_line_text_and_a_suggestion() {
    let error = parse("[sync.a]\nsql = 'select 1'\nshedule = []\n", &[]).unwrap_err();
    let expected = "syncfleet.toml:3:1: `sync.a` has no key `shedule`; did you mean `schedule`?
    3 | shedule = []
      | ^^^^^^^";
    assert_eq!(error.to_string(), expected);
}

/// Each case has its mistake on its last line.
#[test]
fn mistakes_are_named_at_their_line() {
    let fleet = [
        ("heartbeat = '8s'", "under half the lease"),
        ("lease = 15", "needs a unit"),
        ("rescan = '0s'", "1ms or more"),
        ("prefix = 'a{b}'", "the prefix takes"),
        ("timezone = 'Europe/Londn'", "did you mean `Europe/London`"),
        ("limits = { depth = 999 }", "from 1 to 256"),
        ("keep = '${KEEP}'", "KEEP is not set"),
        ("prefix = “a”", "straight quotes"),
        ("prefix\u{a0}= 'a'", "no-break"),
        ("```", "code fence"),
    ];
    let provider = [
        ("rate = '5/fortnight'", "is not a rate"),
        ("burst = 5", "needs a `rate`"),
        ("quota = '5 tokens/day'", "how to meter `tokens`"),
        ("quota = ['5/day', '6/d']", "already a quota"),
        ("concurrency = 0", "from 1 to"),
        ("breaker = 5", "must be a table"),
        ("headers = { 'a b' = 'c' }", "a header's name"),
        ("rules = [{ when = 'stats == 1', is = 'ok' }]", "did you mean `status`"),
        ("rules = [{ when = 'body', is = 'ratelimited' }]", "did you mean `rate_limited`"),
        ("rules = [{ when = 'body', is = 'quota', wait = 'soon' }]", "is not a duration"),
        ("[sync.api]", "taken by [provider.api]"),
        ("[sync.default]", "is taken"),
        ("[action.a]\nrejects = 1", "belongs to a sync"),
        ("[action.a]\nlock = '{{ run_id }}'", "a lock cannot use"),
        ("[sync.a]\non_failure = 'select :page'", "only a job that fetches pages"),
        ("[sync.'a b']", "cannot be a name"),
        ("[sync.a]\nprovider = 'apo'", "did you mean `api`"),
        ("[sync.a]\npath = '/a'", "needs a `provider`"),
        ("[sync.a]\nrows = '$'", "needs `path`"),
        ("[sync.a]\nrenamed_from = 'a'", "not its own"),
        ("[sync.a]\nrenamed_from = 'a:id=1'", "cannot be a name"),
        ("[action.b]\n[sync.a]\nrenamed_from = 'b'", "still a task"),
        ("[sync.a]\nrenamed_from = 'c'\n[sync.b]\nrenamed_from = 'c'", "only one sync"),
        ("[action.a]\nrenamed_from = 'b'", "belongs to a sync"),
        ("[action.a]\nstale_after = '1h'", "belongs to a sync"),
        ("[action.a]\n[match.m]\nstart = 'a'\nsides = ['x']", "exactly two sides"),
        ("[sync.a]\n[match.m]\nsides = ['x', 'y']\nstart = 'a'", "starts an action"),
        ("[sync.b]\nparams = ['id']\n[sync.a]\nthen = ['b']", "needs the param `id`"),
        ("[sync.b]\nthen = 'a'\n[sync.a]\nthen = ['b']", "for ever"),
    ];
    let task = [
        ("lock = 'a'", "belongs to an action"),
        ("params = ['league']\nquery = { l = '{{ leage }}' }", "did you mean `league`"),
        ("query = { l = '{{ page }}' }", "needs `paging`"),
        ("query = { l = '{{ 1 + }}' }", "syntax error"),
        (
            "each = 'select id from t'\nquery = { t = '{{ team }}' }",
            "column of `each` named `team`",
        ),
        ("each = 'select id from t'\non_success = 'select :id'", "no param named `id`"),
        ("sql = 'select {{ run_id }}'", "SQL takes binds"),
        ("sql = ['select 1',\n'select :rows']", "needs `rows`"),
        ("chunk = 5", "needs `each`"),
        ("part_key = ['id']", "needs `each`"),
        ("each = 'select id from t'\npart_key = []", "at least one column"),
        ("each = 'select id from t'\npart_key = ['id', 'id']", "listed twice"),
        ("each = 'select id from t'\npart_key = ['id',\n'team']", "no column `team`"),
        ("rules = [{ when = 'status == 410', is = 'reset' }]", "needs `paging`"),
        ("rules = [{ when = 'status == 404', is = 'empty', wait = 1 }]", "has no effect"),
        ("rows = 'data'", "starts with `$`"),
        ("json = {}\nform = {}", "one body"),
        ("rows = '$'\npaging = { style = 'page' }", "the same call"),
        ("paging = { style = 'link', total = '$.n' }", "no meaning in `link`"),
        ("paging = { style = 'cursor', param = 'c' }", "needs `next`"),
        ("rows = '$'\nupsert = { table = 't', key = ['di'], columns = { id = '$' } }", "mean `id`"),
        ("result = { schema = 'absent.json' }", "cannot use the schema"),
        ("then = ['team']", "did you mean `teams`"),
        ("schedule = [{ cron = '0 4 * *' }]", "invalid cron"),
        ("schedule = [{ cron = '0 0 30 2 *' }]", "no date matches"),
        ("schedule = [{ cron = '* * * * *', every = '1m' }]", "exactly one"),
        ("schedule = [{ every = '1m', missed = 'all' }]", "only actions"),
        ("schedule = [{ every = '1m', params = { a = 1 } }]", "takes no param `a`"),
        ("schedule = [{ every = '1m', when = 'select :run_id' }]", "not :run_id"),
        ("params = ['id']\nschedule = [{ every = '1m' }]", "nothing supplies"),
    ];
    let sections =
        [("[fleet]\n", &fleet[..]), (API, &provider[..]), (&format!("{API}{CALL}"), &task[..])];
    for (opening, cases) in sections {
        for (lines, expected) in cases {
            let text = format!("{opening}{lines}");
            let problem = parse(&text, &[]).expect_err(lines).problems.remove(0);
            assert!(problem.message.contains(expected), "{problem}");
            assert_eq!(problem.excerpt.unwrap().line, text.lines().count(), "{lines}");
        }
    }
}

#[test]
fn no_message_shows_a_credential_written_in_the_file() {
    for lines in [
        "headers = { 'a b' = 'c', key = 'hunter2' }",
        "header = { key = 'hunter2' }",
        "headers = { key = 'hunter2 }",
        "headers = 'key: hunter2'",
        "query = { key = '${KEY:-hunter2' }",
        "oauth = { client_secret = 'hunter2' }",
        "[provider.api.headers]\nkey = hunter2",
        "[provider.api.headers]\nkey: hunter2",
        "[provider.api.headers]\nx-tenant = hunter2",
        "whatever = 'hunter2'",
        "login = { user = 'me', word = 'hunter2' }",
        "hunter2",
        "[provider.b]\nurl = 'ftp://host/hooks/hunter2'",
        "[provider.b]\nurl = 'ftp://host?k=hunter2'",
        "[provider.b]\nurl = 'https://me:hunter2@host",
        "[provider]\nb = { url = 'https://host', headers = { a = 'hunter2' }",
        "[sync.a]\nquery = { api_key = 'hunter2', b = '{{ gone }}' }\nprovider = 'api'\npath = ''",
        "[provider.b]\nurl = 'ftp://me:hunter2@host'",
        "[sync.a]\nheaders = { key = 'hunter2 {{ gone }}' }\nprovider = 'api'\npath = ''",
    ] {
        let shown = parse(&format!("{API}{lines}"), &[]).expect_err(lines).to_string();
        assert!(!shown.contains("hunter2") && shown.contains("*******"), "{shown}");
    }
}

#[test]
fn a_value_is_masked_only_if_it_can_be_a_credential() {
    let last_line = |lines: &str| {
        let mut error = parse(&format!("{API}{lines}"), &[]).expect_err(lines);
        error.problems.remove(0).excerpt.unwrap().text
    };
    for lines in [
        "rejects = 100",
        "rejects = 1 00",
        "format = 'ndjson'",
        "format: csv",
        "enabled = true",
        "this is no TOML",
        "base_url = 'https://api.example.com/v2'",
        "limit = { per_minute = 300, zone = 'Europe/Paris' }",
        "headers = { accept = 'application/json', 'a b' = 'c', x-key = 'Bearer ${KEY}' }",
        "[sync.tokens]\nretries = 3",
        "[sync.a]\nupsert = { table = 't', key = 'id', columns = { api_key = '$.k' }, newer = 'at' }",
        "[provider.b]\nurl = 'ftp://api.example.com/v2'",
    ] {
        assert_eq!(last_line(lines), lines.lines().last().unwrap());
    }
    for (lines, shown) in [
        ("password = 'sesame'", "password = '******'"),
        ("passphrase = 'sesame'", "passphrase = '******'"),
        ("keys = ['sesame']", "keys = ['******']"),
        ("secret = 'ab://c/d'", "secret = '********'"),
        ("pass = 1234 5", "pass = **** *"),
        (
            "query = { appid = 'sesame', n = 50, x = [] }",
            "query = { appid = '******', n = 50, x = [] }",
        ),
        ("[provider.b]\nurl = 'ftp://me:pw@host/v2?k=v'", "url = 'ftp://*****@host/v2**=*'"),
    ] {
        assert_eq!(last_line(lines), shown);
    }
}

#[test]
fn settings_that_defeat_each_other_get_a_warning() {
    for (line, expected) in [
        ("slow_retry = { initial = '1h' }", "raise `max`"),
        ("rows = '$'\nupsert = { table = 't', key = 'id', columns = { id = 'id' } }", "constant"),
    ] {
        let warnings = parse(&format!("{API}{CALL}{line}"), &[]).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].message.contains(expected), "{warnings:?}");
    }
}

#[test]
fn an_attempt_that_would_end_before_its_call_is_refused() {
    let error = parse(&format!("{API}{CALL}attempt_timeout = '5s'"), &[]).unwrap_err();
    assert!(error.to_string().contains("before a call's `timeout` of 15s"), "{error}");
}

#[test]
fn an_empty_file_gets_a_warning() {
    assert!(parse("", &[]).unwrap().warnings[0].message.contains("nothing to do"));
}

#[test]
fn a_result_schema_is_local_and_names_the_fault() {
    let schema = ResultSchema::new(&json!({"properties": {"n": {"type": "integer"}}})).unwrap();
    assert_eq!(
        schema.check(&json::parse_stored(r#"{"n":100000000000000000001}"#).unwrap()),
        Ok(())
    );
    assert!(schema.check(&json!({"n": "x"})).unwrap_err().starts_with("at /n: "));
    assert!(ResultSchema::new(&json!({"$ref": "other.json"})).is_err());
}

#[test]
fn the_json_schema_accepts_a_whole_config_and_refuses_a_mistyped_key() {
    let schema = ResultSchema::new(&json_schema()).unwrap();
    let text = WHOLE.replace("2024-01-01T00:00:00Z", "0").replace("12345678901234567890", "");
    assert_eq!(schema.check(&toml::from_str(&text).unwrap()), Ok(()));
    assert!(schema.check(&json!({"sync": {"a": {"shedule": []}}})).is_err());
}

#[test]
fn a_file_cut_or_pierced_anywhere_gives_a_result_not_a_panic() {
    for (at, _) in WHOLE.char_indices().step_by(7) {
        for text in [&WHOLE[..at], &format!("{}é{}", &WHOLE[..at], &WHOLE[at + 1..])] {
            if let Err(error) = parse(text, &[]) {
                assert!(error.to_string().starts_with("syncfleet.toml:"));
            }
        }
    }
}
