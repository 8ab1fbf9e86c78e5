//! A folder of this process's own: one that is removed even if the process is killed, or one that stays.

use std::{
    fs::{DirBuilder, File, Permissions, TryLockError},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Error, process::Undertaker};

/// A server that is being stopped at the same moment may still add a file, hence the second go.
const REMOVE: &str = r#"rm -rf -- "$1"; sleep 2; rm -rf -- "$1""#;

#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    _removal: Option<(TempDir, Undertaker)>,
    /// Keeps other processes out of a folder that stays.
    _lock: Option<File>,
}

impl Folder {
    pub fn new(purpose: &str) -> Result<Self, Error> {
        let dir = tempfile::Builder::new()
            .prefix(&format!("syncfleet-{purpose}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(Error::io("create a temporary folder"))?;
        let undertaker = Undertaker::hire(REMOVE, [dir.path()])?;
        Ok(Self { path: dir.path().into(), _removal: Some((dir, undertaker)), _lock: None })
    }

    /// The folder `name` in `parent`, either of which is made if need be.
    pub fn kept(parent: &Path, name: &str) -> Result<Self, Error> {
        let path = parent.join(name);
        let open = || {
            std::fs::create_dir_all(parent)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let lock = File::create(path.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => std::io::Error::other("another process is using it"),
                TryLockError::Error(error) => error,
            })?;
            Ok(Self { path: std::path::absolute(&path)?, _removal: None, _lock: Some(lock) })
        };
        open().map_err(Error::io(format!("keep data in {}", path.display())))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let path = self.join(name);
        std::fs::write(&path, text).map_err(Error::io(format!("write {}", path.display())))?;
        Ok(path)
    }
}
