//! Fan-out: turning the rows of `each` into parts, all committed at once.

use std::collections::HashMap;

use serde_json::Value;
use syncfleet_shared::{
    config::Config,
    model::{Failure, refusal},
    store::postgres::{Tx, commit},
    user_sql::Sql,
    value::{
        json::{self, Map},
        template::Context,
    },
};

use super::{
    inherited,
    input::{Input, parse},
};
use crate::write::WriteError;

const BATCH: usize = 5000;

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
            return Err(refusal(message));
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

pub async fn insert_parts(
    tx: &mut Tx,
    input: &Input,
    each: &Sql,
    context: &Context,
    config: &Config,
) -> Result<(), WriteError> {
    if let Some(old) = input.start.detail.retries_parts_of {
        let gone = || refusal(format!("run {old}, whose parts it retries, is no longer kept"));
        return Ok(commit::take_over_parts(tx, input.run_id(), old)
            .await?
            .then_some(())
            .ok_or_else(gone)?);
    }
    let limit = config.fleet.limits.parts;
    let mut parts = Parts { lines: String::new(), count: 0, limit, chunk: Default::default() };
    let take = |row| match input.task.chunk {
        Some(size) => parts.push_to_chunk(row, size),
        None => parts.push(&row),
    };
    each.for_each(tx.connection(), context, take).await?;
    parts.end_chunk()?;
    inherited::for_parts(tx, input, &parts.lines, &config.hash).await?;

    let (task, mut seen) = (&input.task, HashMap::new());
    let mut lines = parts.lines.lines().peekable();
    while lines.peek().is_some() {
        let batch: Vec<_> = lines.by_ref().take(BATCH).collect();
        let mut keys = Vec::with_capacity(batch.len());
        for &line in &batch {
            let Value::Object(columns) = parse(line)? else { continue };
            let key = task.key_of(&columns).map_err(refusal)?;
            // Equal keys make one part, so the second row would never be synced.
            if !task.part_key.is_empty()
                && seen.insert(key.clone(), line).is_some_and(|other| other != line)
            {
                return Err(refusal(format!(
                    "`each` gives different rows for the part {key}: add a column to `part_key`, or have it give one"
                )).into());
            }
            keys.push(key);
        }
        commit::insert_parts(tx, input.run_id(), &keys, &batch).await?;
    }
    Ok(())
}
