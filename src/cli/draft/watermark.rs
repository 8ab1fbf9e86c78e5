//! Whether a run can ask for only what changed. It takes a URL that shows how.

use super::{
    kinds::{Kind, is_time, is_unix_time},
    names::{among, has_word, snake},
    spell,
    tables::Version,
};

const CHANGES: &str = "updated modified changed edited update";
const FROM: &str = "since after from min gt gte";

pub struct Watermark {
    /// An inline table.
    pub setting: String,
    /// The query parameter that takes it. Without one, it is only a suggestion.
    pub param: Option<String>,
}

/// `query` is the URL's own.
pub fn find(version: &Version, query: &[(String, String)]) -> Option<Watermark> {
    // The watermark goes out as the rows spell it, so the URL must have spelled it alike.
    let is_alike = |value: &str| match version.kind {
        Kind::Time => is_time(value),
        _ => value.len() == version.example.len() && value.parse().is_ok_and(is_unix_time),
    };
    let is_single = |name: &str| query.iter().filter(|(other, _)| other == name).count() == 1;
    let given = query
        .iter()
        .find(|(name, value)| names_a_start(name) && is_single(name) && is_alike(value));
    let mut fields = vec![("path", spell::string(&version.path))];
    fields.extend(given.map(|(_, start)| ("start", spell::literal(start))));
    fields.push(("overlap", spell::string("5m")));
    let param = given.map(|(name, _)| name.clone());
    version.kind.is_time().then(|| Watermark { setting: spell::table(&fields), param })
}

/// Such as `since` and `updated_at[gte]`, but not `created_after`.
fn names_a_start(name: &str) -> bool {
    let name = snake(name);
    among(&name, "since") || has_word(&name, CHANGES) && has_word(&name, FROM)
}
