//! A shared directory as an object store.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cgfuzz_base::error::Error;
use cgfuzz_base::files::{self, Durability};
use rustix::fs::{Mode, OFlags};

use super::{Backend, Listed};

pub(super) struct Directory(pub PathBuf);

impl Directory {
    /// Fails if the directory cannot be read, so that an unmounted share is not mistaken for an empty one.
    fn check_root(&self) -> io::Result<()> {
        fs::read_dir(&self.0).map(drop).map_err(io::Error::other)
    }

    /// Fails if a folder on the path is a symbolic link. Anyone who shares the directory could plant one, and
    /// so make cgfuzz read, write and delete elsewhere with this user's rights.
    fn check_folders(&self, folder: &Path) -> io::Result<()> {
        let mut steps = folder
            .ancestors()
            .filter(|step| *step != "")
            .map(|step| self.0.join(step));
        match steps.find(|step| step.is_symlink()) {
            Some(link) => Err(io::Error::other(format!(
                "{} is a link, which is never followed; remove it",
                link.display()
            ))),
            None => Ok(()),
        }
    }

    fn path_of(&self, key: &str) -> io::Result<PathBuf> {
        self.check_folders(Path::new(key).parent().unwrap_or(Path::new("")))?;
        Ok(self.0.join(key))
    }
}

impl Backend for Directory {
    /// Creates no parent folders, since a missing parent may be a share that is not mounted.
    fn create(&self) -> io::Result<()> {
        match fs::create_dir(&self.0) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(io::Error::other(
                "the folder above it does not exist; create or mount that",
            )),
            created => created,
        }
    }

    fn get(&self, key: &str, limit: usize) -> io::Result<Vec<u8>> {
        // Neither a link nor a pipe is an object; each reads as a damaged one.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match rustix::fs::open(self.path_of(key)?, flags, Mode::empty()) {
            Err(rustix::io::Errno::LOOP) => return Ok(Vec::new()),
            Err(rustix::io::Errno::NOENT) if key.contains('/') => {
                return self.check_root().and(Err(ErrorKind::NotFound.into()));
            }
            opened => File::from(opened?),
        };
        let metadata = file.metadata()?;
        let mut bytes = Vec::new();
        if metadata.len() > limit as u64 {
            return Err(ErrorKind::FileTooLarge.into());
        } else if metadata.is_file() {
            file.take(limit as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()> {
        self.check_root()?;
        let path = self.path_of(key)?;
        fs::create_dir_all(path.parent().unwrap_or(&self.0))?;
        files::write(&path, bytes, Durability::Synced).map_err(|error| match error {
            Error::Io { cause, .. } => cause,
            other => io::Error::other(other.to_string()),
        })
    }

    fn list(&self, folder: &str, after: &str) -> io::Result<Vec<Listed>> {
        self.check_folders(Path::new(folder))?;
        let entries = match fs::read_dir(self.0.join(folder)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return self.check_root().map(|()| Vec::new());
            }
            opened => opened?,
        };
        let mut listed = Vec::new();
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.as_str() <= after || name.starts_with('.') {
                continue;
            }
            match entry.metadata() {
                Ok(found) if found.is_dir() => {
                    let inner = self.list(&format!("{folder}/{name}"), "")?.into_iter();
                    listed.extend(inner.map(|file| Listed {
                        name: format!("{name}/{}", file.name),
                        ..file
                    }));
                }
                Ok(found) => listed.push(Listed {
                    name,
                    modified: found.modified()?,
                }),
                Err(cause) if cause.kind() == ErrorKind::NotFound => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(listed)
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        fs::remove_file(self.path_of(key)?)
    }
}
