//! `syncfleet demo`: the whole football sync, with nothing to set up.

use std::path::PathBuf;

use syncfleet_shared::shutdown;

use super::Error;
use crate::dev::demo::{self, Demo};

#[derive(clap::Args)]
pub struct Args {
    /// Answer from the recorded API-Football bodies in this folder, not from an invented league
    #[arg(long, value_name = "DIR")]
    recordings: Option<PathBuf>,
    /// Stay up afterwards, and print the dashboard's address
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let shutdown = shutdown::on_signal().map_err(Error::failed)?;
    let played = shutdown.run_until_cancelled(async {
        let mut demo = Demo::start(args.recordings.as_deref()).await?;
        let outcome = demo.play().await;
        Ok::<_, Error>((demo, outcome))
    });
    let (demo, outcome) = played.await.ok_or_else(|| Error::failed("interrupted"))??;

    if args.keep {
        demo.invite();
        shutdown.cancelled().await;
    }
    Ok(outcome?)
}

impl From<demo::Error> for Error {
    fn from(error: demo::Error) -> Self {
        match error {
            demo::Error::Recordings(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }
}
