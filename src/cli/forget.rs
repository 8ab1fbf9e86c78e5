//! `syncfleet forget`: the end of a scope that is no longer synced.

use syncfleet_shared::operations::{self, Forgotten};

use super::{Error, Global, run::params, table::say_json};
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// A sync of the config, or a task that was removed from it
    task: String,
    /// The scope's params, as for `run`. Without them, every scope of a removed task goes
    #[arg(value_name = "NAME=VALUE")]
    params: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let stores = global.fitting_stores().await?;
    let params = params(&args.params, stores.config.fleet.limits.depth)?;
    let forgotten = operations::forget(&stores, &args.task, params, &global.actor()).await?;
    if args.json {
        return say_json(&forgotten);
    }
    let Forgotten { scopes, watermarks, cancelled } = forgotten;
    let counts = format!("(watermarks: {watermarks}, runs cancelled: {})", cancelled.len());
    say(match &scopes[..] {
        [] => format!("{} has no scope left", args.task),
        [scope] => format!("forgot {scope} {counts}"),
        _ => format!("forgot {} scopes {counts}", scopes.len()),
    });
    Ok(())
}
