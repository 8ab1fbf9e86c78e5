//! What PostgreSQL knows of why work may wait: pauses, holds, quotas and the live workers.

use serde::Deserialize;

use super::read;
use crate::{
    postgres::{Postgres, Result, query},
    redis::{Budget, Spent},
};

#[derive(Default, Deserialize)]
pub struct Standing {
    paused: Vec<String>,
    holds: Vec<Hold>,
    quotas: Vec<Quota>,
    /// Each live worker's tasks, and whether it has room.
    pub workers: Vec<(Vec<String>, bool)>,
}

#[derive(Deserialize)]
struct Hold {
    provider: String,
    hold_until_ms: i64,
    hold_reason: String,
}

#[derive(Deserialize)]
struct Quota {
    provider: String,
    quota: String,
    window_end_ms: i64,
    spent: f64,
}

pub async fn standing(postgres: &Postgres) -> Result<Standing> {
    let sql = "
        select json_build_object(
            'paused', array(select name from syncfleet.pauses where paused),
            'holds', array(select to_json(budgets) from syncfleet.budgets),
            'quotas', array(select to_json(quotas) from syncfleet.quotas),
            'workers', array(
                select json_build_array(tasks, running < concurrency) from syncfleet.workers where expires_at > now()))";
    Ok(read::json(postgres, query!(sql)).await?.pop().unwrap_or_default())
}

impl Standing {
    pub fn budget(&self, provider: &str) -> Budget {
        let mut budget = Budget::default();
        if let Some(hold) = self.holds.iter().find(|hold| hold.provider == provider) {
            (budget.hold_until, budget.hold_reason) =
                (hold.hold_until_ms, hold.hold_reason.clone());
        }
        for saved in self.quotas.iter().filter(|quota| quota.provider == provider) {
            let spent = Spent { spent: saved.spent, window_end: saved.window_end_ms };
            budget.quotas.insert(saved.quota.clone(), spent);
        }
        budget
    }

    /// For a provider or a task.
    pub fn is_paused(&self, name: &str) -> bool {
        self.paused.iter().any(|paused| paused == name)
    }

    /// Whether a live worker has the task.
    pub fn is_served(&self, task: &str) -> bool {
        self.workers.iter().flat_map(|(tasks, _)| tasks).any(|known| known == task)
    }
}
