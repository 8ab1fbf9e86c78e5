//! Creating runs.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{OperationError, audit, route};
use crate::{
    Stores,
    config::{Config, Kind, ParamsError, Task},
    entry::Entry,
    json,
    postgres::{PostgresError, Tx},
    scope,
};

const MAX_KEY_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Schedule,
    Startup,
    Manual,
    Enqueue,
}

impl Origin {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Schedule => "schedule",
            Self::Startup => "startup",
            Self::Manual => "manual",
            Self::Enqueue => "enqueue",
        }
    }
}

/// A run that has been checked against its task.
pub struct NewRun {
    pub(super) params: String,
    /// A sync's scope, or an action's lock.
    pub(super) place: Option<String>,
    idempotency_key: Option<String>,
    run_at: Option<i64>,
    options: Map<String, Value>,
}

impl NewRun {
    pub fn new(
        config: &Config,
        task: &Task,
        params: Map<String, Value>,
    ) -> Result<Self, OperationError> {
        let params = config.accept_params(task, params).map_err(|error| match error {
            ParamsError::TooLarge { .. } => OperationError::TooLarge(error.to_string()),
            _ => OperationError::Invalid(error.to_string()),
        })?;
        let place = match task.kind {
            Kind::Sync => Some(scope::scope(&task.name, &params)),
            Kind::Action => route::lock(task, &params)
                .map_err(|failure| OperationError::Invalid(failure.message))?,
        };
        let params = json::to_json(&Value::Object(params));
        Ok(Self { params, place, idempotency_key: None, run_at: None, options: Map::new() })
    }

    pub fn idempotency_key(mut self, key: Option<String>) -> Result<Self, OperationError> {
        if key
            .as_ref()
            .is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len()) || key.contains('\0'))
        {
            let rule =
                format!("an idempotency key takes 1 to {MAX_KEY_BYTES} bytes, none of them U+0000");
            return Err(OperationError::Invalid(rule));
        }
        self.idempotency_key = key;
        Ok(self)
    }

    pub fn run_at(mut self, time: Option<Timestamp>) -> Self {
        self.run_at = time.filter(|time| *time > Timestamp::now()).map(Timestamp::as_microsecond);
        self
    }

    /// Leaves out the task's `then`.
    pub fn no_then(self, on: bool) -> Self {
        self.option("no_then", on.then_some(json!(true)))
    }

    /// Ignores the watermark.
    pub fn full(self, on: bool) -> Self {
        self.option("full", on.then_some(json!(true)))
    }

    pub fn traceparent(self, traceparent: Option<&str>) -> Self {
        self.option("traceparent", traceparent.map(Value::from))
    }

    fn option(mut self, name: &str, value: Option<Value>) -> Self {
        self.options.extend(value.map(|value| (name.to_owned(), value)));
        self
    }

    fn options(&self) -> Option<String> {
        (!self.options.is_empty()).then(|| Value::from(self.options.clone()).to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Creation {
    Created(i64),
    /// This run has the idempotency key.
    Seen(i64),
    /// This run has the scope's slot, or a retry of it is executing.
    Active(i64),
    /// This run is too recent for one at start-up to be needed.
    Recent(i64),
}

impl Creation {
    pub fn run(self) -> i64 {
        let (Self::Created(run) | Self::Seen(run) | Self::Active(run) | Self::Recent(run)) = self;
        run
    }
}

/// Runs of one task, inserted in the caller's transaction and announced after it has committed.
pub struct Batch<'a> {
    task: &'a Task,
    origin: Origin,
    /// Id, due time, and scope or lock.
    queued: Vec<(i64, i64, Option<String>)>,
    unrouted: bool,
}

impl<'a> Batch<'a> {
    pub fn new(task: &'a Task, origin: Origin) -> Self {
        Self { task, origin, queued: Vec::new(), unrouted: false }
    }

    /// Answers for each run, in order. Only a sync that is wanted now, and not by `enqueue`, can be refused.
    pub async fn insert(
        &mut self,
        tx: &mut Tx,
        runs: &[NewRun],
    ) -> Result<Vec<Creation>, PostgresError> {
        if self.task.kind == Kind::Action {
            return self.insert_all(tx, runs).await;
        }
        if self.origin == Origin::Enqueue {
            self.unrouted = true;
            return self.insert_all(tx, runs).await;
        }
        let mut creations = Vec::with_capacity(runs.len());
        for run in runs {
            if run.run_at.is_some() {
                creations.extend(self.insert_all(tx, std::slice::from_ref(run)).await?);
            } else {
                creations.push(self.start_sync(tx, run).await?);
            }
        }
        Ok(creations)
    }

    async fn start_sync(&mut self, tx: &mut Tx, run: &NewRun) -> Result<Creation, PostgresError> {
        let sql = "select run_id, verdict, syncfleet.millis(date_trunc('milliseconds', clock_timestamp()))
                   from syncfleet.start_sync($1, $2, $3::jsonb, $4, $5, $6::jsonb, $7)";
        let query = sqlx::query_as(sql)
            .bind(&self.task.name)
            .bind(&run.place)
            .bind(&run.params)
            .bind(self.origin.as_str())
            .bind(&run.idempotency_key)
            .bind(run.options())
            .bind(!self.task.on_failure.is_empty());
        let (id, verdict, due): (i64, String, i64) = tx.fetch_one(query).await?;
        Ok(match verdict.as_str() {
            "seen" => Creation::Seen(id),
            "active" => Creation::Active(id),
            "recent" => Creation::Recent(id),
            _ => {
                self.queued.push((id, due, run.place.clone()));
                Creation::Created(id)
            }
        })
    }

    /// Actions go in ready for their queue. Syncs are left for routing, which gives them their turn.
    async fn insert_all(
        &mut self,
        tx: &mut Tx,
        runs: &[NewRun],
    ) -> Result<Vec<Creation>, PostgresError> {
        let sql = "select * from syncfleet.insert_runs($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let routed = self.task.kind == Kind::Action;
        let query = sqlx::query_as(sql)
            .bind(&self.task.name)
            .bind(self.origin.as_str())
            .bind(routed)
            .bind(!self.task.on_failure.is_empty())
            .bind(runs.iter().map(|run| run.params.as_str()).collect::<Vec<_>>())
            .bind(
                runs.iter().map(|run| run.place.as_deref().filter(|_| routed)).collect::<Vec<_>>(),
            )
            .bind(runs.iter().map(|run| run.idempotency_key.as_deref()).collect::<Vec<_>>())
            .bind(runs.iter().map(|run| run.run_at).collect::<Vec<_>>())
            .bind(runs.iter().map(NewRun::options).collect::<Vec<_>>());
        let rows: Vec<(i64, bool, i64)> = tx.fetch(query).await?;
        let creation = |((id, created, due), run): ((i64, bool, i64), &NewRun)| {
            if created && routed {
                self.queued.push((id, due, run.place.clone()));
            }
            if created { Creation::Created(id) } else { Creation::Seen(id) }
        };
        Ok(rows.into_iter().zip(runs).map(creation).collect())
    }

    /// Queues the runs. Call it once the transaction has committed; a coordinator mends any failure.
    pub async fn announce(self, stores: &Stores) {
        for batch in self.queued.chunks(5000) {
            let entry = |(id, due, place): &(i64, i64, Option<String>)| {
                let (scope, lock) = match self.task.kind {
                    Kind::Sync => (place.clone(), None),
                    Kind::Action => (None, place.clone()),
                };
                let task = self.task.name.clone();
                Entry { job: *id, run: *id, task, scope, lock, due: Some(*due), ..Entry::default() }
            };
            if !stores.announce(&batch.iter().map(entry).collect::<Vec<_>>()).await {
                break;
            }
        }
        while self.unrouted && route(stores, &[self.task]).await.is_ok_and(|routed| routed > 0) {}
    }
}

/// Creates all of the runs, or none if one's scope is active. `actor` is recorded for manual runs.
pub async fn create(
    stores: &Stores,
    task: &Task,
    origin: Origin,
    runs: &[NewRun],
    actor: &str,
) -> Result<Vec<Creation>, OperationError> {
    let mut tx = stores.postgres.begin().await?;
    let mut batch = Batch::new(task, origin);
    let mut creations = Vec::with_capacity(runs.len());
    for runs in runs.chunks(5000) {
        creations.extend(batch.insert(&mut tx, runs).await?);
    }
    let mut created = Vec::new();
    for (creation, run) in creations.iter().zip(runs) {
        match *creation {
            Creation::Created(id) => created.push(id),
            Creation::Active(id) => {
                tx.rollback().await;
                let scope = run.place.clone().unwrap_or_default();
                return Err(if created.contains(&id) {
                    OperationError::Invalid(format!("{scope} is asked for twice"))
                } else {
                    OperationError::Active { scope, run: id }
                });
            }
            Creation::Seen(_) | Creation::Recent(_) => {}
        }
    }
    if origin == Origin::Manual && !created.is_empty() {
        audit::record(&mut tx, actor, "run", &task.name, &created).await?;
    }
    tx.commit().await?;
    batch.announce(stores).await;
    Ok(creations)
}
