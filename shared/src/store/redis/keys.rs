//! The keys that Rust names. Scripts derive the rest from these, in `lua/include/keys.lua`.

use std::sync::Arc;

#[derive(Clone)]
pub struct Keys {
    pub prefix: Arc<str>,
}

impl Keys {
    /// The two keys that every script declares.
    pub fn declared(&self, provider: &str) -> [String; 2] {
        ["budget", "absent"].map(|name| format!("{}:{{{provider}}}:{name}", self.prefix))
    }

    /// A pattern, for a person to read.
    pub fn all_of(&self, provider: &str) -> String {
        format!("{}:{{{provider}}}:*", self.prefix)
    }

    pub fn wake_channel(&self) -> String {
        format!("{}:wake", self.prefix)
    }
}
