//! Reads a finding's contents: its inputs and their histories. Each is named by its hash, so a file that was
//! changed on its way here is noticed.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::files::{self, MAX_INPUT, content_name};

use super::{Record, Store, StoredInput};
use crate::case::{Case, History};

/// Reads the file at `path`, and fails unless its hash is `name`.
pub(super) fn read_intact(path: &Path, name: &str) -> Result<Vec<u8>> {
    let problem = match files::read_stored(path, MAX_INPUT) {
        Ok(bytes) if content_name(&bytes) == name => return Ok(bytes),
        Ok(_) => {
            "it is not the input that was stored, as after an edit or a change of its line ends"
        }
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
            "it is missing, as when a .gitignore leaves it out"
        }
        Err(error) => return Err(error),
    };
    Err(Error::Damaged {
        path: path.to_owned(),
        problem: problem.to_owned(),
    })
}

impl Store {
    pub(super) fn content_path(&self, record: &Record, name: &str) -> PathBuf {
        let is_history = || {
            let mut inputs = record.targets.values().flat_map(|own| &own.inputs);
            inputs.any(|stored| stored.history.as_deref() == Some(name))
        };
        match name {
            _ if name == record.minimized => self.path(&record.id, "bin"),
            _ if name == record.original => self.path(&record.id, "orig"),
            _ => self.path(&record.id, "d").join(format!(
                "{name}.{}",
                if is_history() { "history" } else { "bin" }
            )),
        }
    }

    /// Where a transaction keeps a copy of the old `.bin` while it replaces that file.
    pub(super) fn spare_path(&self, record: &Record, name: &str) -> PathBuf {
        self.path(&record.id, "d").join(format!("{name}.bin"))
    }

    /// The content named `name`, from any of the finding's files that holds it intact.
    pub fn read_content(&self, record: &Record, name: &str) -> Result<Vec<u8>> {
        files::check_plain(&self.path(&record.id, "d"))?;
        read_intact(&self.content_path(record, name), name).or_else(|damage| {
            let spares = [
                self.spare_path(record, name),
                self.path(&record.id, "orig"),
                self.path(&record.id, "bin"),
            ];
            spares
                .iter()
                .find_map(|spare| read_intact(spare, name).ok())
                .ok_or(damage)
        })
    }

    /// Readers take no lock, so a writer may have replaced the input with a smaller one since `record`
    /// was loaded. That is no damage, and the smaller one is read.
    pub fn read_case(&self, record: &Record, stored: &StoredInput) -> Result<Case> {
        self.read_stored_case(record, stored).or_else(|damage| {
            let Ok(Some(current)) = self.load(&record.id) else {
                return Err(damage);
            };
            let target = record
                .targets
                .iter()
                .find(|(_, in_target)| in_target.inputs.contains(stored));
            let is_same = |other: &StoredInput| {
                other.input == stored.input && other.history == stored.history
            };
            match target.and_then(|(name, _)| current.targets.get(name)) {
                Some(now) => {
                    let same = now.inputs.iter().find(|other| is_same(other));
                    self.read_stored_case(&current, same.unwrap_or(&now.inputs[0]))
                }
                None => Err(damage),
            }
        })
    }

    fn read_stored_case(&self, record: &Record, stored: &StoredInput) -> Result<Case> {
        let read = |name: &String| self.read_content(record, name);
        let history = stored.history.as_ref().map(read).transpose()?;
        let history = History::from_bytes(history.unwrap_or_default());
        Case {
            history,
            input: self.read_content(record, &stored.input)?,
            memory: stored.memory,
        }
        .revealed()
    }

    /// What is wrong with each content of which no intact copy is left.
    pub fn damaged_contents(&self, record: &Record) -> Vec<Error> {
        let damage_of = |record: &Record| -> Vec<Error> {
            let names: BTreeSet<_> = record.contents().collect();
            names
                .into_iter()
                .filter_map(|name| self.read_content(record, name).err())
                .collect()
        };
        let damage = damage_of(record);
        if damage.is_empty() {
            return damage;
        }
        // A writer may have replaced an input since `record` was loaded.
        self.load(&record.id)
            .ok()
            .flatten()
            .map_or(damage, |current| damage_of(&current))
    }

    /// The record without its damaged contents, which are added to `damage`. `None` if no input is left.
    pub(crate) fn intact_part(&self, record: &Record, damage: &mut Vec<Error>) -> Option<Record> {
        let mut intact: BTreeSet<_> = record.contents().collect();
        intact.retain(|name| {
            self.read_content(record, name)
                .map_err(|error| damage.push(error))
                .is_ok()
        });
        let mut part = record.clone();
        for in_target in part.targets.values_mut() {
            let is_intact = |stored: &StoredInput| {
                let mut names = stored.history.iter().chain([&stored.input]);
                names.all(|name| intact.contains(name.as_str()))
            };
            in_target.is_minimized &= is_intact(&in_target.inputs[0]);
            in_target.inputs.retain(is_intact);
        }
        part.targets
            .retain(|_, in_target| !in_target.inputs.is_empty());
        let first = &part.targets.values().next()?.inputs[0].input;
        let size = self.read_content(record, first).ok()?.len();
        if !intact.contains(part.minimized.as_str()) {
            part.minimized.clone_from(first);
            part.minimized_size = size;
        }
        if !intact.contains(part.original.as_str()) {
            part.original.clone_from(first);
            part.original_size = size;
        }
        Some(part)
    }
}
