//! Noticing that pages or cursors have come round again.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use syncfleet_shared::value::json::Rows;

/// Pages are compared by this many items, evenly spread, and their last.
const SAMPLED_ITEMS: usize = 16;
const RECENT_PAGES: usize = 8;

/// 48 bits survive any JSON reader.
pub fn fingerprint(text: &str) -> u64 {
    shortened(Sha256::new_with_prefix(text))
}

fn shortened(hash: Sha256) -> u64 {
    hash.finalize().iter().take(6).fold(0, |mark, &byte| mark << 8 | u64::from(byte))
}

pub fn sample(items: &Rows, range: Range<usize>) -> u64 {
    let mut hash = Sha256::new_with_prefix(range.len().to_string());
    let step = range.len().div_ceil(SAMPLED_ITEMS).max(1);
    for index in range.clone().step_by(step).chain(range.last()) {
        hash.update(items.json(index));
    }
    shortened(hash)
}

/// Notices a cycle in bounded space: a short one at once, a long one when it next passes a
/// landmark, which is set at each power of two (Brent's method).
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trail {
    recent: Vec<u64>,
    landmarks: Vec<u64>,
}

impl Trail {
    pub fn revisits(&mut self, page: u32, mark: u64) -> bool {
        if self.recent.contains(&mark) || self.landmarks.contains(&mark) {
            return true;
        }
        if page.is_power_of_two() {
            self.landmarks.push(mark);
        }
        self.recent.insert(0, mark);
        self.recent.truncate(RECENT_PAGES);
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_of_any_length_is_noticed_in_bounded_space() {
        for (lead_in, cycle) in [(0, 1), (0, 3), (5, 8), (3, 9), (70, 500)] {
            let mut trail = Trail::default();
            let step = |page: u32| page.checked_sub(lead_in).map_or(page, |n| lead_in + n % cycle);
            let mark = |page| fingerprint(&step(page).to_string());
            let noticed = (1..10_000).find(|&page| trail.revisits(page, mark(page)));
            let first_repeat = lead_in.max(1) + cycle;
            let latest = if cycle <= 8 { first_repeat } else { 2 * lead_in + cycle };
            assert!((first_repeat..=latest).contains(&noticed.unwrap()), "{cycle}: {noticed:?}");
            assert!(serde_json::to_string(&trail).unwrap().len() < 400);
        }
    }
}
