//! The versions at which rows were `gone`, as SQL for the statements that write the user's tables.

use crate::value::scope::short_hash;

/// Those of one table.
pub struct Tombstones(String);

impl Tombstones {
    pub fn of(target: &str) -> Self {
        Self(short_hash(target, 12))
    }

    /// A statement that keeps a burial apart from other writes, since neither would see the other.
    pub fn lock(&self, buries: bool) -> String {
        let mode = if buries { "" } else { "_shared" };
        format!(
            "select pg_advisory_xact_lock{mode}(hashtextextended('syncfleet gone {}', 0))",
            self.0
        )
    }

    /// An expression for the version, as text, at which `key` went.
    pub fn version(&self, key: &str) -> String {
        format!(
            "(select version from syncfleet.tombstones tombstone where target = '{}' and tombstone.key = {key})",
            self.0
        )
    }

    /// A statement that keeps the distinct keys and versions which `gone` gives as text. Versions
    /// compare as the type `kind`.
    pub fn burying(&self, gone: &str, kind: &str) -> String {
        format!(
            "insert into syncfleet.tombstones (target, key, version)
             select '{}', key, version from ({gone}) gone (key, version) where version is not null
             on conflict (key, target) do update set version = excluded.version, buried_at = now()
             where excluded.version::{kind} > tombstones.version::{kind}",
            self.0
        )
    }
}
