//! Keeps credentials out of the draft: each becomes a `${VAR}`, whose value only the calls get.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::Value;

use super::{
    names::{Names, among, snake},
    spell,
};

/// What stands in a reply for a credential that it repeats.
pub const REDACTED: &str = "[redacted]";
/// As in the worker's redaction: a shorter value is too likely to be there by chance.
const MIN_IN_MESSAGES: usize = 4;
const MIN_IN_DATA: usize = 8;
const SCHEMES: &str = "bearer basic token bot key apikey api-key oauth jwt ssws";

pub struct Secrets {
    /// The process's variables, and those that were made up here.
    pub environment: BTreeMap<String, String>,
    /// What to export before a run.
    pub exports: Vec<String>,
    /// Starts the name of each new variable.
    pub prefix: String,
    /// The variables that the request uses.
    used: BTreeMap<String, String>,
    in_address: Vec<String>,
    names: Names,
}

impl Secrets {
    /// No new variable gets a name that `config` mentions.
    pub fn new(environment: BTreeMap<String, String>, config: &str) -> Self {
        let mentioned = config.split("${").skip(1).filter_map(|rest| rest.split(['}', ':']).next());
        let names = Names::besides(environment.keys().map(String::as_str).chain(mentioned));
        let (exports, prefix, used, in_address) = Default::default();
        Self { environment, exports, prefix, used, in_address, names }
    }

    fn read(&mut self, name: &str) -> Result<String, String> {
        if !spell::is_identifier(name) {
            return Err("write a variable as ${NAME}, with no default".into());
        }
        let value = self.environment.get(name).filter(|value| !value.is_empty());
        let value = value.ok_or_else(|| format!("{name} is not set; export it first"))?;
        self.used.insert(name.into(), value.clone());
        Ok(value.clone())
    }

    /// The URL with its variables filled in. They are known again by their values.
    pub fn expand(&mut self, mut rest: &str) -> Result<String, String> {
        let mut url = String::new();
        while let Some((before, name, after)) = reference(rest) {
            let value = self.read(name)?;
            url += before;
            match url.contains('?') {
                true => url.extend(url::form_urlencoded::byte_serialize(value.as_bytes())),
                false => url += &value,
            }
            self.in_address.push(value);
            rest = after;
        }
        Ok(url + rest)
    }

    /// The reference that stands for `value`, which is `what` to the user.
    pub fn lift(&mut self, value: &str, name: &str, what: &str) -> String {
        // The shell has often just put it there.
        let exported = self.environment.iter().filter(|_| value.len() >= MIN_IN_DATA);
        let mut known = self.used.iter().chain(exported);
        let known = known.find(|(name, known)| *known == value && spell::is_identifier(name));
        let name = known.map(|(name, _)| name.clone()).unwrap_or_else(|| {
            let wanted = snake(&format!("{} {name}", self.prefix)).to_uppercase();
            let name = self.names.take(&wanted.replace(|c: char| !c.is_ascii(), "X"));
            self.exports.push(format!("export {name}=…   # {what}"));
            self.environment.insert(name.clone(), value.into());
            name
        });
        self.used.insert(name.clone(), value.into());
        format!("${{{name}}}")
    }

    /// A header's value as the config may have it.
    pub fn header(&mut self, name: &str, value: &str) -> Result<String, String> {
        let is_scheme = |word: &str| among(&word.to_lowercase(), SCHEMES);
        let (scheme, rest) = match value.split_once(' ') {
            Some((word, rest)) if is_scheme(word) => (format!("{word} "), rest.trim()),
            _ => (String::new(), value),
        };
        // Single quotes kept the shell from it, and a config needs the braces.
        if let Some(name) = rest.strip_prefix('$').filter(|it| self.environment.contains_key(*it)) {
            return self.read(name).map(|_| format!("{scheme}${{{name}}}"));
        }
        if reference(rest).is_some() {
            return self.check_references(name, rest).map(|()| value.into());
        }
        if value.is_empty() || is_plain_header(name) && !self.is_suspect(value) {
            return Ok(value.into());
        }
        let short = if name == "authorization" { "token" } else { name.trim_start_matches("x-") };
        let after = if scheme.is_empty() { scheme.clone() } else { format!(", after `{scheme}`") };
        Ok(scheme + &self.lift(rest, short, &format!("the value of the header `{name}`{after}")))
    }

    /// Beside its variables a header may have only labels, as in `Scheme id=${ID}, key=${KEY}`.
    fn check_references(&mut self, header: &str, mut rest: &str) -> Result<(), String> {
        let mut text = String::new();
        while let Some((before, name, after)) = reference(rest) {
            if !name.starts_with("file:") || name.contains(":-") {
                self.read(name)?;
            }
            text.extend([before, "\0"]);
            rest = after;
        }
        text += rest;
        let is_label =
            |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
        let is_safe = |(index, word): (usize, &str)| {
            let (label, value) = word.split_once('=').unwrap_or(("", word));
            let is_scheme = index == 0 && header == "authorization" && is_label(word);
            is_scheme || is_label(label) && !value.contains(char::is_alphanumeric)
        };
        match is_plain_header(header) || text.split([' ', ',', ';']).enumerate().all(is_safe) {
            true => Ok(()),
            false => Err(format!(
                "the header {} has text beside its variable; put all of the credential in one",
                spell::shown(header)
            )),
        }
    }

    /// Whether a part of the URL may be a credential, whatever it is called.
    pub fn is_suspect(&self, text: &str) -> bool {
        let holds = |known: &String| match known.len() {
            MIN_IN_DATA.. => text.contains(known),
            MIN_IN_MESSAGES.. => text == known,
            _ => false,
        };
        self.used.values().any(holds)
            || self.in_address.iter().any(|known| known == text)
            || looks_generated(text)
    }

    /// A segment of the path as the config may have it.
    pub fn segment(&mut self, text: &str, number: usize) -> String {
        let is_within = |value: &String| {
            text.contains(value) && (value.len() >= MIN_IN_DATA || self.in_address.contains(value))
        };
        let mut within = self.used.iter().filter(|(_, value)| value.len() >= MIN_IN_MESSAGES);
        let within = within.find(|(_, value)| is_within(value));
        match within.map(|(name, value)| text.replace(value, &format!("${{{name}}}"))) {
            Some(replaced) if !self.is_suspect(&replaced) => replaced,
            _ if !self.is_suspect(text) => text.into(),
            _ => self.lift(
                text,
                "path",
                &format!("segment {number} of the path, which may be a key"),
            ),
        }
    }

    /// Hides the fields whose name is a credential too short for the worker to recognise.
    pub fn hide_names(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_names(item)),
            Value::Object(fields) => {
                let secrets = self.used.values().filter(|it| !self.in_address.contains(it));
                for secret in secrets.filter(|it| it.len() >= MIN_IN_MESSAGES) {
                    if let Some(field) = fields.remove(secret) {
                        fields.insert(REDACTED.into(), field);
                    }
                }
                fields.values_mut().for_each(|field| self.hide_names(field));
            }
            _ => {}
        }
    }

    /// For a message. The worker's redaction of a reply leaves short values alone.
    pub fn scrub(&self, text: &str) -> String {
        let mut values =
            Vec::from_iter(self.used.values().filter(|it| it.len() >= MIN_IN_MESSAGES));
        values.sort_by_key(|value| Reverse(value.len()));
        values.into_iter().fold(text.into(), |text, value| text.replace(value, REDACTED))
    }
}

/// What precedes the first `${…}`, what is in it, and what follows.
fn reference(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once("${")?;
    rest.split_once('}').map(|(name, after)| (before, name, after))
}

fn is_plain_header(name: &str) -> bool {
    among(name, "accept accept-language content-type user-agent") || name.ends_with("-version")
}

fn looks_generated(text: &str) -> bool {
    let count = |text: &str, is: fn(&u8) -> bool| text.bytes().filter(is).count();
    let is_mixed =
        |run: &str| count(run, u8::is_ascii_digit) >= 2 && count(run, u8::is_ascii_alphabetic) >= 2;
    // Base64 has dashes and underscores of its own, but words have few capitals.
    let is_base64 = |run: &str| {
        let capitals = count(run, u8::is_ascii_uppercase);
        run.len() >= 24 && capitals * 4 >= run.len() && count(run, u8::is_ascii_lowercase) >= 4
    };
    let runs = |also: &'static str| {
        text.split(move |c: char| !c.is_ascii_alphanumeric() && !also.contains(c))
    };
    runs("").any(|run| run.len() >= 20 && is_mixed(run)) || runs("-_").any(is_base64)
}
