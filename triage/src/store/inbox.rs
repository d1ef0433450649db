//! Crashes that wait for triage. `<name>.bin` is the input, `<name>.json` says what the search saw,
//! and `<name>.history` holds the inputs that ran before it.

use std::fs;
use std::path::{Path, PathBuf};

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files::{self, Durability, content_name, is_content_name};
use cgfuzz_base::secrets;
use cgfuzz_runner::Failure;
use serde::{Deserialize, Serialize};

use super::redact::conceal_history;
use super::{Command, MAX_RECORD_BYTES, Store};
use crate::case::{Case, History};

/// The `.json` of a crash in the inbox: which target failed, and how.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CrashNote {
    pub target: String,
    pub command: Command,
    pub failure: Failure,
}

/// Names one crash in the inbox.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct InboxItem(PathBuf);

impl Store {
    pub(super) fn inbox(&self) -> PathBuf {
        self.root.join("inbox")
    }

    pub(crate) fn deposit(&self, note: &CrashNote, case: &Case) -> Result<InboxItem> {
        let secrets = secrets::known();
        let mut note = CrashNote {
            command: note.command.clone().concealed(),
            ..note.clone()
        };
        // A service's fault is JSON, whose texts were masked one by one.
        if note.command.service.is_none() {
            note.failure.output = secrets.mask(&note.failure.output);
        }
        let input = secrets.conceal_input(&case.input);
        let json = serde_json::to_vec(&note)
            .map_err(std::io::Error::from)
            .to("write in", self.inbox())?;
        let item = InboxItem(
            self.inbox()
                .join(content_name(&[&json, input.as_ref()].concat())),
        );
        // The input is written first: without its note, it is still triaged like a file that a user added.
        files::write(&item.file("bin"), &input, Durability::Written)?;
        files::write(&item.file("json"), &json, Durability::Written)?;
        if !case.history.is_empty() {
            let history = conceal_history(&secrets, case.history.bytes());
            files::write(&item.file("history"), &history, Durability::Written)?;
        }
        Ok(item)
    }

    /// The crashes in the inbox, each with its note.
    pub(crate) fn waiting(&self) -> Vec<(InboxItem, CrashNote)> {
        let paths = files::walk(&self.inbox()).unwrap_or_default();
        let notes = paths.iter().filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "json")
        });
        let items = notes.map(|path| InboxItem(path.with_extension("")));
        items
            .filter_map(|item| item.note().map(|note| (item, note)))
            .collect()
    }

    /// The inbox item for a file without a note, if cgfuzz wrote the file and was killed before the note.
    pub(crate) fn as_orphan(&self, path: &Path) -> Option<InboxItem> {
        self.is_deposited(path)
            .then(|| InboxItem(path.with_extension("")))
    }

    fn is_deposited(&self, path: &Path) -> bool {
        path.parent() == Some(&self.inbox())
            && path
                .file_stem()
                .is_some_and(|stem| is_content_name(&stem.to_string_lossy()))
    }

    /// Whether the file is part of a crash that `waiting` lists, or no input at all.
    pub(super) fn is_waiting(&self, path: &Path) -> bool {
        let is_input = path
            .extension()
            .is_none_or(|extension| extension != "json" && extension != "history");
        self.is_deposited(path)
            && (!is_input || InboxItem(path.with_extension("")).note().is_some())
    }
}

impl InboxItem {
    fn file(&self, extension: &str) -> PathBuf {
        self.0.with_extension(extension)
    }

    pub fn input(&self) -> PathBuf {
        self.file("bin")
    }

    fn note(&self) -> Option<CrashNote> {
        serde_json::from_slice(&files::read_limited(&self.file("json"), MAX_RECORD_BYTES).ok()?)
            .ok()
    }

    /// `None` if another process has dealt with it. The case is as stored, with references for secrets.
    pub fn read(&self) -> Option<(CrashNote, Case)> {
        let history =
            History::from_bytes(files::read_input(&self.file("history")).unwrap_or_default());
        let note = self.note()?;
        let input = files::read_input(&self.file("bin")).ok()?;
        let case = Case {
            history,
            input,
            ..Case::default()
        };
        Some((note, case))
    }

    /// Deletes the item. The note goes last, so that a kill leaves no input that looks like one a user added.
    pub fn close(&self) {
        for extension in ["bin", "history", "json"] {
            let _ = fs::remove_file(self.file(extension));
        }
    }
}
