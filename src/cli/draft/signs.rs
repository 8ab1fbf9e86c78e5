//! What a first reply shows of further pages, and the ways of paging that are worth a call.

use serde_json::Value;
use syncfleet_shared::value::json;

use super::{
    envelope::{self, Entry},
    listing::{Listing, Shape},
    names::{among, has_word, snake},
    place::Place,
    secrets::REDACTED,
    spell::{quoted, shown},
    target::Start,
};

/// What may stand beside `next` in the name of a link or a cursor.
const NEXT: &str = "next page url uri link href path odata records results cursor token offset \
    marker key id continuation after start batch";
const CURSORS: &str = "cursor after end_cursor continuation continuation_token page_token scroll_id \
    marker bookmark";
const FLAGS: &str = "has_more more has_next has_next_page has_more_pages has_more_results \
    more_results more_available more_items_in_collection truncated is_truncated";
const PAGE_COUNTS: &str = "total_pages pages page_count pages_count num_pages nb_pages \
    number_of_pages total_page last_page";
const TOTALS: &str = "total total_count total_results total_items total_records total_entries \
    total_elements total_size total_rows total_hits num_found";

#[derive(Clone, Debug, PartialEq)]
pub enum Guess {
    /// With the path of the next URL, unless the `Link` header has it.
    Link(Option<String>),
    Cursor {
        param: String,
        next: String,
        value: String,
        more: Option<String>,
    },
    Page {
        param: String,
        current: Option<u64>,
        total: Option<String>,
    },
    Offset {
        param: String,
        total: Option<String>,
    },
}

#[derive(Default)]
pub struct Signs {
    /// The likeliest first.
    pub guesses: Vec<Guess>,
    /// How the reply says that it is not the whole list.
    pub more: Option<String>,
    /// The condition of a rule that will hold once there is a second page.
    pub guard: Option<String>,
    /// The path of a next URL that is null as yet.
    pub idle_link: Option<String>,
    /// Whether a total says that these are all the rows.
    pub is_whole: bool,
    /// Whether a call that might have led to a second page settled nothing.
    pub is_undecided: bool,
}

pub struct FirstPage<'a> {
    pub body: &'a Value,
    pub listing: &'a Listing,
    pub rows: &'a [&'a Value],
    /// Where a row has its id.
    pub id: Option<&'a Place>,
    pub start: Option<&'a Start>,
    /// From a header such as `X-Total-Count`.
    pub total: Option<u64>,
}

struct Reader<'a> {
    page: &'a FirstPage<'a>,
    entries: &'a [Entry<'a>],
    rows: u64,
    signs: Signs,
}

pub fn read(page: &FirstPage) -> Signs {
    let entries = &envelope::entries(page.body, page.listing);
    let mut reader =
        Reader { page, entries, rows: page.rows.len() as u64, signs: Signs::default() };
    reader.links();
    let has_cursor = reader.cursors();
    reader.counters(has_cursor);
    reader.signs
}

/// The first value that may be a cursor.
pub fn cursor(entries: &[Entry]) -> Option<String> {
    entries.iter().filter(|entry| is_cursor(entry)).find_map(Entry::text)
}

/// Whether so many rows are likelier a page's size than a list's.
pub fn is_round(rows: usize) -> bool {
    rows.is_multiple_of(10) || rows == 25
}

fn is_next(entry: &Entry) -> bool {
    let is_plain = |name: &str| name.split('_').all(|word| among(word, NEXT));
    let says_next = |name: &str| is_plain(name) && has_word(name, "next");
    says_next(&entry.name) || is_plain(&entry.name) && says_next(&entry.place.parent().name())
}

fn is_url(entry: &Entry) -> bool {
    let starts = |text: &str| ["http://", "https://", "?"].iter().any(|it| text.starts_with(it));
    // Base64 can start with a slash too.
    let is_path = |text: &str| text.starts_with('/') && !has_word(&entry.name, "cursor token");
    entry.value.as_str().is_some_and(|text| starts(text) || is_path(text))
}

fn is_cursor(entry: &Entry) -> bool {
    let is_token = entry.name == "offset" && entry.value.is_string() && entry.count().is_none();
    let is_echo = has_word(&entry.place.parent().name(), "params parameters query request");
    (is_next(entry) || among(&entry.name, CURSORS) || is_token)
        && !(is_echo || is_url(entry) || entry.value.is_boolean() || entry.value.is_array())
}

impl<'a> Reader<'a> {
    fn named(&self, names: &str) -> Option<&'a Entry<'a>> {
        self.entries.iter().find(|entry| among(&entry.name, names) && entry.count().is_some())
    }

    fn says_more(&mut self, entry: &Entry) {
        let what = match entry.value {
            Value::Bool(_) | Value::Number(_) => json::to_text(entry.value),
            _ => "set".into(),
        };
        self.signs.more.get_or_insert(format!("{} is {what}", shown(&entry.place.path())));
    }

    fn links(&mut self) {
        for entry in self.entries {
            if is_next(entry) && is_url(entry) {
                self.signs.guesses.push(Guess::Link(Some(entry.place.path())));
                self.says_more(entry);
            }
            for link in entry.value.as_array().into_iter().flatten() {
                let has =
                    |names: [&'static str; 2]| names.into_iter().find(|it| link[it].is_string());
                if let (Some(rel), Some(url)) = (has(["rel", "relation"]), has(["href", "url"])) {
                    let path =
                        format!("{}[?@.{rel} == {}].{url}", entry.place.path(), quoted("next"));
                    self.signs.idle_link = Some(path.clone());
                    self.signs
                        .guesses
                        .extend((link[rel] == "next").then_some(Guess::Link(Some(path))));
                }
            }
        }
        let idle = || self.entries.iter().filter(|it| is_next(it) && it.value.is_null());
        let link = idle().find(|it| has_word(&it.name, "url uri link href"));
        if let Some(link) = link.or_else(|| idle().find(|it| it.name == "next")) {
            self.signs.idle_link = Some(link.place.path());
        }
    }

    /// Gives whether the reply has a place for a cursor.
    fn cursors(&mut self) -> bool {
        let flag = self.entries.iter().find(|it| among(&it.name, FLAGS) && it.value.is_boolean());
        // Some say `truncated` of a size limit, and page all the same.
        let more = flag.filter(|flag| !flag.name.contains("truncated"));
        let mut cursors = Vec::from_iter(self.entries.iter().filter(|entry| is_cursor(entry)));
        cursors.sort_by_key(|entry| (!is_next(entry), entry.text().is_none()));
        let cursor = cursors.first().copied();
        match flag {
            Some(flag) if *flag.value == true => self.says_more(flag),
            _ => self.signs.guard = more.or(cursor).map(Entry::in_rule),
        }
        let (next, value, params) = match (cursor, self.last_id()) {
            (Some(entry), _) => {
                let Some(value) = entry.text() else { return true };
                if more.is_none() {
                    self.says_more(entry);
                }
                (entry.place.path(), value.clone(), self.cursor_params(entry, &value))
            }
            (None, Some((next, value))) if more.is_some() && !self.has_counter() => {
                (next, value, vec!["starting_after".into(), "after".into()])
            }
            _ => return false,
        };
        let given = match self.page.start {
            Some(Start::Cursor(param)) => Some(param.clone()),
            _ => None,
        };
        for param in given.into_iter().chain(params) {
            let (next, value, more) = (next.clone(), value.clone(), more.map(|it| it.place.path()));
            let guess = Guess::Cursor { param, next, value, more };
            if !self.signs.guesses.contains(&guess) {
                self.signs.guesses.push(guess);
            }
        }
        cursor.is_some()
    }

    fn last_id(&self) -> Option<(String, String)> {
        let id = self.page.id.filter(|_| self.page.listing.shape != Shape::Map)?;
        let path = id.below(&format!("{}[-1]", self.page.listing.place.path()));
        Some((path, json::to_text(id.find(self.page.rows.last()?)?)))
    }

    /// `nextPageToken` usually goes back as `pageToken`.
    fn cursor_params(&self, entry: &Entry, value: &str) -> Vec<String> {
        let links = self.entries.iter().filter(|it| is_next(it) && is_url(it));
        let queries = links.filter_map(|link| Some(link.value.as_str()?.split_once('?')?.1));
        let mut pairs = queries.flat_map(|query| url::form_urlencoded::parse(query.as_bytes()));
        let linked = pairs.find(|(_, sent)| sent == value).map(|(name, _)| name.into_owned());

        let spelled = entry.place.spelled();
        let rest = spelled.strip_prefix("next").map(|rest| rest.trim_start_matches(['_', '-']));
        let rest = rest.and_then(|rest| rest.split_at_checked(1));
        let shorter = rest.map(|(first, rest)| first.to_lowercase() + rest);
        let own = if entry.name == "end_cursor" { "after" } else { spelled };
        let usual = [own, "cursor", "after"].map(String::from);
        let all = linked.into_iter().chain(shorter).chain(usual);
        all.filter(|param| !param.contains(REDACTED)).take(3).collect()
    }

    fn current_page(&self) -> Option<&'a Entry<'a>> {
        self.named("page current_page current page_number page_num page_no page_index")
    }

    fn offset(&self) -> Option<&'a Entry<'a>> {
        self.named("offset skip start start_at start_index").filter(|it| it.count() == Some(0))
    }

    fn has_counter(&self) -> bool {
        matches!(self.page.start, Some(Start::Page(..) | Start::Offset(_)))
            || self.current_page().or(self.offset()).is_some()
    }

    fn counters(&mut self, has_cursor: bool) {
        let (current, offset, rows) = (self.current_page(), self.offset(), Some(self.rows));
        // A total that is below the number of rows in hand can only count pages. So does a
        // total of 1 beside a `current`.
        let few = self.named("total").filter(|it| current.is_some() && it.count() < rows);
        let is_paired = current.is_some_and(|it| it.name == "current");
        let few = few.or(self.named("total").filter(|it| is_paired && it.count() == Some(1)));
        let pages = self.named(PAGE_COUNTS).or(few);
        let counts = self.entries.iter().filter(|it| it.count() > rows);
        let total = self.named(TOTALS).filter(|it| it.count() >= rows);
        let total = total.or(counts.into_iter().find(|it| among(&it.name, "count results_count")));
        if let Some(pages) = pages.filter(|it| it.count() <= Some(1)) {
            self.signs.guard.get_or_insert(format!("{} | int > 1", pages.in_rule()));
        }
        if let Some(total) = total.filter(|it| it.count() == rows) {
            let listed = self.page.listing.place.below("body");
            self.signs
                .guard
                .get_or_insert(format!("{} | int > {listed} | length", total.in_rule()));
        }
        let total = total.filter(|it| it.count() > rows);
        if let Some(entry) = total.or(pages.filter(|it| it.count() > Some(1))) {
            self.says_more(entry);
        }
        if let Some(total) = self.page.total.filter(|total| *total > self.rows) {
            self.signs.more.get_or_insert(format!("a header counts {total} rows"));
        }
        self.signs.is_whole = self.page.total == rows;

        // A count that equals this page's rows may be of them, and would end the paging early.
        let pages = pages.filter(|it| it.count() != rows || it.name.contains("pages"));
        let by_page = |param: &str| Guess::Page {
            param: param.into(),
            current: current.and_then(Entry::count).filter(|number| *number <= 1),
            total: pages.map(|it| it.place.path()),
        };
        // A bare `count` can be capped or estimated, so an empty page is the surer end.
        let total = total.filter(|it| has_word(&it.name, "total")).map(|it| it.place.path());
        let by_offset = |param: &str| Guess::Offset { param: param.into(), total: total.clone() };
        let echoed =
            current.map(|it| it.place.spelled()).filter(|it| snake(it).starts_with("page"));
        let is_cut = self.signs.more.is_some();
        let guesses = match (self.page.start, offset) {
            (Some(Start::Page(param, _)), _) => vec![by_page(param)],
            (Some(Start::Offset(param)), _) => vec![by_offset(param)],
            (_, Some(offset)) if current.is_none() => vec![by_offset(offset.place.spelled())],
            _ if current.or(pages).is_some() => {
                let others = echoed.filter(|param| *param != "page");
                others.into_iter().chain(["page"]).map(by_page).collect()
            }
            _ if !is_cut && (has_cursor || self.signs.idle_link.is_some()) => Vec::new(),
            _ if is_cut || is_round(self.page.rows.len()) => {
                vec![by_page("page"), by_offset("offset")]
            }
            _ => vec![by_page("page")],
        };
        self.signs.guesses.extend(guesses);
    }
}
