//! Whom `DATABASE_URL` trusts, and what of it may be shown.

use super::authority::Authority;
use crate::support::*;

#[tokio::test]
async fn no_password_in_the_url_is_shown() {
    let fleet = Fleet::builder("[action.plain]").start().await;

    for (tail, code, says) in [
        ("?sslpassword=hunter2", 0, "`sslpassword` is not supported"),
        ("?Password=hunter2", 0, "unknown name"),
        ("?sslpassword=a&hunter2", 0, "unknown name"),
        ("&password=hunter2", 2, "DATABASE_URL"),
        ("?user=app?password=hunter2", 2, "DATABASE_URL"),
    ] {
        let migrate =
            fleet.command(&["migrate"]).env("DATABASE_URL", format!("{}{tail}", fleet.url()));
        let output = migrate.output().await;
        assert!(!format!("{}{}", output.stdout, output.stderr).contains("hunter2"), "{output:?}");
        output.exits(code).says(says);
    }
}

#[tokio::test]
async fn sslrootcert_takes_the_place_of_the_systems_roots() {
    let (authority, other) = (Authority::new().await, Authority::new().await);
    let fleet = Fleet::builder("[action.plain]").database(authority.database().await).start().await;
    let (right, wrong) = (authority.path("ca.crt"), other.path("ca.crt"));
    let migrate = |host: &str, query: String, system: &str| {
        let url = format!("{}?{query}", fleet.url().replace("127.0.0.1", host));
        fleet.command(&["migrate"]).env("DATABASE_URL", url).env("SSL_CERT_FILE", system)
    };

    for mode in ["sslmode=verify-ca", "sslmode=verify-full"] {
        let refused = migrate("127.0.0.1", format!("{mode}&sslrootcert={wrong}"), &right);
        refused.output().await.exits(1).says("certificate");
        let refused = migrate("127.0.0.1", mode.into(), &right).env("PGSSLROOTCERT", &wrong);
        refused.output().await.exits(1).says("certificate");
        migrate("127.0.0.1", format!("{mode}&sslrootcert={right}"), &wrong).output().await.ok();
        migrate("127.0.0.1", mode.into(), &right).output().await.ok();
    }
    // The certificate is not for this name.
    let named = |mode: &str, roots: &str| {
        let query = format!("sslmode={mode}&sslrootcert={roots}&hostaddr=127.0.0.1");
        migrate("localhost", query, &right).output()
    };
    named("verify-ca", &right).await.ok();
    named("verify-ca", &wrong).await.exits(1).says("certificate");
    named("verify-full", &right).await.exits(1).says("not valid for name");
}

#[tokio::test]
async fn large_values_and_a_client_certificate_travel_under_sslrootcert() {
    let config = r#"
        [action.copy]
        params = ["text"]
        sql = "insert into seen select :text, client_dn from pg_stat_ssl where pid = pg_backend_pid()"
    "#;
    let authority = Authority::new().await;
    let fleet = Fleet::builder(config).database(authority.database().await);
    let mut fleet = fleet.setup("create table seen (text text, client text)").start().await;
    let [roots, certificate, key] =
        ["ca.crt", "server.crt", "server.key"].map(|f| authority.path(f));
    fleet.execute(&format!("alter system set ssl_ca_file = '{roots}'")).await;
    fleet.database.own_server().restart().await.unwrap();
    let query =
        format!("sslmode=verify-full&sslrootcert={roots}&sslcert={certificate}&sslkey={key}");
    fleet.set_env("DATABASE_URL", &format!("{}?{query}", fleet.url()));
    let _worker = fleet.worker().await;

    let line = json!({ "text": "0123456789".repeat(20_000) }).to_string();
    fleet.command(&["enqueue", "copy"]).stdin(line).output().await.ok();

    fleet
        .wait_for_count(
            "seen where text = repeat('0123456789', 20000) and client = '/CN=server'",
            1,
        )
        .await;
}
