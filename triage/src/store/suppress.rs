//! Findings that someone has decided to live with. They stay listed, but fail no gate.

use std::io::ErrorKind;

use cgfuzz_base::error::{Context, Error, Result};
use cgfuzz_base::files::{self, Durability, is_content_name};
use glob::Pattern;
use serde::{Deserialize, Serialize};

use super::{MAX_RECORD_BYTES, Record, Status, Store};

const FILE: &str = "suppressions.json";
const KEYS: [&str; 6] = ["id", "class", "function", "file", "message", "target"];

/// `pattern` is an id, or conditions that must all hold: `class=memory-leak,function=xml*`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suppression {
    pub pattern: String,
    pub reason: String,
}

impl Suppression {
    pub fn new(pattern: &str, reason: &str) -> Result<Self> {
        let suppression = Self {
            pattern: pattern.to_owned(),
            reason: reason.trim().to_owned(),
        };
        if suppression
            .conditions()
            .any(|condition| condition.is_none())
        {
            let keys = KEYS.join(", ");
            return Err(Error::Usage(format!(
                "`{pattern}` is neither an id nor KEY=GLOB conditions with commas; the keys are {keys}"
            )));
        } else if suppression.reason.is_empty() {
            return Err(Error::Usage(format!(
                "the suppression of `{pattern}` needs a reason"
            )));
        }
        Ok(suppression)
    }

    fn conditions(&self) -> impl Iterator<Item = Option<(&str, &str)>> {
        self.pattern
            .split(',')
            .map(str::trim)
            .map(|condition| match condition.split_once('=') {
                Some((key, glob)) => Some((key.trim(), glob.trim()))
                    .filter(|(key, glob)| KEYS.contains(key) && !glob.is_empty()),
                None => is_content_name(condition).then_some(("id", condition)),
            })
    }

    pub fn matches(&self, record: &Record) -> bool {
        self.conditions().all(|condition| {
            let Some((key, glob)) = condition else {
                return false;
            };
            let fits = |text: &String| matches_glob(glob, text);
            match key {
                "id" => fits(&record.id) || record.aliases.iter().any(fits),
                "class" => fits(&record.class),
                "function" => record.function.iter().any(fits),
                "file" => record
                    .file
                    .iter()
                    .any(|file| fits(file) || matches_glob(&format!("*/{glob}"), file)),
                "message" => fits(&record.message),
                // A finding that another target shares is still that target's problem.
                _ => record
                    .targets
                    .iter()
                    .all(|(name, in_target)| fits(name) || in_target.check_of.iter().any(fits)),
            }
        })
    }
}

/// Only `*` is special here, since C++ names are full of brackets. The rest is escaped for the matcher
/// that `--ignore-frame` uses.
fn matches_glob(glob: &str, text: &str) -> bool {
    let mut letters: Vec<char> = glob.chars().collect();
    // To the matcher, `**` means any number of folders.
    letters.dedup_by(|next, last| (*last, *next) == ('*', '*'));
    let escaped = Pattern::escape(&String::from_iter(letters)).replace("[*]", "*");
    Pattern::new(&escaped).is_ok_and(|pattern| pattern.matches(text))
}

impl Store {
    /// The suppressions that are saved in the crash directory, without those from a configuration.
    pub fn stored_suppressions(&self) -> Result<Vec<Suppression>> {
        let path = self.state(FILE);
        match files::read_limited(&path, MAX_RECORD_BYTES) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => serde_json::from_slice(&read?).map_err(|cause| Error::Damaged {
                path,
                problem: cause.to_string(),
            }),
        }
    }

    /// Edits the saved suppressions, and rewrites the records that this affects.
    pub fn edit_suppressions(&mut self, edit: impl FnOnce(&mut Vec<Suppression>)) -> Result<()> {
        let before = self.clone();
        let mut transaction = before.begin()?;
        self.suppressions = self.stored_suppressions()?;
        edit(&mut self.suppressions);
        let path = self.state(FILE);
        let json = serde_json::to_vec_pretty(&self.suppressions)
            .map_err(std::io::Error::from)
            .to("write", &path)?;
        files::write(&path, &json, Durability::Synced)?;
        transaction.switch_to(self);
        for mut record in before.list()?.records {
            let reason = record.suppression.clone();
            self.derive_status(&mut record);
            if record.suppression != reason {
                transaction.commit(&mut record)?;
            }
        }
        Ok(())
    }

    /// Adds suppressions from a configuration, for as long as this value lives.
    pub fn suppress(&mut self, more: impl IntoIterator<Item = Suppression>) {
        self.suppressions.extend(more);
    }

    /// Derives a record's status from its targets' and from the suppressions.
    pub(super) fn derive_status(&self, record: &mut Record) {
        let statuses = record.targets.values().map(|in_target| in_target.status);
        record.status = statuses.max().unwrap_or(Status::New);
        let suppression = self
            .suppressions
            .iter()
            .find(|suppression| suppression.matches(record));
        record.suppression = suppression
            .filter(|_| record.status != Status::Fixed)
            .map(|found| found.reason.clone());
        if record.suppression.is_some() {
            record.status = Status::Suppressed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches_glob;

    #[test]
    fn stars_match_any_text() {
        for (glob, text) in [
            ("a*", "a"),
            ("*b*d", "abcd"),
            ("operator[]", "operator[]"),
            ("a*b*c", "a.b.c"),
            ("*", ""),
            ("a**c", "a/b/c"),
            ("f[*]", "f[int]"),
        ] {
            assert!(matches_glob(glob, text), "{glob} {text}");
        }
        for (glob, text) in [
            ("a*a", "a"),
            ("a", "ab"),
            ("*c*b*", "abc"),
            ("a?", "ab"),
            ("[ab]", "a"),
        ] {
            assert!(!matches_glob(glob, text), "{glob} {text}");
        }
    }
}
