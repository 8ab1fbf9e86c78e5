//! The paging that the draft gets, and what it says of it.

use super::{
    signs::{Signs, is_round},
    spell,
};

#[derive(Default)]
pub struct Paging {
    /// An inline table.
    pub setting: Option<String>,
    /// The query parameter that it sends.
    pub param: Option<String>,
    pub note: Option<String>,
    /// The condition of a rule that fails the sync once the list outgrows one page.
    pub guard: Option<String>,
    /// Whether a run may well read only a part of the list.
    pub is_partial: bool,
}

impl Paging {
    pub fn new(style: &str, param: Option<&str>, paths: &[(&str, &Option<String>)]) -> Self {
        Self::starting(style, param, 1, paths)
    }

    pub fn starting(
        style: &str,
        param: Option<&str>,
        start: u64,
        paths: &[(&str, &Option<String>)],
    ) -> Self {
        let mut fields = vec![("style", spell::string(style))];
        // A variable would be expanded in it.
        fields.extend(param.map(|param| ("param", spell::string(&param.replace("${", "$${")))));
        fields.extend((start != 1).then(|| ("start", start.to_string())));
        let paths =
            paths.iter().filter_map(|(name, path)| Some((*name, spell::string(path.as_ref()?))));
        fields.extend(paths);
        Self {
            setting: Some(spell::table(&fields)),
            param: param.map(Into::into),
            ..Self::default()
        }
    }

    pub fn noted(self, note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..self }
    }

    /// When no call has shown a way to a second page. `tried` says what each gave.
    pub fn unconfirmed(signs: &Signs, rows: usize, tried: &[String]) -> Self {
        let tried =
            if tried.is_empty() { String::new() } else { format!(" ({})", tried.join("; ")) };
        if let Some(more) = &signs.more {
            return Self { is_partial: true, ..Self::default() }.noted(format!(
                "This reads only the first page. There are more, as {more}, but no way to them was \
                 found{tried}. Add `paging` from the provider's docs."
            ));
        }
        if signs.idle_link.is_some() {
            let note = "A guess: all rows fit on one page, so there was no next link to try.";
            return Self::new("link", None, &[("next", &signs.idle_link)]).noted(note);
        }
        if signs.guard.is_some() {
            return Self { guard: signs.guard.clone(), ..Self::default() };
        }
        let link = Self::new("link", None, &[]);
        let doubt = match is_round(rows) {
            true => format!("{rows} rows look like a page's size"),
            false => "a second could not be ruled out".into(),
        };
        match (is_round(rows) || signs.is_undecided) && !signs.is_whole {
            true => Self { is_partial: true, ..link }.noted(format!(
                "This may read only the first page: {doubt}, and no way to more was found{tried}. \
                 Check the provider's docs."
            )),
            false => link.noted(
                "A guess: there is no sign of pages. This follows a Link header, if one comes.",
            ),
        }
    }
}
