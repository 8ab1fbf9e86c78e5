//! The versions at which rows were `gone`, as SQL for the statements that write the user's tables.

use crate::value::scope::short_hash;

/// Those of one table.
pub struct Tombstones(String);

impl Tombstones {
    pub fn of(target: &str) -> Self {
        Self(short_hash(target, 12))
    }

    /// A statement that locks the keys which `keys` gives as text. Where the user's table has no row
    /// to lock, a burial and an older version's insert would not see each other.
    pub fn locking(&self, keys: &str) -> String {
        format!(
            r#"insert into syncfleet.tombstones (target, key)
               select distinct '{}', key collate "C" from ({keys}) written (key) order by 2
               on conflict (key, target) do update set version = null where false"#,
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
             where tombstones.version is null or excluded.version::{kind} > tombstones.version::{kind}",
            self.0
        )
    }
}
