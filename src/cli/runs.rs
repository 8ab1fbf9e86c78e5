//! `syncfleet runs`: the history, newest first.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use syncfleet_shared::observe::reports::{self, Limit, Run, RunFilter, RunState};

use super::{
    Error, Global,
    filter::Filter,
    table::{Table, brief, or_none, relative, say_json, say_sections, took},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
    /// The runs in this state
    #[arg(long, value_parser = state())]
    state: Option<RunState>,
    /// How many runs to list, up to 200
    #[arg(long, default_value = "50", value_parser = clap::value_parser!(i64).try_map(Limit::try_from))]
    limit: Limit,
    /// Go on from where an earlier list ended
    #[arg(long)]
    cursor: Option<i64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn state() -> impl TypedValueParser<Value = RunState> {
    PossibleValuesParser::new(RunState::ALL.map(RunState::as_str))
        .try_map(|name| serde_json::from_value::<RunState>(name.into()))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let Args { filter, state, limit, cursor, json } = args;
    let stores = global.stores().await?;
    let runs =
        reports::runs(&stores.postgres, &RunFilter { state, cursor, limit, ..filter.into() })
            .await?;
    if json {
        return say_json(&runs);
    }
    let headings =
        ["run", "task", "state", "origin", "created", "took", "parts", "calls", "rows", "error"];
    let mut table = Table::new(&headings);
    for run in &runs.items {
        table.row(&[
            &run.id,
            run.scope.as_ref().unwrap_or(&run.task),
            &run.state,
            &run.origin,
            &relative(run.created_at),
            &or_none(run.started_at.map(|start| took(start, run.finished_at))),
            &or_none(parts(run)),
            &run.calls,
            &run.rows,
            &or_none(run.error.as_ref().map(brief)),
        ]);
    }
    say_sections([
        table.render().or(Some("No runs.".into())),
        runs.next.as_ref().map(|next| {
            format!(
                "{} of {} runs. For older runs, add --cursor {next}",
                runs.items.len(),
                runs.total()
            )
        }),
    ]);
    Ok(())
}

/// Such as `18/20, 1 failed`.
pub fn parts(Run { parts, .. }: &Run) -> Option<String> {
    let failed =
        if parts.failed > 0 { format!(", {} failed", parts.failed) } else { String::new() };
    (parts.total > 0).then(|| format!("{}/{}{failed}", parts.succeeded, parts.total))
}
