//! From a provider's names to ours.

use std::collections::BTreeSet;

/// PostgreSQL cuts a longer name short.
const MAX_BYTES: usize = 63;
/// Every table has these already.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

/// `nextPageURL` and `Next page-url` are both `next_page_url`. It may be empty.
pub fn snake(name: &str) -> String {
    let chars = Vec::from_iter(name.chars());
    let mut out = String::new();
    for (at, &c) in chars.iter().enumerate() {
        let before = at.checked_sub(1).map(|before| chars[before]);
        // The `s` of `userIDs` starts no word.
        let goes_on = matches!(chars[at + 1..], [a, b, ..] if a.is_lowercase() && b.is_lowercase());
        let starts_word = before.is_some_and(|before| {
            !before.is_alphanumeric() || c.is_uppercase() && (!before.is_uppercase() || goes_on)
        });
        if c.is_alphanumeric() {
            out.extend((starts_word && !out.is_empty()).then_some('_'));
            out.extend(c.to_lowercase());
        }
    }
    out
}

/// Whether `word` is among the space-separated `words`.
pub fn among(word: &str, words: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

pub fn has_word(snake: &str, words: &str) -> bool {
    snake.split('_').any(|word| among(word, words))
}

pub fn last_word(snake: &str) -> &str {
    snake.rsplit('_').next().unwrap_or(snake)
}

/// Good enough for English plurals, and harmless where it is wrong.
pub fn singular(name: &str) -> String {
    let endings = [("ies", "y"), ("sses", "ss"), ("uses", "us"), ("ches", "ch"), ("xes", "x")];
    let others = [("ss", "ss"), ("us", "us"), ("s", "")];
    let shorter = endings.iter().chain(&others).find_map(|(plural, ending)| {
        Some(format!("{}{ending}", name.strip_suffix(plural).filter(|stem| !stem.is_empty())?))
    });
    shorter.unwrap_or_else(|| name.into())
}

/// Hands out names that differ from each other, also within PostgreSQL's length.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    pub fn besides<S: Into<String>>(taken: impl IntoIterator<Item = S>) -> Self {
        Self(taken.into_iter().map(Into::into).collect())
    }

    pub fn of_columns() -> Self {
        Self::besides(SYSTEM_COLUMNS)
    }

    pub fn take(&mut self, wanted: &str) -> String {
        let wanted = if wanted.is_empty() { "field" } else { wanted };
        let mut suffix = String::new();
        for number in 2.. {
            let stem = &wanted[..wanted.floor_char_boundary(MAX_BYTES - suffix.len())];
            if self.0.insert(format!("{stem}{suffix}")) {
                return format!("{stem}{suffix}");
            }
            suffix = format!("_{number}");
        }
        wanted.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_spelling_becomes_snake_case() {
        for (name, expected) in [
            ("nextPageURL", "next_page_url"),
            ("HTMLBody", "html_body"),
            ("userIDs", "user_ids"),
            ("@odata.nextLink", "odata_next_link"),
            ("__v", "v"),
            ("Größe (cm)", "größe_cm"),
            ("%", ""),
        ] {
            assert_eq!(snake(name), expected);
        }
    }

    #[test]
    fn long_names_differ_within_the_limit() {
        let (mut names, long) = (Names::of_columns(), "é".repeat(40));

        let taken = [names.take(&long), names.take(&long), names.take("xmin")];

        assert_eq!(taken, ["é".repeat(31), "é".repeat(30) + "_2", "xmin_2".into()]);
    }
}
