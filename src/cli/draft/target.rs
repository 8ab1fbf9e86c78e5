//! From the URL and the headers to a provider and a task's request.

use syncfleet_shared::config::{Config, Provider, Secret, names_a_credential};
use url::{Host, Position, Url};

use super::{
    names::{Names, among, snake},
    secrets::Secrets,
    spell,
};

const PAGES: &str = "page page_number page_num page_no page_index pageno";
const OFFSETS: &str = "offset skip start_at page_offset result_offset";
const CURSORS: &str = "cursor next page_token next_token next_cursor next_page_token page_cursor \
    page_after start_cursor starting_after continuation continuation_token pagination_token skiptoken";

/// Names with values that are TOML already.
pub type Settings = Vec<(String, String)>;

#[derive(Default)]
pub struct Target {
    pub task: String,
    /// What the URL calls its rows, in snake case.
    pub subject: String,
    pub provider: String,
    /// `None` if the config has the provider.
    pub url: Option<String>,
    pub provider_headers: Settings,
    pub provider_query: Settings,
    pub path: String,
    pub headers: Settings,
    pub query: Settings,
    /// The values of `query` that are no secret, as they were given.
    pub given: Vec<(String, String)>,
    pub start: Option<Start>,
}

/// The URL's own paging parameter, turned back to the beginning of the list.
#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    Page(String, u64),
    Offset(String),
    Cursor(String),
}

impl Start {
    fn of(name: &str, value: &str) -> Option<Self> {
        match (snake(name), value.parse::<u64>()) {
            (word, Ok(number)) if among(&word, PAGES) => {
                Some(Self::Page(name.into(), number.min(1)))
            }
            (word, Ok(_)) if among(&word, OFFSETS) => Some(Self::Offset(name.into())),
            (word, _) if among(&word, CURSORS) => Some(Self::Cursor(name.into())),
            _ => None,
        }
    }

    /// What the first call sends.
    pub fn param(&self) -> Option<(&str, String)> {
        match self {
            Self::Page(name, number) => Some((name, number.to_string())),
            Self::Offset(name) => Some((name, "0".into())),
            Self::Cursor(_) => None,
        }
    }
}

impl Target {
    pub fn new(
        url: &str,
        headers: &[String],
        task: Option<String>,
        config: Option<&Config>,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        // No message repeats the URL, since it may hold a credential.
        let url = Url::parse(&secrets.expand(url)?).ok();
        let url = (url.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or("give a whole URL, such as https://api.example.com/v2/products")?;
        let known = config.and_then(|config| known_provider(config, &url));
        let mut this = Self::default();
        secrets.prefix = known.map_or_else(|| provider_name(&url), |(it, _)| it.name.clone());

        for header in headers {
            this.add_header(header, known.map(|(provider, _)| provider), secrets)?;
        }
        if url.query_pairs().any(|(name, _)| secrets.is_suspect(&name)) {
            return Err("the name of a query parameter looks like a credential, and only a value can be a variable".into());
        }
        let login = if known.is_some() { String::new() } else { login(&url, secrets) };
        this.add_query(&url, known.map(|(provider, _)| provider), secrets);
        let segments = url.path().split('/').enumerate().skip(known.map_or(0, |(_, depth)| depth));
        let mut segments = Vec::from_iter(segments.map(|(at, text)| secrets.segment(text, at)));
        this.subject =
            subject(&segments).or_else(|| task.as_deref().map(snake)).unwrap_or("items".into());
        this.task = task.unwrap_or_else(|| this.subject.clone());

        if let Some((provider, _)) = known {
            this.provider = provider.name.clone();
        } else {
            let taken = config.iter().flat_map(|it| it.providers.keys().chain(it.tasks.keys()));
            let taken = taken.map(String::as_str).chain([&*this.task, "default"]);
            this.provider = Names::besides(taken).take(&secrets.prefix);
            let base = Vec::from_iter(segments.drain(..base_depth(&segments))).join("/");
            let host = &url[Position::BeforeHost..Position::AfterPort];
            this.url = Some(format!("{}://{login}{host}{base}", url.scheme()));
        }
        this.path = format!("/{}", segments.join("/"));
        Ok(this)
    }

    fn add_header(
        &mut self,
        header: &str,
        known: Option<&Provider>,
        secrets: &mut Secrets,
    ) -> Result<(), String> {
        let is_name = |name: &str| spell::key(name.trim()) == name.trim();
        let (name, value) = (header.split_once(':').filter(|(name, _)| is_name(name)))
            .ok_or("write a header as --header 'Name: ${VAR}'")?;
        let (name, value) = (name.trim().to_lowercase(), value.trim());
        let settings = if known.is_some() { &mut self.headers } else { &mut self.provider_headers };
        if settings.iter().any(|(other, _)| *other == name) {
            return Err(format!("the header `{name}` is given twice"));
        }
        if let Some(provider) = known
            && secrets.expand(value).is_ok_and(|value| sends(&provider.headers, &name, &value))
        {
            return Ok(());
        }
        let value = spell::string(&secrets.header(&name, value)?);
        settings.push((name, value));
        Ok(())
    }

    fn add_query(&mut self, url: &Url, known: Option<&Provider>, secrets: &mut Secrets) {
        let mut pairs = Vec::from_iter(url.query_pairs().into_owned());
        pairs.retain(|(name, value)| !known.is_some_and(|known| sends(&known.query, name, value)));
        let mut starts = pairs.iter().enumerate();
        if let Some((at, start)) = starts.find_map(|(at, it)| Some((at, Start::of(&it.0, &it.1)?)))
        {
            self.start = Some(start);
            pairs.remove(at);
        }
        // Those that are named as credentials go first, so that a copy of one is recognised.
        pairs.sort_by_key(|(name, _)| !names_a_credential(name));
        while let Some((name, _)) = pairs.first().cloned() {
            let (mut values, mut is_secret) = (Vec::new(), false);
            for (_, value) in pairs.extract_if(.., |(other, _)| *other == name) {
                if !value.is_empty() && (names_a_credential(&name) || secrets.is_suspect(&value)) {
                    let what = format!("the value of {} in the URL", spell::shown(&name));
                    values.push(spell::string(&secrets.lift(&value, &name, &what)));
                    is_secret = true;
                } else {
                    values.push(spell::literal(&value));
                    self.given.push((name.clone(), value));
                }
            }
            match &values[..] {
                [one] if is_secret && known.is_none() && names_a_credential(&name) => {
                    self.provider_query.push((name, one.clone()));
                }
                [one] => self.query.push((name, one.clone())),
                _ => self.query.push((name, format!("[{}]", values.join(", ")))),
            }
        }
    }
}

fn sends(settings: &[(String, Secret)], name: &str, value: &str) -> bool {
    let is_same = |secret: &Secret| secret.reveal().is_ok_and(|known| known == value);
    settings.iter().any(|(known, secret)| known.eq_ignore_ascii_case(name) && is_same(secret))
}

/// The provider whose `url` is the longest start of this one, and how many segments that covers.
fn known_provider<'c>(config: &'c Config, url: &Url) -> Option<(&'c Provider, usize)> {
    let covering = config.providers.values().filter_map(|provider| {
        let base = Url::parse(&provider.url.reveal().ok()?).ok()?;
        let logins = [url, &base].map(|url| &url[Position::BeforeUsername..Position::BeforeHost]);
        let path = base.path().trim_end_matches('/');
        let rest = url.path().strip_prefix(path)?;
        let fits = base.origin() == url.origin()
            && (logins[0].is_empty() || logins[0] == logins[1])
            && (rest.is_empty() || rest.starts_with('/'));
        fits.then(|| (&**provider, path.split('/').count()))
    });
    covering.max_by_key(|(_, depth)| *depth)
}

/// Either half may be the key.
fn login(url: &Url, secrets: &mut Secrets) -> String {
    let mut lifted = |value: &str, name| match value {
        "" => String::new(),
        _ => secrets.lift(value, name, &format!("the URL's {name}, percent-encoded")),
    };
    match (lifted(url.username(), "user"), lifted(url.password().unwrap_or_default(), "password")) {
        (user, password) if !password.is_empty() => format!("{user}:{password}@"),
        (user, _) if !user.is_empty() => format!("{user}@"),
        _ => String::new(),
    }
}

fn provider_name(url: &Url) -> String {
    let Some(Host::Domain(domain)) = url.host() else { return "api".into() };
    let mut labels = domain.trim_end_matches('.').rsplit('.').skip(1).map(snake);
    let name = labels.find(|label| !among(label, "co com org net gov ac edu"));
    name.filter(|name| spell::is_identifier(name)).unwrap_or("api".into())
}

fn is_api_root(segment: &str) -> bool {
    let version = segment.strip_prefix('v').unwrap_or(segment);
    segment == "api" || version.len() <= 3 && version.parse::<f32>().is_ok_and(f32::is_finite)
}

/// How many segments belong to the provider's `url`: the empty first one, and such as `/api/v1`.
fn base_depth(segments: &[String]) -> usize {
    let inner = segments.iter().take(segments.len().saturating_sub(1)).skip(1);
    1 + inner.take_while(|segment| is_api_root(segment) && !segment.is_empty()).count()
}

/// The last segment that reads as a name, such as `issues` in `/issues/list.json`.
fn subject(segments: &[String]) -> Option<String> {
    let stems = segments.iter().rev().filter(|it| !it.contains(['$', '%']) && !is_api_root(it));
    let mut names = stems.map(|segment| snake(segment.split('.').next().unwrap_or_default()));
    names.find(|name| {
        spell::is_identifier(name)
            && name.len() < 50
            && !among(name, "list all search index default")
    })
}
