//! A temporary folder that is removed even if this process is killed.

use std::{
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{Error, process::Undertaker};

/// A server that is being stopped at the same moment may still add a file, hence the second go.
const REMOVE: &str = r#"rm -rf -- "$1"; sleep 2; rm -rf -- "$1""#;

#[derive(Debug)]
pub struct Folder {
    dir: TempDir,
    _undertaker: Undertaker,
}

impl Folder {
    pub fn new(purpose: &str) -> Result<Self, Error> {
        let dir = tempfile::Builder::new()
            .prefix(&format!("syncfleet-{purpose}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(Error::io("create a temporary folder"))?;
        let undertaker = Undertaker::hire(REMOVE, [dir.path()])?;
        Ok(Self { dir, _undertaker: undertaker })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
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
