//! Names source files as the repository does, which is how code scanning finds them.

use std::path::{Component, Path, PathBuf};

use crate::store::{Record, checkout_of};

pub(super) struct Repository {
    root: PathBuf,
}

impl Repository {
    /// The checkout that holds the working directory, or else that directory.
    pub fn here() -> Self {
        let here = Path::new(".").canonicalize().unwrap_or_default();
        Self {
            root: checkout_of(&here),
        }
    }

    /// A file's path relative to the repository, with links resolved; `None` if it is missing or outside.
    pub fn find(&self, file: impl AsRef<Path>) -> Option<String> {
        let real = file.as_ref().canonicalize();
        let real = real.or_else(|_| self.root.join(file).canonicalize()).ok()?;
        let inside = real.strip_prefix(&self.root).ok()?;
        real.is_file().then(|| inside.display().to_string())
    }

    /// Where a finding's alert goes. One outside the repository would not be shown, so a fault in a
    /// library is put at its caller, or failing that at the target.
    pub fn place_of(&self, record: &Record) -> (String, Option<u32>) {
        let is_inward = |file: &&String| {
            !file.is_empty()
                && Path::new(file)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let own = || Some((self.find(record.file.as_ref()?)?, record.line));
        let caller = || {
            record
                .stack
                .iter()
                .find_map(|frame| Some((self.find(frame.file.as_ref()?)?, frame.line)))
        };
        // The file is missing here, but its relative path may be right in another checkout.
        let absent = || {
            let file = record.file.as_ref().filter(is_inward)?;
            Some((file.trim_start_matches("./").to_owned(), record.line))
        };
        let mut commands = record
            .targets
            .values()
            .filter_map(|in_target| in_target.command.as_ref());
        own()
            .or_else(caller)
            .or_else(absent)
            .or_else(|| commands.find_map(|command| Some((self.find(&command.spec.path)?, None))))
            .unwrap_or_else(|| (format!("crash_{}.txt", record.id), None))
    }
}
