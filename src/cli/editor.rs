//! `schema` and `completions`: help for editors and shells. Neither needs a config.

use clap_complete::Shell;

use super::Error;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

pub fn schema() -> Result<(), Error> {
    say(format_args!("{:#}", syncfleet_shared::config::json_schema()));
    Ok(())
}

pub fn completions(args: CompletionsArgs, mut command: clap::Command) -> Result<(), Error> {
    // Written to memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "syncfleet", &mut script);
    say(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
