//! What a sync's scopes and parts are called, where the config has a say in that.

use super::{Task, suggest};
use crate::value::{json::Map, scope};

impl Task {
    /// What the scope of these params was called before the sync was renamed.
    pub fn former_scope(&self, params: &Map) -> Option<String> {
        self.renamed_from.as_ref().map(|former| scope::scope(former, params))
    }

    /// The key of the part that has these columns.
    pub fn key_of(&self, columns: &Map) -> Result<String, String> {
        if self.part_key.is_empty() {
            return Ok(scope::key(columns));
        }
        let column = |name: &String| match columns.get(name) {
            Some(value) => Ok((name.clone(), value.clone())),
            None => Err(no_key_column(name, columns.keys())),
        };
        Ok(scope::key(&self.part_key.iter().map(column).collect::<Result<_, _>>()?))
    }
}

pub(super) fn no_key_column<'a>(
    name: &str,
    columns: impl IntoIterator<Item = &'a String>,
) -> String {
    format!("`each` has no column `{name}` for `part_key`{}", suggest(name, columns))
}
