//! Upgrading from the previous release: from stores that it left, and while it runs.

mod rolling;
mod stored;
mod work;

use crate::support::*;

fn fleet(provider: &Provider) -> Builder {
    Fleet::builder(include_str!("syncfleet.toml"))
        .file("schema.sql", include_str!("schema.sql"))
        .provider(provider)
}

/// A command of the previous release.
fn previous(fleet: &Fleet, arguments: &[&str]) -> Command {
    let binary = std::env::var_os("SYNCFLEET_PREVIOUS").expect("run scripts/test-upgrade");
    fleet.equip(Command::of(binary, fleet.folder(), arguments))
}
