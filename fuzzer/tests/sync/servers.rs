//! The stores that a fleet is tested against. Nothing here leaves loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub trait Server {
    fn url(&self) -> String;
    fn prepare(&self, _command: &mut Command) {}
    fn stop(&mut self);
    fn resume(&mut self);
    /// The names of the objects in a folder of the remote.
    fn list(&self, folder: &str) -> Vec<String>;
    fn overwrite(&self, key: &str, text: &str);
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| !name.starts_with('.'))
        .collect()
}

/// A directory on a share that can go away.
pub struct Share(tempfile::TempDir);

impl Share {
    pub fn start() -> Self {
        let share = Self(tempfile::tempdir().unwrap());
        fs::create_dir(share.path("mounted")).unwrap();
        share
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

impl Server for Share {
    fn url(&self) -> String {
        format!("file://{}", self.path("mounted/fuzz").display())
    }

    fn stop(&mut self) {
        fs::rename(self.path("mounted"), self.path("away")).unwrap();
    }

    fn resume(&mut self) {
        fs::rename(self.path("away"), self.path("mounted")).unwrap();
    }

    fn list(&self, folder: &str) -> Vec<String> {
        names_in(&self.path("mounted/fuzz").join(folder))
    }

    fn overwrite(&self, key: &str, text: &str) {
        fs::write(self.path("mounted/fuzz").join(key), text).unwrap();
    }
}
