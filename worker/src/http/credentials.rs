//! A provider's address, headers and query, expanded once and again when a file changes.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use syncfleet_shared::{
    config::{Provider, Secret, Task},
    locked,
    model::Failure,
    value::template::Variable,
};
use url::Url;

use super::{
    redact::Redactor,
    refusal::{header, refusal},
};

/// A path segment this long in a provider's `url` is taken for a token, as in chat webhooks.
const MIN_TOKEN_SEGMENT: usize = 20;

pub struct Credentials {
    /// Without user, password or query, which have moved to the fields below.
    pub base: Url,
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    pub redactor: Redactor,
}

impl Credentials {
    pub fn read(provider: &Provider) -> Result<Self, Failure> {
        let base = http_url(&provider.url, "url")?;
        let mut this = Self {
            query: base.query_pairs().into_owned().collect(),
            base,
            headers: HeaderMap::new(),
            redactor: Redactor::default(),
        };
        this.take_login()?;
        this.base.set_query(None);
        this.base.set_fragment(None);
        this.hide_address(&provider.url);

        for (name, secret) in &provider.headers {
            this.redactor.add_variables(&format!("headers.{name}"), [secret.parts()]);
            this.set_header(name, &reveal(secret)?)?;
        }
        for (name, secret) in &provider.query {
            this.redactor.add_variables(&format!("query.{name}"), [secret.parts()]);
            this.query.push((name.clone(), reveal(secret)?));
        }
        for (name, value) in &this.query {
            this.redactor.add_field(name, value);
        }
        this.redactor.add_variables("sign", provider.sign.as_ref().map(Secret::parts));
        if let Some(oauth) = &provider.oauth {
            this.redactor.add("client_secret", &reveal(&oauth.client_secret)?);
        }
        Ok(this)
    }

    /// An empty header is left out, so that `${TOKEN:-}` makes one optional.
    fn set_header(&mut self, name: &str, text: &str) -> Result<(), Failure> {
        let (name, mut value) = header(name, text.trim())?;
        if !value.is_empty() {
            self.redactor.add_field(name.as_str(), text.trim());
            value.set_sensitive(true);
            self.headers.insert(name, value);
        }
        Ok(())
    }

    /// Turns `https://user:password@host` into Basic authentication.
    fn take_login(&mut self) -> Result<(), Failure> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = decode(self.base.username());
        let password = decode(self.base.password().unwrap_or_default());
        if user.is_empty() && password.is_empty() {
            return Ok(());
        }
        self.redactor.add("login", if password.is_empty() { &user } else { &password });
        // Both fail only for URLs without a host.
        let _ = (self.base.set_username(""), self.base.set_password(None));
        self.set_header(AUTHORIZATION.as_str(), &basic(&user, &password))
    }

    /// The origin is no secret, even when a variable supplies it. The rest of the URL may be.
    fn hide_address(&mut self, url: &Secret) {
        let origin = self.base.origin().ascii_serialization();
        for (index, part) in url.parts().iter().rev().enumerate() {
            if !part.contains("://") && !origin.contains(part) {
                self.redactor.add(&format!("url.{index}"), part);
            }
        }
        for (index, segment) in self.base.path().split('/').enumerate() {
            if segment.len() >= MIN_TOKEN_SEGMENT {
                self.redactor.add(&format!("segment.{index}"), segment);
            }
        }
    }
}

impl Redactor {
    /// What can be known from the config alone.
    pub fn for_task(task: &Task) -> Self {
        let credentials = task.provider.as_deref().map(Credentials::read);
        let mut redactor = credentials.and_then(Result::ok).map(|c| c.redactor).unwrap_or_default();
        redactor.add_task(task);
        redactor
    }
}

/// The credentials in force.
pub struct Keyring {
    provider: Arc<Provider>,
    /// The settings that read a file. Without any, nothing is expanded twice.
    rotating: Vec<Secret>,
    /// With the values that those settings had.
    latest: Mutex<(Arc<Credentials>, Vec<String>)>,
}

impl Keyring {
    pub fn new(provider: Arc<Provider>) -> Result<Self, Failure> {
        let fields = provider.headers.iter().chain(&provider.query).map(|(_, secret)| secret);
        let oauth = provider.oauth.as_ref().map(|oauth| &oauth.client_secret);
        let all = fields.chain([&provider.url]).chain(oauth);
        let rotating: Vec<_> = all.filter(|secret| secret.can_change()).cloned().collect();
        let values = rotating.iter().map(reveal).collect::<Result<_, _>>()?;
        let latest = Mutex::new((Arc::new(Credentials::read(&provider)?), values));
        Ok(Self { provider, rotating, latest })
    }

    pub fn current(&self) -> Arc<Credentials> {
        // A file can be missing for a moment while it is replaced; the last credentials stand.
        let values = self.rotating.iter().map(reveal).collect::<Result<Vec<_>, _>>();
        if let Some(values) = values.ok().filter(|values| *values != locked(&self.latest).1)
            && let Ok(fresh) = Credentials::read(&self.provider)
        {
            *locked(&self.latest) = (fresh.into(), values);
        }
        locked(&self.latest).0.clone()
    }
}

pub fn reveal(secret: &Secret) -> Result<String, Failure> {
    secret.reveal().map_err(|error| refusal(error.to_string()))
}

pub fn http_url(secret: &Secret, setting: &str) -> Result<Url, Failure> {
    let url = Url::parse(&reveal(secret)?).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| refusal(format!("the provider's `{setting}` is not an http(s):// address")))
}

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
