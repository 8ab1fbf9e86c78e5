//! A time is stored as what it means, or refused with its column named.

use crate::{
    support::*,
    upserts::{upserter, write},
};

/// Each case is a value's JSON, and the time that it gives or the words that refuse it.
async fn expect(kind: &str, cases: &[(&str, Result<&str, &str>)]) {
    let database = Database::create().await;
    let schema = "create domain moment as timestamptz; create table t (id int primary key, due";
    database.execute(&format!("{schema} {kind})")).await;
    let (upserter, mut wrong) = (upserter("t", &["id"], &["due"]), Vec::new());
    for (value, expected) in cases {
        match (
            write(&database, &upserter, &format!(r#"[{{"id":1,"due":{value}}}]"#)).await,
            expected,
        ) {
            (Ok(()), Ok(time)) if database.count(&format!("t where due = '{time}'")).await == 1 => {
            }
            (Err(error), Err(words)) if error.contains("`due`") && error.contains(words) => {}
            (Ok(()), _) => wrong.push(format!("{value} gave {}", database.row("table t").await)),
            (Err(error), _) => wrong.push(format!("{value}: {error}")),
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn the_size_of_a_unix_time_gives_its_unit_or_it_is_refused() {
    let cases = [
        ("0", Ok("1970-01-01Z")),
        ("-86400.5", Ok("1969-12-30 23:59:59.5Z")),
        ("1.7092872e9", Ok("2024-03-01 10:00Z")),
        (r#""1709287200""#, Ok("2024-03-01 10:00Z")),
        ("1709287200123", Ok("2024-03-01 10:00:00.123Z")),
        (r#""1709287200123456""#, Ok("2024-03-01 10:00:00.123456Z")),
        ("1709287200123456000", Ok("2024-03-01 10:00:00.123456Z")),
        ("-631152000000", Ok("1950-01-01Z")),
        ("4102444800", Ok("2100-01-01Z")),
        ("32503680000", Ok("3000-01-01Z")),
        ("99999999999", Ok("5138-11-16 09:46:39Z")),
        ("253402300799", Ok("9999-12-31 23:59:59Z")),
        ("253402300799999", Ok("9999-12-31 23:59:59.999Z")),
        ("-62135596800", Ok("0001-01-01Z")),
        ("157766400000", Err("unix_time('ms')")),
        ("-31536000000", Err("unix_time('ms')")),
        (r#""157766400000000""#, Err("unix_time('us')")),
        ("20240301100000", Err("may be")),
        ("638448840000000000", Err("ticks")),
        ("20240301", Err("| string")),
        (r#""20240301""#, Ok("2024-03-01Z")),
        ("1e30", Err("out of range")),
    ];
    expect("timestamptz", &cases).await;
}

#[tokio::test]
async fn a_zone_means_what_its_writer_meant() {
    let cases = [
        (r#""2024-03-01 10:00:00 GMT+2""#, Ok("2024-03-01 08:00Z")),
        (r#""2024-03-01T10:00:00utc-5""#, Ok("2024-03-01 15:00Z")),
        (r#""March 1, 2024 10:00 AM UTC +05:30""#, Ok("2024-03-01 04:30Z")),
        (r#""Fri Mar 01 2024 10:00:00 GMT+0200 (Eastern European Time)""#, Ok("2024-03-01 08:00Z")),
        (r#""Fri Mar 01 2024 10:00:00 GMT-0300 (GMT-03:00)""#, Ok("2024-03-01 13:00Z")),
        (r#""Fri Mar 01 10:00:00 GMT+02:00 2024""#, Ok("2024-03-01 08:00Z")),
        (r#""2024-03-01 10:00 Etc/GMT+2""#, Ok("2024-03-01 12:00Z")),
        (r#""2024-03-01 10:00 America/Port-au-Prince""#, Ok("2024-03-01 15:00Z")),
        (r#""2024-03-01 10:00 EST5EDT""#, Ok("2024-03-01 15:00Z")),
        (r#""01-Mar-2024 10:00 PST""#, Ok("2024-03-01 18:00Z")),
        (r#""infinity""#, Ok("infinity")),
        (r#""2024-03-01 10:00 CET+1""#, Err("several meanings")),
        (r#""2024-03-01 10:00 IST""#, Err("several meanings")),
        (r#""now""#, Err("no fixed time")),
        (r#""Yesterday 10:00""#, Err("no fixed time")),
    ];
    expect("moment", &cases).await;
}

#[tokio::test]
async fn a_timestamp_without_zone_holds_utc() {
    let cases = [
        (r#""2024-03-01 10:00""#, Ok("2024-03-01 10:00")),
        (r#""2024-03-01T10:00:00Z""#, Ok("2024-03-01 10:00")),
        (r#""Fri Mar 01 10:00:00 +0000 2024""#, Ok("2024-03-01 10:00")),
        (r#""2024-03-01T10:00:00.5+05:30""#, Ok("2024-03-01 04:30:00.5")),
        (r#""2024-03-01 23:00 UTC-5""#, Ok("2024-03-02 04:00")),
        (r#""Fri, 01 Mar 2024 10:00:00 EST""#, Ok("2024-03-01 15:00")),
        (r#""2024-03-01 10:00 Europe/Paris""#, Err("use timestamptz")),
        ("1709287200000", Ok("2024-03-01 10:00")),
    ];
    expect("timestamp", &cases).await;
}

#[tokio::test]
async fn dates_and_lists_follow_the_same_rules() {
    let cases = [
        (r#"[20240301, 1709287200, "1709287200000"]"#, Ok("{2024-03-01,2024-03-01,2024-03-01}")),
        (r#"["2024-03-01T23:00:00-05:00", "2024-03-01 10:00 IST"]"#, Ok("{2024-03-01,2024-03-01}")),
        (r#"["today"]"#, Err("no fixed time")),
        ("[157766400000]", Err("unix_time")),
    ];
    expect("date[]", &cases).await;
}

#[tokio::test]
async fn a_guess_is_stored_with_one_warning_that_names_its_column() {
    let config = r#"
        provider.api = { url = "${PROVIDER_URL}" }
        [sync.bills]
        provider = "api"
        path = "/"
        rows = "$[*]"
        [sync.bills.upsert]
        table = "bills"
        key = ["id"]
        columns = { id = "$.id", due = "$.due", sent = "$.sent", seen = "now" }"#;
    let schema =
        "create table bills (id numeric(3,1) primary key, due date, sent timestamptz, seen date)";
    let body = r#"[{"id": 1.01, "due": "03/04/2024", "sent": "2024-03-01 10:00 CST"}]"#;
    let provider = Provider::start(move |_| async move { body }).await;
    let fleet = Fleet::start(config, schema, &provider).await;
    let mut worker = fleet.worker().await;

    for _ in 0..2 {
        fleet.wait_for_state(fleet.run("bills", &[]).await, "succeeded").await;
    }

    worker.terminate().await;
    assert_eq!(fleet.count("bills where due = '2024-03-04' and seen is not null").await, 1);
    for column in ["id", "due", "sent"] {
        let warnings = worker.log().matches(&format!("column `{column}` of `bills`")).count();
        assert_eq!(warnings, 1, "{}", worker.log());
    }
    fleet.cli(&["try", "bills"]).await.ok().says("column `due`");
}
