//! The config and its `setup` file as they are, and with a draft added.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use syncfleet_shared::config::Config;

use super::spell::shown;

const SETUP: &str = "setup = \"schema.sql\"\n";

pub struct File {
    pub path: PathBuf,
    /// `None` if there is no such file.
    text: Option<String>,
}

impl File {
    fn read(path: PathBuf) -> Result<Self, String> {
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Self { path, text: Some(text) }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self { path, text: None }),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(format!("cannot read {}: save it as UTF-8", path.display()))
            }
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub fn text(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    /// In this file's line endings.
    fn lines(&self, text: &str) -> String {
        if self.text().contains("\r\n") { text.replace('\n', "\r\n") } else { text.into() }
    }

    /// `start`, a blank line, and `more`.
    fn joined(&self, start: &str, more: &str) -> String {
        let gap = match start.trim_start_matches('\u{feff}') {
            "" => "",
            text if text.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        start.to_owned() + &self.lines(&format!("{gap}{more}"))
    }

    /// It appends where it can, so that a full disk cannot cost what was there.
    fn write(&self, text: &str) -> io::Result<()> {
        let Some(added) = text.strip_prefix(self.text()) else { return self.replace(text) };
        fs::create_dir_all(self.folder())?;
        fs::File::options().append(true).create(true).open(&self.path)?.write_all(added.as_bytes())
    }

    fn replace(&self, text: &str) -> io::Result<()> {
        let path = fs::canonicalize(&self.path)?;
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(self.folder()))?;
        new.write_all(text.as_bytes())?;
        new.as_file().set_permissions(
            fs::File::options().append(true).open(&path)?.metadata()?.permissions(),
        )?;
        new.persist(path).map(drop).map_err(|failed| failed.error)
    }

    fn take_back(&self) -> io::Result<()> {
        match &self.text {
            Some(text) => {
                fs::File::options().write(true).open(&self.path)?.set_len(text.len() as u64)
            }
            None => fs::remove_file(&self.path),
        }
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}

pub struct Folder {
    pub file: File,
    pub schema: File,
    pub config: Option<Config>,
}

impl Folder {
    pub fn read(path: &Path) -> Result<Self, String> {
        let file = File::read(path.into())?;
        let config = file.text.as_ref().map(|text| Config::parse(text, path)).transpose();
        let config = config.map_err(|error| error.to_string())?;
        let setup = config.as_ref().and_then(|config| config.fleet.setup.clone());
        let schema = File::read(setup.unwrap_or_else(|| file.folder().join("schema.sql")))?;
        Ok(Self { file, schema, config })
    }

    fn has_setup(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.fleet.setup.is_some())
    }

    /// Whether SQL that was there before is about to be applied for the first time.
    pub fn adopts_schema(&self) -> bool {
        !self.has_setup() && !self.schema.text().trim().is_empty()
    }

    /// What the config lacks besides the draft.
    pub fn preamble(&self) -> String {
        if self.has_setup() { String::new() } else { format!("[fleet]\n{SETUP}\n") }
    }

    pub fn check_task(&self, name: &str) -> Result<(), String> {
        let has = |config: &Config| {
            config.tasks.contains_key(name) || config.providers.contains_key(name)
        };
        match self.config.as_ref().is_some_and(has) {
            true => Err(taken(&self.file, &format!("the name `{name}`"))),
            false => Ok(()),
        }
    }

    /// `create table if not exists` would pass over a table of that name, whatever its columns.
    pub fn check_table(&self, name: &str) -> Result<(), String> {
        let is_it = |table: &str| table.replace('"', "").trim_start_matches("public.") == name;
        let sql = without_comments(self.schema.text()).to_lowercase();
        let words = sql.split(|c: char| c.is_whitespace() || "(;".contains(c));
        let words =
            Vec::from_iter(words.filter(|word| !["", "if", "not", "exists"].contains(word)));
        let tasks = self.config.iter().flat_map(|config| config.tasks.values());
        let what = format!("the table {}", shown(name));
        if words.windows(2).any(|pair| ["table", "view"].contains(&pair[0]) && is_it(pair[1])) {
            Err(taken(&self.schema, &what))
        } else if tasks.flat_map(|task| &task.upserts).any(|it| is_it(&it.table.to_lowercase())) {
            Err(taken(&self.file, &what))
        } else {
            Ok(())
        }
    }

    /// The whole config with `draft` in it, if that is a valid one.
    pub fn config_with(
        &self,
        draft: &str,
        environment: &BTreeMap<String, String>,
    ) -> Result<String, String> {
        let (file, old) = (&self.file, self.file.text());
        let parse = |text: &str| Config::parse_with(text, &file.path, environment.clone());
        let mut start = old.to_owned();
        if !self.has_setup() {
            // A line may only look like the table's header, so the parser is the judge.
            let headers = old.match_indices("[fleet]");
            let ends = headers.filter_map(|(at, _)| Some(at + old[at..].find('\n')? + 1));
            let inserted = ends.map(|end| [&old[..end], &file.lines(SETUP), &old[end..]].concat());
            let appended =
                [file.joined(old, &format!("[fleet]\n{SETUP}")), file.joined(old, SETUP)];
            let mut texts = inserted.chain(appended);
            start = (texts
                .find(|text| parse(text).is_ok_and(|config| config.fleet.setup.is_some())))
            .ok_or_else(|| {
                format!("add `{}` to the `fleet` of {}", SETUP.trim(), file.path.display())
            })?;
        }
        let text = file.joined(&start, draft);
        parse(&text)
            .map_err(|error| format!("the config would not be valid with this draft: {error}"))?;
        Ok(text)
    }

    /// Writes both files, or neither.
    pub fn write(&self, config: &str, tables: &str) -> Result<(), String> {
        for file in [&self.file, &self.schema] {
            if File::read(file.path.clone())?.text != file.text {
                return Err(format!(
                    "{} changed meanwhile, so nothing was written",
                    file.path.display()
                ));
            }
        }
        let (old, statements) = (self.schema.text(), without_comments(self.schema.text()));
        let is_ended = statements.trim_end().ends_with(';') || statements.trim().is_empty();
        let ended =
            if is_ended { old.into() } else { old.to_owned() + &self.schema.lines("\n;\n") };
        let schema = self.schema.joined(&ended, tables);
        // The table comes first, since `dev` reloads at once.
        for (done, (file, text)) in
            [(&self.schema, &*schema), (&self.file, config)].into_iter().enumerate()
        {
            if let Err(error) = file.write(text) {
                [&self.schema, &self.file]
                    .iter()
                    .take(done + 1)
                    .for_each(|file| _ = file.take_back());
                return Err(format!("cannot write {}: {error}", file.path.display()));
            }
        }
        Ok(())
    }
}

fn taken(file: &File, what: &str) -> String {
    format!(
        "{} has {what} already, so nothing was written; choose another with --name",
        file.path.display()
    )
}

fn without_comments(sql: &str) -> String {
    let lines = sql.trim_start_matches('\u{feff}').lines();
    Vec::from_iter(lines.map(|line| line.split("--").next().unwrap_or(line))).join("\n")
}
