//! The whole job cycle through PgBouncer's transaction mode, on a database that defaults to serializable.

use std::os::unix::fs::PermissionsExt;

use crate::{private, support::*};

const CONFIG: &str = r#"
[fleet]
rescan = "200ms"

[provider.api]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }
slow_retry = { initial = "10ms" }
breaker = { failures = 1000 }
quota = ["100000/day"]

[sync.items]
provider = "api"
schedule = [{ on_start = true }]
each = "select n from generate_series(1, 10) n"
path = "/items/{{ n }}"
rows = "$.rows[*]"
upsert = { table = "items", key = ["id"], columns = { id = "$", part = "{{ n }}" } }
then = ["count"]

[action.count]
provider = "api"
path = "/count/{{ run_id }}"
sql = "update counter set total = total + 1"
"#;

const SETUP: &str =
    "create table items (id int primary key, part int); create table counter as select 0 as total";

#[tokio::test]
async fn it_all_works_through_pgbouncer_with_serializable_as_the_default() {
    let provider = Provider::start(|call| async move {
        let status = if call.repeat == 0 && call.number % 5 == 0 {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::OK
        };
        (status, Json(json!({ "rows": [1, 2, 3] })))
    })
    .await;
    let mut fleet = Fleet::builder(CONFIG).setup(SETUP).provider(&provider).unmigrated().await;
    fleet
        .execute(&format!(
            "alter database {} set default_transaction_isolation = serializable",
            fleet.name()
        ))
        .await;
    let (_pooler, url) = pgbouncer(&fleet).await;
    fleet.set_env("DATABASE_URL", &url);

    fleet.cli(&["migrate"]).await.ok();
    let _fleet = (fleet.workers(3).await, fleet.coordinator().await, fleet.coordinator().await);
    fleet.execute("select syncfleet.enqueue('count', idempotency_key => (n % 100)::text) from generate_series(1, 200) n").await;
    crate::budget::enqueue_many(&fleet, "count", 100).await;
    fleet.redis::<()>(&["FLUSHALL"]).await;

    fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 202).await;
    assert_eq!(
        (fleet.scalar::<i32>("select total from counter").await, fleet.count("items").await),
        (201, 3)
    );
    fleet.cli(&["check"]).await.ok();
    fleet.cli(&["status"]).await.ok();
    for (name, log) in fleet.logs() {
        assert!(!log.contains("ERROR") && !log.contains("serialize"), "{name}: {log}");
    }
}

/// Fewer server connections than clients, so that they really are shared.
pub async fn pgbouncer(fleet: &Fleet) -> (Process, String) {
    let port = private::Port::reserve().unwrap();
    let (server, name, number) = (fleet.server(), fleet.name(), port.number());
    let settings = format!(
        "[databases]\n{name} = host=127.0.0.1 port={} user=postgres password={}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {number}\nunix_socket_dir =\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n",
        server.port(),
        server.password(),
    );
    let file = fleet.write("pgbouncer.ini", &settings);
    let mut arguments = vec![file.to_str().unwrap()];
    if nix::unistd::geteuid().is_root() {
        std::fs::set_permissions(fleet.folder(), std::fs::Permissions::from_mode(0o755)).unwrap();
        arguments.extend(["-u", "nobody"]);
    }
    let debian = std::path::Path::new("/usr/sbin/pgbouncer");
    let program = if debian.exists() { debian } else { "pgbouncer".as_ref() };
    let pooler = Command::of(program, fleet.folder(), &arguments).spawn();
    pooler.wait_for_log("process up").await;
    (pooler, format!("postgres://postgres@127.0.0.1:{number}/{name}"))
}
