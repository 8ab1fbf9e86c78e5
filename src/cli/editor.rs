//! `schema` and `completions`: help for editors and shells. Neither needs a config.

use clap_complete::Shell;

use super::Error;
use crate::terminal::say;

pub fn schema() -> Result<(), Error> {
    say(format_args!("{:#}", syncfleet_shared::config::json_schema()));
    Ok(())
}

pub fn completions(shell: Shell, mut command: clap::Command) -> Result<(), Error> {
    // Written to memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "syncfleet", &mut script);
    say(String::from_utf8_lossy(&script).trim_end());
    Ok(())
}
