//! The flags by which `runs`, `cancel` and `retry` choose runs.

use syncfleet_shared::{
    Stores,
    model::Category,
    observe::reports::{self, Param, RunFilter, Since},
};

use super::Error;

#[derive(Clone, clap::Args)]
#[group(id = "filter")]
pub struct Filter {
    /// The runs of this task
    #[arg(long)]
    task: Option<String>,
    /// The runs of this scope, such as players:league=39:season=2022
    #[arg(long)]
    scope: Option<String>,
    /// The runs with this param, as a number or as text. It may repeat
    #[arg(long, value_name = "NAME=VALUE")]
    param: Vec<Param>,
    /// The runs that were enqueued with this key
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// The runs whose error has this category, such as server or auth
    #[arg(long)]
    category: Option<Category>,
    /// The runs created since this RFC 3339 time, or within a duration such as 2h
    #[arg(long, value_name = "WHEN")]
    since: Option<Since>,
}

impl From<Filter> for RunFilter {
    fn from(Filter { task, scope, param, idempotency_key, category, since }: Filter) -> Self {
        Self { task, scope, param, idempotency_key, category, since, ..Self::default() }
    }
}

/// The task that the filter names, or else every task that `wanted` accepts. An empty filter means none.
pub async fn tasks(
    stores: &Stores,
    filter: &RunFilter,
    wanted: impl Fn(&reports::Task) -> bool,
) -> Result<Vec<String>, Error> {
    if !filter.narrows_a_task() {
        return Ok(Vec::from_iter(filter.task.clone()));
    }
    let tasks = reports::tasks(stores).await?;
    let Some(name) = &filter.task else {
        return Ok(tasks.into_iter().filter(wanted).map(|task| task.name).collect());
    };
    if !tasks.iter().any(|task| task.name == *name) {
        stores.config.task(name)?;
    }
    Ok(vec![name.clone()])
}
