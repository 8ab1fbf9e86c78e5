//! What every list has: a total, a filter and paging.

use maud::{Markup, html};
use serde::Deserialize;
use syncfleet_shared::observe::reports::{Limit, List, RunFilter, Total};

use super::{extract::Fields, given, words};
use crate::api::problem::Problem;

/// To go beside a heading.
pub fn total<T>(list: &List<T>, noun: &str) -> Markup {
    html! { " " span.total { (list.total().of(noun)) } }
}

/// A form with one search box. It keeps those of `kept` that are not empty.
pub fn filters(
    path: &str,
    kept: &[(&str, &str)],
    search: &str,
    hint: &str,
    choices: Markup,
) -> Markup {
    html! {
        form #filters action=(path) role="search" {
            input name="search" type="search" aria-label="Search" placeholder=(hint) value=(search);
            (choices)
            @for (name, value) in kept.iter().filter(|(_, value)| !value.is_empty()) {
                input type="hidden" name=(name) value=(value);
            }
            button { "Filter" }
        }
    }
}

/// `any` labels no choice. One that is `chosen` and not among the `options` is added to them.
pub fn choice<'a>(
    name: &str,
    any: &str,
    options: impl IntoIterator<Item = &'a str>,
    chosen: &'a str,
) -> Markup {
    let mut options = Vec::from_iter(options);
    options.extend(Some(chosen).filter(|it| !it.is_empty() && !options.contains(it)));
    html! {
        select name=(name) aria-label=(words::capitalized(name)) {
            option value="" { (any) }
            @for option in options { option value=(option) selected[option == chosen] { (option) } }
        }
    }
}

/// Links to the first page, if this is another, and to the next. The address has the cursor as `name`.
pub fn pager<T>(
    path: &str,
    kept: &[(&str, &str)],
    name: &str,
    is_first: bool,
    list: &List<T>,
) -> Markup {
    pager_to(path, kept, name, is_first, list.next.as_deref())
}

/// As [`pager`], given the next page's cursor.
pub fn pager_to(
    path: &str,
    kept: &[(&str, &str)],
    name: &str,
    is_first: bool,
    next: Option<&str>,
) -> Markup {
    let from = |cursor| words::address(path, &[kept, &[(name, cursor)]].concat());
    html! {
        nav.pager aria-label="Pages" {
            @if !is_first { a.button href=(from("")) { "First page" } }
            @if let Some(next) = next { a.button rel="next" href=(from(next)) { "Next page" } }
        }
    }
}

/// The search and the page of a list that is read whole.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Browsing {
    search: String,
    /// How many items come before the page.
    cursor: usize,
}

impl Browsing {
    /// The page of those items whose `text` has the search in it, in any case.
    pub fn page<T>(&self, mut items: Vec<T>, text: impl Fn(&T) -> String) -> List<T> {
        let search = self.search.trim().to_lowercase();
        items.retain(|item| text(item).to_lowercase().contains(&search));
        let (limit, total) =
            (Limit::default(), Total { count: items.len() as i64, is_capped: false });
        let rest = items.split_off(self.cursor.min(items.len()));
        List::page(rest, limit, total, |_| (self.cursor + limit.items()).to_string())
    }

    pub fn filters(&self, path: &str, hint: &str) -> Markup {
        filters(path, &[], &self.search, hint, html! {})
    }

    pub fn pager<T>(&self, path: &str, list: &List<T>) -> Markup {
        pager(path, &[("search", &self.search)], "cursor", self.cursor == 0, list)
    }
}

/// What narrows a task's runs, as an address or a form has it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Narrowing {
    pub scope: String,
    pub search: String,
    pub category: String,
    pub since: String,
}

impl Narrowing {
    pub fn of(fields: &Fields) -> Self {
        let [scope, search, category, since] =
            Self::default().fields().map(|(name, _)| fields.get(name).to_owned());
        Self { scope, search, category, since }
    }

    pub fn fields(&self) -> [(&'static str, &str); 4] {
        let Self { scope, search, category, since } = self;
        [("scope", scope), ("search", search), ("category", category), ("since", since)]
    }

    pub fn filter(&self) -> Result<RunFilter, Problem> {
        if self.fields().iter().any(|(_, value)| value.contains('\0')) {
            return Err(Problem::malformed("a filter cannot contain U+0000"));
        }
        Ok(RunFilter {
            scope: given(&self.scope),
            search: given(&self.search),
            category: given(&self.category)
                .map(|it| it.parse())
                .transpose()
                .map_err(Problem::malformed)?,
            since: given(&self.since)
                .map(|it| it.parse())
                .transpose()
                .map_err(Problem::malformed)?,
            ..RunFilter::default()
        })
    }
}
