//! The runs that a tick has yet to start, kept in PostgreSQL so that any coordinator can go on.

use jiff::Timestamp;

use super::{Result, Tx, query, schedules::ScheduleRow};
use crate::{
    user_sql::{Sql, SqlError},
    value::template::Context,
};

/// The most runs that one tick may start.
pub const MOST_RUNS: i64 = 1_000_000;
/// A batch keeps its scopes locked, which the commits of their active runs must wait for.
const BATCH: usize = 200;

/// Some or all of the runs of one instant.
#[derive(sqlx::FromRow)]
pub struct TickBatch {
    #[sqlx(flatten)]
    pub row: ScheduleRow,
    instant: i64,
    next_instant: Option<i64>,
    /// Whether its scopes were locked before, and the next instant has come since.
    pub is_last_try: bool,
    /// As JSON: the schedule's params, and each run's on top of them.
    pub params: String,
    pub sets: Vec<String>,
}

const TAKEN: &str = "
    returning task, schedule as name, syncfleet.millis(instant) as instant, params, sets,
        syncfleet.millis(next_instant) as next_instant,
        (retry_at is not null and next_instant <= now()) is true as is_last_try";

impl TickBatch {
    /// The one run of a schedule that has no `when`. `next` is `None` for `on_start`.
    pub fn new(
        row: ScheduleRow,
        instant: Timestamp,
        next: Option<Timestamp>,
        params: String,
    ) -> Self {
        let (instant, next_instant) =
            (instant.as_millisecond(), next.map(Timestamp::as_millisecond));
        Self { row, instant, next_instant, is_last_try: false, params, sets: vec!["{}".into()] }
    }

    pub fn instant(&self) -> Timestamp {
        Timestamp::from_millisecond(self.instant).unwrap_or(Timestamp::MAX)
    }

    pub fn is_startup(&self) -> bool {
        self.next_instant.is_none()
    }

    /// What each batch of this tick has, as the binds that [`columns`] reads.
    fn binds(&self) -> [Option<String>; 5] {
        let (task, name, params) = (&self.row.task, &self.row.name, &self.params);
        let next = self.next_instant.and_then(|next| Timestamp::from_millisecond(next).ok());
        let [task, name, params] = [task, name, params].map(|text| Some(text.clone()));
        [task, name, Some(self.instant().to_string()), next.map(|next| next.to_string()), params]
    }

    /// Asks `when`, and stores the distinct values of the columns named in `params` as batches of
    /// this tick. Returns how many sets those are, and stops at one more than [`MOST_RUNS`].
    pub async fn ask(
        &self,
        tx: &mut Tx,
        when: &Sql,
        context: &Context,
        params: &[String],
    ) -> Result<i64, SqlError> {
        let around = |when: &str, names: &[String], first_bind| {
            // By position, since two columns may have one name. The last of them counts.
            let aliases = Vec::from_iter((0..names.len()).map(|n| format!("c{n}"))).join(", ");
            let aliases = if names.is_empty() { aliases } else { format!("({aliases})") };
            let picked = Vec::from_iter(params.iter().filter_map(|param| {
                let n = names.iter().rposition(|name| name == param)?;
                Some(format!(r#"c{n} as "{}""#, param.replace('"', r#""""#)))
            }));
            let rows = if picked.is_empty() { "1" } else { "all" };
            let (picked, columns) = (picked.join(", "), columns(first_bind));
            format!(
                r#"with syncfleet_rows {aliases} as ({when}), stored as (
                    insert into syncfleet.tick_batches (task, schedule, instant, next_instant, params, place, sets)
                    select {columns}, place, array_agg(params) from (
                        select params, (row_number() over () - 1) / {BATCH} as place from (
                            select distinct row_to_json(picked.*)::text collate "C" as params
                            from (select {picked} from syncfleet_rows limit {rows}) picked
                            limit {MOST_RUNS} + 1
                        ) sets
                    ) placed group by place
                    returning cardinality(sets) as runs
                )
                select coalesce(sum(runs), 0) from stored"#
            )
        };
        when.count_within(tx.connection(), context, &self.binds(), around).await
    }

    /// Takes the first of the batches that [`TickBatch::ask`] has stored.
    pub async fn take_first(&self, tx: &mut Tx) -> Result<Self> {
        let sql = format!(
            "delete from syncfleet.tick_batches
             where (place, id) = (
                 select place, id from syncfleet.tick_batches where place = 0 and task = $1 and schedule = $2
                   and retry_at is null order by id desc limit 1) {TAKEN}"
        );
        tx.fetch_one(query!(sqlx::AssertSqlSafe(sql), &self.row.task, &self.row.name)).await
    }

    /// Keeps the sets whose scopes were locked, to be tried again in a second.
    pub async fn put_off(&self, tx: &mut Tx, sets: &[String]) -> Result<()> {
        let sql = format!(
            "insert into syncfleet.tick_batches (sets, task, schedule, instant, next_instant, params, place, retry_at)
             values ($1, {}, 0, clock_timestamp() + interval '1 second')",
            columns(2)
        );
        let query = query!(sqlx::AssertSqlSafe(sql), sets);
        tx.execute(self.binds().into_iter().fold(query, |query, bind| query.bind(bind))).await
    }
}

fn columns(first_bind: usize) -> String {
    let types = ["text", "text", "timestamptz", "timestamptz", "text"].into_iter();
    Vec::from_iter(types.zip(first_bind..).map(|(name, n)| format!("${n}::{name}"))).join(", ")
}

/// Takes a batch of one of these tasks that no other coordinator has.
pub async fn take(tx: &mut Tx, tasks: &[&String]) -> Result<Option<TickBatch>> {
    let sql = format!(
        "delete from syncfleet.tick_batches
         where (place, id) = (
             select place, id from syncfleet.tick_batches where task = any($1) and (retry_at is null or retry_at <= now())
             order by place, id limit 1 for update skip locked) {TAKEN}"
    );
    Ok(tx.fetch(query!(sqlx::AssertSqlSafe(sql), tasks)).await?.pop())
}

/// Whether a tick of the schedule has batches that have not been tried yet.
pub async fn remain(tx: &mut Tx, row: &ScheduleRow) -> Result<bool> {
    let sql = "select from syncfleet.tick_batches where task = $1 and schedule = $2 and retry_at is null limit 1";
    Ok(!tx.fetch::<()>(query!(sql, &row.task, &row.name)).await?.is_empty())
}
