//! The seeds whose task leaves deletions, children, bad rows and versions to its upserts.

use std::collections::BTreeSet;

use super::{
    model::{Item, Row},
    provider::Api,
};
use crate::support::Value;

pub const SCHEMA: &str = "
    create table orders (
        seed bigint, id bigint, version bigint, size integer check (size >= 0), primary key (seed, id));
    create table lines (
        seed bigint, order_id bigint, id bigint, version bigint, unit varchar(2),
        primary key (seed, order_id, id), foreign key (seed, order_id) references orders);
    create table regressions (seed bigint);
    create function note() returns trigger language plpgsql as $$
    begin
        insert into regressions values (new.seed);
        return null;
    end $$;
    create trigger note after update on orders for each row when (new.version < old.version) execute function note()";

/// What a seed has stored, as columns beside its `run`.
pub const STORED: &str = "
    array(select array[id, version] from orders where seed = run.seed) as rows,
    array(select array[id, version] from lines where seed = run.seed) as lines,
    array(select array[row -> 'id', row -> 'version'] from syncfleet.rejects where task = 'seed' || run.seed) as rejects,
    (select count(*) from regressions where seed = run.seed) as regressions";

pub fn upserts(seed: u64) -> String {
    format!(
        "rejects = 100
        params = ['seed']
        [[sync.seed{seed}.upsert]]
        table = 'orders'
        key = ['seed', 'id']
        columns = {{ seed = '{{{{ seed }}}}', id = '$.id', version = '$.version', size = '$.size' }}
        newer = 'version'
        gone = 'row.deleted'
        vanished.at_most = '100%'
        [[sync.seed{seed}.upsert]]
        table = 'lines'
        rows = '$.lines[*]'
        key = ['seed', 'order_id', 'id']
        replace = ['seed', 'order_id']
        columns = {{ seed = '{{{{ seed }}}}', order_id = '{{{{ parent.id }}}}', id = '$.id', version = '$.version', unit = '$.unit' }}
        "
    )
}

/// Makes one version of an item a row that a table refuses, in one of four ways.
pub fn spoil(item: &Item, json: &mut Value) {
    match (item.id + item.version) % 4 {
        0 => json["size"] = "large".into(),
        1 => json["size"] = (-1).into(),
        2 => json["lines"] = serde_json::json!([{ "id": null }]),
        _ => json["lines"] = serde_json::json!([{ "id": 0, "unit": "dozen" }]),
    }
}

/// Says what is wrong after any run, and after one that `is_level` with the provider.
pub fn judge(api: &mut Api, stored: &Value, is_level: bool) -> Option<String> {
    let set = |name: &str| serde_json::from_value::<BTreeSet<Row>>(stored[name].clone()).unwrap();
    let (ours, lines, rejects) = (set("rows"), set("lines"), set("rejects"));
    let before = std::mem::replace(&mut api.stored, ours.clone());
    let of_rows = BTreeSet::from_iter(ours.iter().flat_map(|&row| api.model.lines_of(row)));
    if stored["regressions"] != 0 {
        return Some("an older version replaced a newer one".into());
    } else if lines != of_rows {
        return Some(format!("the lines {lines:?} are not those of {ours:?}"));
    }
    api.settled = if is_level { api.model.versions() } else { ours.clone() };
    if !is_level {
        return None;
    }

    let theirs = api.model.rows();
    let (bad, good): (BTreeSet<_>, BTreeSet<_>) =
        theirs.iter().partition(|&&row| api.model.is_spoiled(row));
    let has = |rows: &BTreeSet<Row>, id| rows.iter().any(|row| row.0 == id);
    let of_good_ones = BTreeSet::from_iter(ours.iter().copied().filter(|row| !has(&bad, row.0)));
    let listed_rejects = BTreeSet::from_iter(rejects.into_iter().filter(|row| has(&theirs, row.0)));
    if of_good_ones != good {
        Some(format!(
            "it succeeded without {:?} and with {:?}",
            &good - &ours,
            &of_good_ones - &good
        ))
    } else if listed_rejects != bad {
        Some(format!("the rejects are {listed_rejects:?}, not {bad:?}"))
    } else {
        let lost = bad.iter().find(|row| has(&before, row.0) && !has(&ours, row.0));
        lost.map(|row| format!("{row:?} vanished for being refused"))
    }
}
