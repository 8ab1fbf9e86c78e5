//! `syncfleet draft`: a config and its tables, from what a URL answers.
//!
//! Only `probe` calls and only `folder` touches files. What decides is pure.

mod confirm;
mod envelope;
mod fields;
mod folder;
mod key;
mod kinds;
mod listing;
mod names;
mod paging;
mod place;
mod plan;
mod probe;
mod render;
mod secrets;
mod sight;
mod signs;
mod spell;
mod tables;
mod target;
mod watermark;

use syncfleet_shared::model::{Category, Failure};

use self::{
    confirm::Trial,
    folder::Folder,
    listing::Shape,
    paging::Paging,
    plan::Plan,
    probe::Probe,
    secrets::Secrets,
    sight::Sight,
    signs::FirstPage,
    target::{Start, Target},
};
use super::{Error, Global};
use crate::terminal::{printable, say};

#[derive(clap::Args)]
pub struct Args {
    /// A URL that answers a GET with a list in JSON
    url: String,
    /// A header to send. A credential in it is written as a variable, never as it is
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The name of the sync and its table, instead of one from the URL's path
    #[arg(long, value_name = "TASK", value_parser = task_name)]
    name: Option<String>,
    /// Add the draft to the config and its `setup` file, which are created if need be
    #[arg(long)]
    write: bool,
}

fn task_name(name: &str) -> Result<String, &'static str> {
    match spell::key(name) == name && name.len() <= 100 && name != "default" {
        true => Ok(name.into()),
        false => Err("a name has up to 100 ASCII letters, digits, _ and -, and is not `default`"),
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let folder = Folder::read(&global.config).map_err(Error::usage)?;
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut secrets = Secrets::new(environment.collect(), folder.file.text());
    let target =
        Target::new(&args.url, &args.header, args.name, folder.config.as_ref(), &mut secrets);
    let target = target.map_err(Error::usage)?;
    if args.write {
        folder.check_task(&target.task).map_err(Error::usage)?;
    }

    let probe = Probe::new(folder.file.text(), &global.config, &target, &secrets);
    let mut probe = probe.map_err(Error::usage)?;
    let plan = learn(&mut probe, &target, &secrets).await;
    let plan = plan.map_err(|message| Error::failed(secrets.scrub(&message)))?;

    let (config, schema) = (render::config(&target, &plan), render::schema(&plan));
    let (config_path, schema_path) = (folder.file.path.display(), folder.schema.path.display());
    if args.write {
        plan.tables.names().try_for_each(|name| folder.check_table(name)).map_err(Error::usage)?;
        let whole = folder.config_with(&config, &secrets.environment).map_err(Error::usage)?;
        folder.write(&whole, &schema).map_err(Error::failed)?;
    }
    say(format_args!("# {config_path}\n{}{config}\n-- {schema_path}\n{schema}", folder.preamble()));

    eprintln!("drafted from {} rows; calls made: {}", plan.seen, probe.calls);
    let partial = plan.paging.note.as_ref().filter(|_| plan.paging.is_partial);
    for warning in
        partial.into_iter().chain(&plan.tables.main.key_note.map(|it| format!("the key: {it}")))
    {
        eprintln!("warning: {}", printable(warning));
    }
    if !secrets.exports.is_empty() {
        eprintln!("credentials are not written down, so before a run:");
        secrets.exports.iter().for_each(|export| eprintln!("  {export}"));
    }
    if !args.write {
        eprintln!(
            "next: the same command with --write adds this to {config_path} and {schema_path}"
        );
        return Ok(());
    }
    if folder.adopts_schema() {
        eprintln!(
            "warning: `migrate` and `dev` now apply all of {schema_path}, so it must be safe to repeat"
        );
    }
    eprintln!("wrote {config_path} and {schema_path}");
    eprintln!("next: read the comments, then `syncfleet try {}` and `syncfleet dev`", target.task);
    Ok(())
}

async fn learn(probe: &mut Probe<'_>, target: &Target, secrets: &Secrets) -> Result<Plan, String> {
    let first = probe.get(target.start.as_ref().and_then(Start::param)).await.map_err(advised)?;
    let answered = |what: String| format!("{}, with {what}", first.summary);
    let (body, subject) = (&first.body, &*target.subject);
    let content_type = first.header("content-type").unwrap_or_default();
    let listing = &Sight { body, content_type, subject, secrets }.listing().map_err(answered)?;

    let rows = &listing.rows(body).unwrap_or_default();
    let id = plan::id(body, listing, rows, subject);
    let (id, start) = (id.as_ref(), target.start.as_ref());
    let mut totals = ["x-total-count", "x-total", "total-count"].into_iter();
    let total = totals.find_map(|name| first.header(name)?.parse().ok());
    let signs = signs::read(&FirstPage { body, listing, rows, id, start, total });
    let (paging, later) = match listing.shape {
        Shape::Single => (Paging::default(), Vec::new()),
        _ => Trial { probe, target, first: &first, listing, rows, id, signs }.run().await,
    };
    Plan::new(target, body, listing, paging, &later).map_err(answered)
}

fn advised(failure: Failure) -> String {
    let advice = match failure.category {
        Category::Auth => {
            "\ncheck the credential, or give one as in --header 'Authorization: Bearer ${TOKEN}'"
        }
        Category::RateLimited | Category::Quota => {
            "\nthe provider asks for fewer calls, so try again later"
        }
        _ => "",
    };
    failure.message + advice
}
