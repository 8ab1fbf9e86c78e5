//! Noticing that files were edited.

use std::{path::PathBuf, time::Duration};

const POLL: Duration = Duration::from_millis(200);

/// Files, each with what it held when it was last taken in. `None` if it could not be read.
pub struct Changes(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Changes {
    pub fn of(path: PathBuf) -> Self {
        let mut changes = Self(Vec::new());
        changes.also(path);
        changes
    }

    /// Watches this file too, from now on.
    pub fn also(&mut self, path: PathBuf) {
        if self.0.iter().all(|(known, _)| *known != path) {
            let content = std::fs::read(&path).ok();
            self.0.push((path, content));
        }
    }

    /// Waits until one has changed and then stayed so for a moment, since editors save in steps.
    pub async fn next(&mut self) {
        let mut before = self.0.clone();
        loop {
            tokio::time::sleep(POLL).await;
            let read = |(path, _): &(PathBuf, _)| (path.clone(), std::fs::read(path).ok());
            let now = Vec::from_iter(self.0.iter().map(read));
            if now == before && now != self.0 {
                self.0 = now;
                return;
            }
            before = now;
        }
    }
}
