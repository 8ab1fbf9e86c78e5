//! Fan-out: turning the rows of `each` into parts, all committed at once.

use serde_json::Value;
use syncfleet_shared::{
    model::failure::{Category, Failure},
    store::postgres::Tx,
    user_sql::Sql,
    value::{
        json::{self, Map},
        scope,
        template::Context,
    },
};

use super::{Done, Job, Writes, input::parse, transaction::WriteError};
use crate::cycle::commit::{Event, Report};

const BATCH: usize = 5000;

/// Equal rows make one part.
const INSERT: &str = "
    insert into syncfleet.jobs (run_id, role, task, origin, scope, turn, call_key, key, params)
    select run.id, 'part', run.task, run.origin, run.scope, run.turn, run.call_key, part.key, part.columns::jsonb
    from syncfleet.jobs run, unnest($2::text[], $3::text[]) with ordinality part (key, columns, place)
    where run.id = $1 order by place
    on conflict do nothing";

/// The parts' columns, one JSON object to a line, which keeps a million of them small.
struct Parts {
    lines: String,
    count: usize,
    limit: usize,
    /// The rows in the unfinished chunk, and each column's values in them.
    chunk: (usize, Map),
}

impl Parts {
    fn push(&mut self, columns: &Map) -> Result<(), Failure> {
        self.count += 1;
        if self.count > self.limit {
            let message = format!(
                "`each` gives more than {} parts: use `chunk`, or raise the limit",
                self.limit
            );
            return Err(Failure::new(Category::Request, message));
        }
        json::write_object(&mut self.lines, columns);
        self.lines.push('\n');
        Ok(())
    }

    fn push_to_chunk(&mut self, row: Map, size: usize) -> Result<(), Failure> {
        for (name, value) in row {
            if let Value::Array(list) =
                self.chunk.1.entry(name).or_insert_with(|| Value::Array(Vec::new()))
            {
                list.push(value);
            }
        }
        self.chunk.0 += 1;
        if self.chunk.0 == size { self.end_chunk() } else { Ok(()) }
    }

    fn end_chunk(&mut self) -> Result<(), Failure> {
        match std::mem::take(&mut self.chunk) {
            (0, _) => Ok(()),
            (_, columns) => self.push(&columns),
        }
    }
}

impl Job {
    pub(super) async fn plan(&self) -> Result<Done, Failure> {
        self.finish(&Writes::default(), Report::of(Event::FannedOut)).await
    }

    pub(super) async fn insert_parts(
        &self,
        tx: &mut Tx,
        each: &Sql,
        context: &Context,
    ) -> Result<(), WriteError> {
        let limit = self.engine.stores.config.fleet.limits.parts;
        let mut parts = Parts { lines: String::new(), count: 0, limit, chunk: Default::default() };
        let take = |row| match self.task().chunk {
            Some(size) => parts.push_to_chunk(row, size),
            None => parts.push(&row),
        };
        each.for_each(tx.connection(), context, take).await?;
        parts.end_chunk()?;

        let mut lines = parts.lines.lines().peekable();
        while lines.peek().is_some() {
            let batch: Vec<_> = lines.by_ref().take(BATCH).collect();
            let key =
                |line: &&str| Ok(parse(line)?.as_object().map(scope::key).unwrap_or_default());
            let keys = batch.iter().map(key).collect::<Result<Vec<_>, Failure>>()?;
            tx.fetch(sqlx::query_as::<_, ()>(INSERT).bind(self.run_id()).bind(keys).bind(batch))
                .await?;
        }
        Ok(())
    }
}
