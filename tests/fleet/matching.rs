//! `[match]`: pairing, withdrawing, requeueing and retrying.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::future::join_all;
use sqlx::Executor;
use syncfleet_shared::{
    Stores,
    config::Config,
    observe::reports::{self, OfferFilter},
    operations::{
        OperationError,
        offers::{self, NewOffer},
    },
    value::json::parse_stored,
};

use crate::support::*;

const CONFIG: &str = r#"
[fleet]
lease = "3s"
rescan = "1s"
max_recoveries = 100

[provider.billing]
url = "${PROVIDER_URL}"
fast_retry = { calls = 1 }
slow_retry = { attempts = 1 }
breaker = { failures = 1000 }

[action.charge]
provider = "billing"
json = { group = "{{ group }}", owner = "{{ owner.id }}", member = "{{ member.id }}" }
path = "/charges"

[match.party]
sides = ["owner", "member"]
start = "charge"
requeue = ["owner"]
"#;

/// Declines the members whose id says so, and fails without a verdict for others.
async fn billing(mended: Gate) -> Provider {
    Provider::start(move |call| async move {
        match call.json()["member"].as_str().unwrap() {
            _ if mended.is_open() => StatusCode::OK,
            member if member.starts_with("declined") => StatusCode::PAYMENT_REQUIRED,
            member if member.starts_with("unknown") => StatusCode::BAD_GATEWAY,
            _ => StatusCode::OK,
        }
    })
    .await
}

struct Party {
    _processes: [Process; 2],
    fleet: Fleet,
    billing: Provider,
    mended: Gate,
}

impl Party {
    async fn start(config: &str) -> Self {
        let mended = Gate::closed();
        let billing = billing(mended).await;
        let fleet = Fleet::start(config, "", &billing).await;
        let _processes = [fleet.coordinator().await, fleet.worker().await];
        Self { _processes, fleet, billing, mended }
    }

    /// Offers a member, and gives the run of the pair that follows, once it is in `state`.
    async fn join(&self, member: &str, state: &str) -> Value {
        let before = self.fleet.count("syncfleet.runs").await;
        assert!(offer(&self.fleet, "g", "member", member).await);
        self.fleet.wait_for_count("syncfleet.runs", before + 1).await;
        let run = self.fleet.scalar("select max(id) from syncfleet.runs").await;
        self.fleet.wait_for_state(run, state).await
    }

    async fn retry(&self, run: &Value) -> Output {
        self.fleet.cli(&["retry", &run["id"].to_string()]).await
    }
}

async fn offer(fleet: &Fleet, group: &str, side: &str, id: &str) -> bool {
    fleet
        .scalar(&format!("select syncfleet.offer('party', '{group}', '{side}', '{id}', '{{}}')"))
        .await
}

async fn withdraw(fleet: &Fleet, side: &str, id: &str) -> bool {
    fleet.scalar(&format!("select syncfleet.withdraw('party', '{side}', '{id}')")).await
}

/// Every pair so far as `owner+member`, oldest first.
async fn pairs(fleet: &Fleet) -> Vec<String> {
    let pair = "concat(params #>> '{owner,id}', '+', params #>> '{member,id}')";
    fleet.scalar(&format!("select array(select {pair} from syncfleet.runs order by id)")).await
}

async fn open(fleet: &Fleet) -> Vec<String> {
    fleet
        .scalar("select array(select id from syncfleet.offers where state = 'open' order by place)")
        .await
}

#[tokio::test]
async fn the_oldest_offers_of_a_group_are_paired_with_their_data() {
    let fleet = Fleet::start(CONFIG, "", &Provider::ok().await).await;
    for (group, side, id) in
        [("h", "owner", "far"), ("g", "owner", "gone"), ("g", "owner", "z"), ("g", "owner", "a")]
    {
        assert!(offer(&fleet, group, side, id).await);
    }
    assert!(!offer(&fleet, "g", "owner", "z").await);
    assert!(withdraw(&fleet, "owner", "gone").await);
    fleet.execute(r#"select syncfleet.offer('party', 'g', 'member', 'm', '{"tags": []}')"#).await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.runs", 1).await;
    let params = json!({
        "group": "g", "owner": { "id": "z", "data": {} }, "member": { "id": "m", "data": { "tags": [] } },
    });
    assert_eq!(fleet.row("select params from syncfleet.runs").await["params"], params);
    assert!(!withdraw(&fleet, "owner", "z").await);
    assert!(!offer(&fleet, "g", "owner", "z").await);
    assert_eq!(open(&fleet).await, ["far", "a"]);
}

#[tokio::test]
async fn each_declined_card_puts_the_owner_back_at_their_old_place() {
    let party = Party::start(CONFIG).await;
    for owner in ["first", "second"] {
        offer(&party.fleet, "g", "owner", owner).await;
    }

    party.join("declined", "failed").await;
    party.join("declined", "failed").await;
    party.join("good", "succeeded").await;

    assert_eq!(pairs(&party.fleet).await, ["first+declined", "first+declined", "first+good"]);
    assert_eq!(open(&party.fleet).await, ["second"]);
}

#[tokio::test]
async fn an_unknown_outcome_requeues_nobody_and_is_retried_under_the_same_key() {
    let party = Party::start(CONFIG).await;
    offer(&party.fleet, "g", "owner", "o").await;
    let run = party.join("unknown", "failed").await;
    assert_eq!(run["error"]["uncertain"], true);
    assert!(open(&party.fleet).await.is_empty());
    assert_eq!(party.fleet.count("syncfleet.pairs where uncertain").await, 1);

    party.mended.open();
    party.retry(&run).await.ok();

    party.fleet.wait_for_count("syncfleet.runs where state = 'succeeded'", 1).await;
    assert_eq!(party.fleet.count("syncfleet.pairs where uncertain").await, 0);
    let calls = party.billing.calls();
    assert_eq!(calls[0].header("idempotency-key"), calls[1].header("idempotency-key"));
    assert!(open(&party.fleet).await.is_empty());
}

#[tokio::test]
async fn a_charge_that_went_through_requeues_nobody_though_its_sql_failed() {
    let party = Party::start(&CONFIG.replace("path =", "sql = 'select 1 / 0'\npath =")).await;
    offer(&party.fleet, "g", "owner", "o").await;

    party.join("good", "failed").await;

    assert!(open(&party.fleet).await.is_empty());
}

#[tokio::test]
async fn a_retry_takes_a_requeued_owner_back_unless_they_have_moved_on() {
    let party = Party::start(CONFIG).await;
    offer(&party.fleet, "g", "owner", "o").await;
    let first = party.join("declined-1", "failed").await;
    let second = party.join("declined-2", "failed").await;
    party.mended.open();

    party.retry(&first).await.ok();
    party.retry(&second).await.exits(1).says("offer");

    party.fleet.wait_until_idle().await;
    assert_eq!(pairs(&party.fleet).await, ["o+declined-1", "o+declined-2", "o+declined-1"]);
    assert!(open(&party.fleet).await.is_empty());
}

#[tokio::test]
async fn two_requeued_offers_wait_for_other_partners() {
    let party = Party::start(&CONFIG.replace(r#"["owner"]"#, r#"["owner", "member"]"#)).await;
    offer(&party.fleet, "g", "owner", "o").await;
    party.join("declined", "failed").await;
    party.mended.open();

    party.fleet.wait_for_count("syncfleet.offers where state = 'open' and not fresh", 2).await;
    offer(&party.fleet, "g", "owner", "p").await;
    party.fleet.wait_for_count("syncfleet.runs", 2).await;
    party.join("good", "succeeded").await;

    assert_eq!(pairs(&party.fleet).await, ["o+declined", "p+declined", "o+good"]);
}

#[tokio::test]
async fn an_open_withdrawal_blocks_no_group_and_costs_nothing_if_rolled_back() {
    let party = Party::start(CONFIG).await;
    let fleet = &party.fleet;
    offer(fleet, "g", "owner", "unsure").await;
    fleet.wait_for_count("syncfleet.offers where fresh", 0).await;
    let mut user = fleet.connect().await;
    let pid: i32 =
        sqlx::query_scalar("select pg_backend_pid()").fetch_one(&mut user).await.unwrap();
    user.execute("begin; select syncfleet.withdraw('party', 'owner', 'unsure')").await.unwrap();

    for (group, side, id) in [("g", "member", "m"), ("h", "owner", "p"), ("h", "member", "n")] {
        offer(fleet, group, side, id).await;
    }
    fleet.wait_for_count("syncfleet.runs", 1).await;
    let blocked = format!("pg_stat_activity where {pid} = any(pg_blocking_pids(pid))");
    assert_eq!(fleet.count(&blocked).await, 0);
    user.execute("rollback").await.unwrap();

    fleet.wait_for_count("syncfleet.runs", 2).await;
    assert_eq!(pairs(fleet).await, ["p+n", "unsure+m"]);
}

#[tokio::test]
async fn retention_removes_ended_offers_and_never_waiting_ones() {
    let party = Party::start(&CONFIG.replace("[fleet]", "[fleet]\nkeep = '1h'")).await;
    let fleet = &party.fleet;
    for owner in ["used", "withdrawn", "recent", "waiting"] {
        offer(fleet, "g", "owner", owner).await;
    }
    party.join("good", "succeeded").await;
    withdraw(fleet, "owner", "withdrawn").await;
    fleet
        .execute(
            "update syncfleet.offers set created_at = created_at - interval '2h', ended_at = ended_at - interval '2h';
             update syncfleet.pairs set ended_at = ended_at - interval '2h'",
        )
        .await;
    withdraw(fleet, "owner", "recent").await;

    let _coordinator = fleet.coordinator().await;

    fleet.wait_for_count("syncfleet.pairs", 0).await;
    fleet.wait_for_count("syncfleet.offers", 2).await;
    assert_eq!(fleet.count("syncfleet.offers where id in ('recent', 'waiting')").await, 2);
}

#[tokio::test]
async fn an_application_role_can_offer_and_withdraw_once_granted_and_do_nothing_else() {
    let fleet = Fleet::start(CONFIG, "", &Provider::ok().await).await;
    let role = format!("matching_{}", fleet.name());
    fleet.execute(&format!("create role {role}; grant usage on schema syncfleet to {role}")).await;
    let mut app = fleet.connect().await;
    app.execute(sqlx::AssertSqlSafe(format!("set role {role}"))).await.unwrap();
    let mut run =
        async |sql: &'static str| app.execute(sql).await.map_err(|error| error.to_string());
    let offer = "select syncfleet.offer('party', 'g', 'owner', '42', '{}')";
    assert!(run(offer).await.unwrap_err().contains("permission denied"));

    fleet
        .execute(&format!(
            "grant execute on function syncfleet.offer, syncfleet.withdraw to {role}"
        ))
        .await;

    run(offer).await.unwrap();
    run("select syncfleet.withdraw('party', 'owner', '42')").await.unwrap();
    for (sql, cause) in [
        ("table syncfleet.offers", "permission denied"),
        (
            "select syncfleet.offer('party', null, 'owner', '1')",
            "an offer's group takes 1 to 500 bytes",
        ),
        (
            "select syncfleet.offer('party', 'g', 'owner', '1', to_jsonb(repeat('x', 140000)))",
            "over the limit",
        ),
    ] {
        let error = run(sql).await.unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(fleet.count("syncfleet.offers where state = 'withdrawn'").await, 1);
}

#[tokio::test]
async fn the_operations_say_what_they_refuse_and_list_what_waits() {
    let party = Party::start(CONFIG).await;
    let config = Config::parse(CONFIG, "syncfleet.toml".as_ref()).unwrap();
    let stores = &Stores::new(config.into(), party.fleet.url(), &party.fleet.redis.url()).unwrap();
    let offer = async |side: &str, id: &str| {
        let data = parse_stored("[36893488147419103233]").unwrap();
        let offer = NewOffer { group: "g".into(), side: side.into(), id: id.into(), data };
        offers::offer(stores, "party", &offer).await
    };
    let withdraw = |id| offers::withdraw(stores, "party", "owner", id);
    for owner in ["paired", "gone", "a", "b"] {
        assert!(offer("owner", owner).await.unwrap());
    }
    let run = party.join("unknown", "failed").await;

    assert!(!offer("owner", "a").await.unwrap());
    assert!(offer("ownr", "c").await.unwrap_err().to_string().contains("did you mean `owner`"));
    assert!(matches!(offer("owner", "").await, Err(OperationError::Invalid(_))));
    withdraw("gone").await.unwrap();
    withdraw("gone").await.unwrap();
    assert!(matches!(withdraw("paired").await, Err(OperationError::Conflict(_))));
    assert!(matches!(withdraw("nobody").await, Err(OperationError::NotFound(_))));

    let mut filter = OfferFilter { limit: 1.try_into().unwrap(), ..OfferFilter::default() };
    let uncertain = reports::unknown_pairs(&stores.postgres, &filter).await.unwrap().items;
    let first = offers::open_offers(stores, &filter).await.unwrap();
    filter.cursor = first.next.map(|next| next.parse().unwrap());
    let rest = offers::open_offers(stores, &filter).await.unwrap();
    let open = first.items.iter().chain(&rest.items);
    let open: Vec<_> = open.map(|offer| (&*offer.id, offer.data.as_str())).collect();
    assert_eq!(open, [("a", "[36893488147419103233]"), ("b", "[36893488147419103233]")]);
    let ids = Vec::from_iter(uncertain[0].offers.iter().map(|offer| &offer.id));
    assert_eq!(json!([uncertain[0].run_id, ids]), json!([run["id"], ["paired", "unknown"]]));
}

const GROUPS: usize = 10;
const ROUNDS: usize = 10;
const OFFERS_A_ROUND: usize = 50;

/// Adds a round's offers to one side of one group, and withdraws some of the latest, so that
/// withdrawals race with pairing. `standing` keeps the ids that were not withdrawn, in order.
async fn fill(fleet: &Fleet, group: usize, side: &str, round: usize, standing: &mut Vec<String>) {
    let ids = (0..OFFERS_A_ROUND).map(|number| {
        let card = if side == "member" && number % 25 == 7 { "declined" } else { "ok" };
        format!("{card}/{group}/{round}.{number}")
    });
    for ids in ids.collect::<Vec<_>>().chunks(10) {
        let sql =
            "select bool_and(syncfleet.offer('party', $1, $2, id)) from unnest($3::text[]) id";
        let query = sqlx::query_scalar::<_, bool>(sql).bind(group.to_string()).bind(side).bind(ids);
        assert!(query.fetch_one(fleet.pool()).await.unwrap());
        standing.extend_from_slice(ids);
        let index = standing.len().saturating_sub(rand::random_range(1..20));
        if withdraw(fleet, side, &standing[index]).await {
            standing.remove(index);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_offers_are_paired_once_and_in_order_through_kills() {
    let billing = billing(Gate::closed()).await;
    let config = CONFIG.replace("attempts = 1 }", "attempts = 10, initial = '100ms' }");
    let fleet = Fleet::start(&config, "", &billing).await;
    let mut coordinators = join_all((0..3).map(|_| fleet.coordinator())).await;
    let mut workers = fleet.workers(2).await;

    let mut queues = vec![(Vec::new(), Vec::new()); GROUPS];
    for round in 0..ROUNDS {
        let offers = queues.iter_mut().enumerate().map(async |(group, (owners, members))| {
            let fill = |side, standing| fill(&fleet, group, side, round, standing);
            tokio::join!(fill("owner", owners), fill("member", members));
        });
        let kills = async {
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..200))).await;
            let (one, other) = (rand::random_range(0..3), rand::random_range(0..2));
            coordinators[one].kill().await;
            if round % 3 == 2 {
                workers[other].kill().await;
                workers[other] = fleet.worker().await;
            }
            coordinators[one] = fleet.coordinator().await;
        };
        tokio::join!(join_all(offers), kills);
    }
    // One snapshot, since the end of a run can make an offer fresh, and a fresh one can start a run.
    let busy = "(select from syncfleet.offers where state = 'open' and fresh
                 union all select from syncfleet.jobs where outcome is null) work";
    eventually_within(5 * DEADLINE, "the last charge", async || fleet.count(busy).await == 0).await;

    let runs = fleet.rows("select params, state, error from syncfleet.runs order by id").await;
    let waiting = fleet
        .rows("select side, id from syncfleet.offers where state = 'open' order by place")
        .await;
    for (group, (owners, members)) in queues.iter().enumerate() {
        check_group(group, owners, members, runs.as_array().unwrap(), waiting.as_array().unwrap());
    }
    let mut keys = BTreeMap::<_, BTreeSet<_>>::new();
    for call in billing.calls() {
        let key = call.header("idempotency-key").unwrap().to_owned();
        keys.entry(call.body).or_default().insert(key);
    }
    assert_eq!(keys.len(), runs.as_array().unwrap().len());
    assert!(keys.values().all(|keys| keys.len() == 1), "a pair was charged under two keys");
}

/// Each standing offer is used once or still waits, and first pairings follow the order of arrival.
fn check_group(
    group: usize,
    owners: &[String],
    members: &[String],
    runs: &[Value],
    waiting: &[Value],
) {
    let id = |offer: &Value| offer["id"].as_str().unwrap().to_owned();
    let in_group = |id: &String| id.split('/').nth(1) == Some(&group.to_string());
    let waiting = |side: &str| -> Vec<_> {
        waiting.iter().filter(|offer| offer["side"] == side).map(id).filter(in_group).collect()
    };
    let runs: Vec<_> =
        runs.iter().filter(|run| run["params"]["group"] == json!(group.to_string())).collect();
    assert!(waiting("owner").is_empty() || waiting("member").is_empty());

    let paired_members = runs.iter().map(|run| id(&run["params"]["member"]));
    assert_eq!(paired_members.chain(waiting("member")).collect::<Vec<_>>(), members);

    let (mut arrivals, mut taken) = (Vec::new(), BTreeSet::new());
    for run in runs {
        let owner = id(&run["params"]["owner"]);
        assert!(!taken.contains(&owner), "{owner} was paired twice");
        if run["state"] == "succeeded" || run["error"]["uncertain"] == true {
            taken.insert(owner.clone());
        }
        // One that is not among the owners was requeued and then withdrawn.
        if !arrivals.contains(&owner) && owners.contains(&owner) {
            arrivals.push(owner);
        }
    }
    assert_eq!(arrivals, owners[..arrivals.len()]);
    assert!(taken.iter().all(|owner| owners.contains(owner)), "a withdrawn owner was paired");
    let left: Vec<_> = owners.iter().filter(|owner| !taken.contains(*owner)).cloned().collect();
    assert_eq!(waiting("owner"), left);
}
