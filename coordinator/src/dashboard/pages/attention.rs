//! What is wrong, why, and what to press.

use maud::{Markup, html};
use syncfleet_shared::{
    Stores,
    config::Config,
    observe::reports::{
        self, FailedAction, Obstacle, Provider, Reason, SyncFilter, SyncScope, Task,
    },
    store::postgres::PostgresError,
};

use super::{provider, syncs};
use crate::dashboard::{Button, Session, Tone, widgets, words};

const MOST_SCOPES: usize = 6;

pub struct Attention {
    pub workers: usize,
    obstacles: Vec<Obstacle>,
    tasks: Vec<Task>,
    scopes: Vec<SyncScope>,
    /// Whether more scopes are in trouble than are listed.
    pub more_scopes: bool,
    failed_actions: Vec<FailedAction>,
    uncertain_pairs: bool,
}

struct Concern {
    id: String,
    tone: Tone,
    what: Markup,
    why: Markup,
    remedy: Markup,
}

impl Attention {
    pub async fn read(stores: &Stores) -> Result<Self, PostgresError> {
        let pairs = reports::OfferFilter::default();
        let troubled = SyncFilter { troubled: true, ..SyncFilter::default() };
        let (obstacles, standing, tasks, mut scopes, failed_actions, uncertain) = tokio::try_join!(
            async { Ok(reports::obstacles(stores).await) },
            reports::standing(&stores.postgres),
            reports::tasks(stores),
            reports::syncs(stores, &troubled),
            reports::failed_actions(&stores.postgres),
            reports::unknown_pairs(&stores.postgres, &pairs),
        )?;
        // A sync that has yet to have its first outcome is not late.
        scopes.items.retain(|sync| {
            sync.status != "never_synced" && stores.config.tasks.contains_key(&sync.task)
        });
        scopes.items.sort_by_key(|sync| (sync.status != "failed", sync.last_success_at));
        let more_scopes = scopes.items.len() > MOST_SCOPES || scopes.next.is_some();
        scopes.items.truncate(MOST_SCOPES);
        let (workers, uncertain_pairs) = (standing.workers.len(), uncertain.total > 0);
        let scopes = scopes.items;
        Ok(Self { workers, obstacles, tasks, scopes, more_scopes, failed_actions, uncertain_pairs })
    }

    /// How many concerns there are, and their list: causes before what they cause.
    pub fn list(
        &self,
        session: &Session,
        config: &Config,
        providers: &[Provider],
    ) -> (usize, Markup) {
        let mut concerns = Vec::from_iter(self.obstacles.iter().enumerate().map(of_obstacle));
        concerns.extend(self.of_workers());
        concerns.extend(providers.iter().filter_map(|provider| of_provider(session, provider)));
        concerns.extend(self.tasks.iter().filter_map(|task| self.of_task(session, task)));
        concerns.extend(self.tasks.iter().filter_map(of_schedules));
        concerns.extend(self.of_offers());
        concerns.extend(self.of_actions(session, config));
        concerns.extend(self.scopes.iter().map(|sync| of_scope(session, config, providers, sync)));
        let list = html! {
            @if !concerns.is_empty() {
                ul #attention .card {
                    @for Concern { id, tone, what, why, remedy } in &concerns {
                        li id=(id) {
                            span.mark.(tone) {}
                            div { p.what { (what) } p.muted { (why) } }
                            div.actions { (remedy) }
                        }
                    }
                    @if self.more_scopes {
                        li #more-scopes { a href="/syncs?troubled=true" { "All stale or failing syncs" } }
                    }
                }
            }
        };
        (concerns.len(), list)
    }

    fn of_workers(&self) -> Option<Concern> {
        (self.workers == 0).then(|| Concern {
            id: "no-worker".into(),
            tone: if self.tasks.iter().any(|task| task.open_jobs > 0) {
                Tone::Bad
            } else {
                Tone::Warn
            },
            what: html! { "No worker is alive" },
            why: html! { "No job starts until there is one: " code { "syncfleet worker" } },
            remedy: html! {},
        })
    }

    fn of_task(&self, session: &Session, task: &Task) -> Option<Concern> {
        let name = &task.name;
        let (what, remedy) = if task.paused {
            ("is paused", html! { (Button::pause_or_resume(session, name, true)) })
        } else if task.open_jobs > 0 && task.workers == 0 && (self.workers > 0 || !task.known) {
            let what = if task.known { "has no worker" } else { "is not in the config" };
            (
                what,
                html! { a.button href=(words::address("/runs", &[("task", name)])) { "See runs" } },
            )
        } else {
            return None;
        };
        Some(Concern {
            id: format!("task-{name}"),
            tone: Tone::Warn,
            what: html! { (widgets::task_link(name)) " " (what) },
            why: html! {
                (words::count(task.open_jobs, "job")) " waiting"
                (if task.paused { "." } else { " for a worker that knows this task." })
            },
            remedy,
        })
    }

    fn of_offers(&self) -> Option<Concern> {
        self.uncertain_pairs.then(|| Concern {
            id: "uncertain-pairs".into(),
            tone: Tone::Bad,
            what: html! { "The outcome of a pair of offers is unknown" },
            why: html! { "Its run did not succeed, but a call may have taken effect." },
            remedy: html! { a.button href="/offers" { "See offers" } },
        })
    }

    fn of_actions(&self, session: &Session, config: &Config) -> Vec<Concern> {
        let concern = |FailedAction { task, runs, error }: &FailedAction| Concern {
            id: format!("failed-{task}"),
            tone: Tone::Bad,
            what: html! {
                (words::count(*runs, "run")) " of " (widgets::task_link(task)) " failed in the last day"
            },
            why: widgets::cause(error, 200),
            remedy: html! {
                a.button href=(words::address("/runs", &[("task", task), ("state", "failed")])) { "See runs" }
                @if config.tasks.contains_key(task) { (Button::retry_all(session, task)) }
            },
        };
        self.failed_actions.iter().map(concern).collect()
    }
}

fn of_obstacle((index, obstacle): (usize, &Obstacle)) -> Concern {
    Concern {
        id: format!("obstacle-{index}"),
        tone: Tone::Bad,
        what: html! { (obstacle.message) },
        why: html! {
            @if let Some(witnesses) = obstacle.witnesses() { "Reported by " (witnesses) ". " }
            "Work resumes unaided once that is over."
        },
        remedy: html! {},
    }
}

fn of_provider(session: &Session, provider: &Provider) -> Option<Concern> {
    let (name, waiting) = (&provider.name, provider::stoppage(provider)?);
    // Listed once, as an obstacle.
    if matches!(waiting.reason, Reason::RedisUnavailable | Reason::RedisRefuses) {
        return None;
    }
    Some(Concern {
        id: format!("stopped-{name}"),
        tone: if waiting.reason == Reason::Breaker { Tone::Bad } else { Tone::Warn },
        what: html! { b { (name) } " waits: " (widgets::waiting(waiting)) },
        why: html! {
            @if let Some(backlog) = provider.backlog.filter(|backlog| backlog.due > 0) { (words::count(backlog.due, "job")) " due. " }
            @if !provider.paused { "Work resumes unaided." }
        },
        remedy: provider::remedy(session, provider),
    })
}

fn of_schedules(task: &Task) -> Option<Concern> {
    (!task.failed_ticks.is_empty()).then(|| Concern {
        id: format!("schedule-{}", task.name),
        tone: Tone::Bad,
        what: html! { "The last tick of " (widgets::task_link(&task.name)) " failed" },
        why: html! {
            @for tick in &task.failed_ticks {
                code { (tick.schedule) } ", " (widgets::time(tick.instant)) ": "
                bdi { (words::clipped(&tick.error, 200)) } ". "
            }
        },
        remedy: html! {},
    })
}

fn of_scope(
    session: &Session,
    config: &Config,
    providers: &[Provider],
    sync: &SyncScope,
) -> Concern {
    let (tone, what) = match (sync.status.as_str(), sync.stale) {
        ("failed", _) => (Tone::Bad, "has failed"),
        (_, true) if sync.last_success_at.is_some() => (Tone::Warn, "is stale"),
        _ => (Tone::Warn, "waits for a retry"),
    };
    Concern {
        id: format!("scope-{}", sync.scope),
        tone,
        what: html! { (syncs::name(sync)) " " (what) },
        why: html! {
            @match sync.last_success_at {
                Some(time) => { "Last success " (widgets::time(time)) ". " }
                None => "No success yet. ",
            }
            @match (sync.active_run_id, sync.next_retry_at, sync.next_tick_at) {
                (Some(run), ..) => { "Run " (widgets::run_link(run)) " is active. " }
                (_, Some(time), _) => { "Next retry " (widgets::time(time)) ". " }
                (.., Some(time)) => { "Next tick " (widgets::time(time)) ". " }
                _ => "Nothing is scheduled. ",
            }
            (syncs::obstacle(config, providers, sync))
        },
        remedy: syncs::run_now(session, config, sync),
    }
}
