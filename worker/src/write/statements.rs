//! The SQL that writes one of the user's tables. It calls that table `stored`, and takes the lines
//! of a page as one `text[]` for each column that it needs.

use syncfleet_shared::store::postgres::{listings::Listing, tombstones::Tombstones};

use super::table::{Table, quote};

pub struct Statement {
    pub sql: String,
    /// What to bind, by position among the targets.
    pub columns: Vec<usize>,
}

pub fn list<T>(items: impl IntoIterator<Item = T>, by: &str, item: impl Fn(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(item)).join(by)
}

/// The lines as a table called `page`, from the binds after the first `taken`.
fn page(columns: &[usize], taken: usize) -> String {
    let arrays = list(1..=columns.len(), ", ", |bind| format!("${}::text[]", taken + bind));
    let names = list(columns, ", ", |at| format!("c{at}"));
    format!("unnest({arrays}) with ordinality as page ({names}, ordinal)")
}

/// NULL is the oldest version.
fn outranks(stored: &str, new: &str) -> String {
    format!("({stored} > {new} or {new} is null and {stored} is not null) is true")
}

impl Table {
    pub fn column(&self, of: &str, at: usize) -> String {
        format!("{of}.{}", quote(&self.targets[at].name))
    }

    /// `text` as the table will compare it.
    pub fn typed(&self, text: &str, at: usize) -> String {
        // Rounding makes two keys one. Cutting text short would hide a value that is too long.
        let cast = &self.targets[at].cast;
        format!("{text}::{}", if cast.is_text() { cast.name() } else { cast.modified_name() })
    }

    fn input(&self, at: usize) -> String {
        self.typed(&format!("page.c{at}"), at)
    }

    fn matches(&self, columns: &[usize]) -> String {
        list(columns, " and ", |&at| format!("{} = {}", self.column("stored", at), self.input(at)))
    }

    /// A key as one text, for our own tables.
    fn key_text(&self, column: impl Fn(usize) -> String) -> String {
        let texts = list(&self.keys, ", ", |&at| format!("{}::text", column(at)));
        if self.keys.len() == 1 { texts } else { format!("array[{texts}]::text") }
    }

    /// Whether `stored` has the key that [`Table::key_text`] made `text`.
    pub fn has_key(&self, text: &str) -> String {
        list((1..).zip(&self.keys), " and ", |(number, &at)| {
            let part = format!("({text}::text[])[{number}]");
            let part = self.typed(if self.keys.len() == 1 { text } else { &part }, at);
            format!("{} = {part}", self.column("stored", at))
        })
    }

    fn is_absent(&self, at: usize) -> String {
        format!("substr(page.c{}, {}, 1) = '1'", self.targets.len(), at + 1)
    }

    pub fn is_marked(&self) -> String {
        self.mark.as_ref().map_or("false".into(), |mark| {
            let test = if mark.is_boolean { "is true" } else { "is not null" };
            format!("(stored.{} {test})", quote(&mark.name))
        })
    }

    fn tombstones(&self) -> Option<Tombstones> {
        self.upsert.has_tombstones.then(|| Tombstones::of(&self.target()))
    }

    /// Goes before any other statement, where the table has tombstones.
    pub fn locking(&self) -> Option<Statement> {
        let tombstones = self.tombstones()?;
        let keys =
            format!("select {} from {}", self.key_text(|at| self.input(at)), page(&self.keys, 0));
        Some(Statement { sql: tombstones.locking(&keys), columns: self.keys.clone() })
    }

    /// Whether a later version of a line's row was `gone`.
    fn is_buried(&self) -> String {
        let Some((tombstones, at)) = self.tombstones().zip(self.version()) else {
            return "false".into();
        };
        let version = tombstones.version(&self.key_text(|at| self.input(at)));
        outranks(&self.typed(&version, at), &self.input(at))
    }

    /// Rows go in sorted by key, so that two writers take their locks in the same order.
    fn insert(&self, value: impl Fn(usize) -> String, from: &str, only: &str) -> String {
        let names = |columns: &[usize]| list(columns, ", ", |&at| quote(&self.targets[at].name));
        let key = list(&self.keys, ", ", |&at| match &self.targets[at].collation {
            Some(collation) => format!("{} collate {collation}", self.input(at)),
            None => self.input(at),
        });
        format!(
            "insert into {table} as stored ({columns}) select distinct on ({key}) {values} from {from} where {only} \
             order by {key}, {newest}page.ordinal desc on conflict ({keys})",
            table = self.name(),
            columns = names(&self.all()),
            values = list(self.all(), ", ", value),
            newest = list(self.version(), "", |at| format!("{} desc nulls last, ", self.input(at))),
            keys = names(&self.keys),
        )
    }

    fn all(&self) -> Vec<usize> {
        (0..self.targets.len()).collect()
    }

    fn value(&self, at: usize) -> String {
        format!("page.c{at}::{}", self.targets[at].cast.name())
    }

    /// Values are compared as stored bytes, since `json` and `point` have no `=` and `citext` has a loose one.
    fn on_conflict(&self) -> String {
        let others = Vec::from_iter(self.all().into_iter().filter(|at| !self.keys.contains(at)));
        let (mut sets, mut changes) = (Vec::new(), Vec::new());
        if !others.is_empty() {
            let [old, new] =
                ["stored", "excluded"].map(|of| list(&others, ", ", |&at| self.column(of, at)));
            let names = list(&others, ", ", |&at| quote(&self.targets[at].name));
            sets.push(format!("({names}) = row({new})"));
            changes.push(format!("record_image_ne(row({old}), row({new}))"));
        }
        if let Some(mark) = &self.mark {
            sets.push(format!(
                "{} = {}",
                quote(&mark.name),
                if mark.is_boolean { "false" } else { "null" }
            ));
            changes.push(self.is_marked());
        }
        let is_current = list(self.version(), "", |at| {
            format!(
                " and not {}",
                outranks(&self.column("stored", at), &self.column("excluded", at))
            )
        });
        match self.keys.first().map(|&at| quote(&self.targets[at].name)) {
            _ if !sets.is_empty() => {
                format!(
                    "do update set {} where ({}){is_current}",
                    sets.join(", "),
                    changes.join(" or ")
                )
            }
            // The row's lock keeps another scope's pass from removing it meanwhile.
            Some(key) if self.upsert.is_tracked => {
                format!("do update set {key} = stored.{key} where false")
            }
            _ => "do nothing".into(),
        }
    }

    /// Inserts the new rows and updates the changed ones.
    pub fn upserting(&self) -> Statement {
        let insert = self.insert(
            |at| self.value(at),
            &page(&self.all(), 0),
            &format!("not {}", self.is_buried()),
        );
        Statement { sql: format!("{insert} {}", self.on_conflict()), columns: self.all() }
    }

    /// As much of that as needs none of our tables, which `check` may not find.
    pub fn rehearsal(&self) -> String {
        let insert = self.insert(|at| self.value(at), &page(&self.all(), 0), "true");
        format!("{insert} {}", self.on_conflict())
    }

    /// The same where absent paths keep their stored values. PostgreSQL checks the row before it looks
    /// for a conflict, so those are read first. To lock them all for that, new rows go in beforehand.
    pub fn keeping(&self) -> [Statement; 2] {
        let (table, same_key) = (self.name(), self.matches(&self.keys));
        let is_live = format!("not {}", self.is_buried());
        let is_new =
            format!("{is_live} and not exists (select from {table} stored where {same_key})");
        let adding = self.insert(|at| self.value(at), &page(&self.all(), 0), &is_new);

        let columns = Vec::from_iter(0..=self.targets.len());
        let old = list(self.all(), ", ", |at| self.column("stored", at));
        let from = format!(
            "{} left join lateral (select {old} from {table} stored where {same_key} for no key update) kept on true",
            page(&columns, 0)
        );
        let value = |at| {
            let (is_absent, kept, new) =
                (self.is_absent(at), self.column("kept", at), self.value(at));
            format!("case when {is_absent} then {kept} else {new} end")
        };
        let filling = format!("{} {}", self.insert(value, &from, &is_live), self.on_conflict());
        [
            Statement { sql: adding + " do nothing", columns: self.all() },
            Statement { sql: filling, columns },
        ]
    }

    fn keys_and_version(&self) -> Vec<usize> {
        self.keys.iter().copied().chain(self.version()).collect()
    }

    /// After the upsert: the number, from 1, of each line that it passed over as too old.
    pub fn finding_outdated(&self) -> Option<Statement> {
        let (at, mut columns) = (self.version()?, self.keys_and_version());
        let mut is_outdated = outranks(&self.column("stored", at), &self.input(at));
        if self.upsert.keeps_missing {
            columns.push(self.targets.len());
            is_outdated += &format!(" and not {}", self.is_absent(at));
        }
        let sql = format!(
            "select page.ordinal from {} left join {} stored on {} where {is_outdated} or {}",
            page(&columns, 0),
            self.name(),
            self.matches(&self.keys),
            self.is_buried()
        );
        Some(Statement { sql, columns })
    }

    /// Deletes the children that their parents no longer list. The parents' `replace` columns are bound last.
    pub fn replacing(&self) -> Statement {
        let (replaced, same_key) = (self.replaced(), self.matches(&self.keys));
        let sql = format!(
            "delete from {} stored using {} where {} and not exists (select from {} where {same_key})",
            self.name(),
            page(&replaced, self.keys.len()),
            self.matches(&replaced),
            page(&self.keys, 0),
        );
        Statement { sql, columns: self.keys.clone() }
    }

    /// Marks the rows that join `source` by `condition`, or deletes them along with their `children`.
    pub fn removal(&self, children: &[&Self], source: &str, condition: &str) -> String {
        let table = self.name();
        if let Some(mark) = &self.mark {
            let (name, value) = (quote(&mark.name), if mark.is_boolean { "true" } else { "now()" });
            let is_marked = self.is_marked();
            return format!(
                "update {table} stored set {name} = {value} from {source} where {condition} and not {is_marked}"
            );
        }
        let key = list(self.upsert.key.iter().enumerate(), ", ", |(number, name)| {
            format!("{} as k{number}", self.column("stored", self.upsert.position(name)))
        });
        let orphans = list(children.iter().enumerate(), "", |(number, child)| {
            let link = child.upsert.children.iter().flat_map(|children| &children.link);
            let is_of_parent = list(link.enumerate(), " and ", |(number, name)| {
                let at = child.upsert.position(name);
                format!(
                    "{} = {}",
                    child.column("child", at),
                    child.typed(&format!("syncfleet_removed.k{number}"), at)
                )
            });
            let constant = |at: usize| Some((at, child.upsert.columns[at].1.constant()?));
            let is_of_its_kind =
                list(child.replaced().into_iter().filter_map(constant), "", |(at, text)| {
                    let literal = format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"));
                    format!(" and {} = {}", child.column("child", at), child.typed(&literal, at))
                });
            format!(
                ", syncfleet_{number} as (delete from {} child using syncfleet_removed where {is_of_parent}{is_of_its_kind})",
                child.name()
            )
        });
        format!(
            "with syncfleet_removed as (delete from {table} stored using {source} where {condition} returning {key}){orphans} select"
        )
    }

    /// Removes the rows that are `gone`, unless a later version is stored.
    pub fn removing(&self, children: &[&Self]) -> Statement {
        let columns = self.keys_and_version();
        let is_current = list(self.version(), "", |at| {
            format!(" and ({} > {}) is not true", self.column("stored", at), self.input(at))
        });
        let condition = self.matches(&self.keys) + &is_current;
        Statement { sql: self.removal(children, &page(&columns, 0), &condition), columns }
    }

    /// Before that: notes their versions. One that has none goes at the version that is stored.
    pub fn burying(&self) -> Option<Statement> {
        let ((tombstones, at), columns) =
            (self.tombstones().zip(self.version())?, self.keys_and_version());
        let version = format!("coalesce({}, {})", self.input(at), self.column("stored", at));
        let gone = format!(
            "select distinct on (1) {}, {version}::text from {} left join {} stored on {} order by 1, {version} desc nulls last",
            self.key_text(|at| self.input(at)),
            page(&columns, 0),
            self.name(),
            self.matches(&self.keys),
        );
        Some(Statement { sql: tombstones.burying(&gone, self.targets[at].cast.name()), columns })
    }

    /// Notes the lines' keys as seen. Where equal keys can be spelled in several ways, the stored one counts.
    pub fn noting(&self, listing: Listing) -> Statement {
        let mut key = self.key_text(|at| self.input(at));
        if !self.keys.iter().all(|&at| self.targets[at].has_one_spelling()) {
            let (stored, same_key) =
                (self.key_text(|at| self.column("stored", at)), self.matches(&self.keys));
            key = format!(
                "coalesce((select {stored} from {} stored where {same_key}), {key})",
                self.name()
            );
        }
        let keys = format!("select {key} from {}", page(&self.keys, 0));
        Statement { sql: listing.noting(&keys), columns: self.keys.clone() }
    }
}
