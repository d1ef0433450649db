//! Findings for other tools and for people: SARIF, JUnit, Markdown, one HTML page, and a folder to hand over.
//!
//! Nearly every word in a record comes from the target. `view` makes it printable and bounds its
//! length; each format then escapes it in its own way.

mod handover;
mod input;
mod plot;
mod repository;
mod reproduce;
mod sarif;
mod templates;
mod view;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use cgfuzz_base::error::{Context, Result};
use cgfuzz_base::files::{self, Durability};
pub(crate) use handover::Handover;
use serde::Serialize;
pub(crate) use view::{line_of, suspect_place};

use crate::store::{Record, Status, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    Sarif,
    Junit,
    Markdown,
    Html,
}

/// How one target fared in a job.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct TargetResult {
    pub name: String,
    /// Why it was not fuzzed, or not to the end.
    pub error: Option<String>,
    /// What the search could not see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    pub executions: u64,
    pub seconds: f64,
    pub coverage: String,
    pub corpus_size: usize,
}

/// A target's line coverage in a job, in words.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct LineResult {
    pub name: String,
    /// As in `412 of 530 (77.7%)`, or why it was not measured.
    pub lines: String,
    /// Since the last job.
    pub change: String,
    /// The branch that hides the most code.
    pub blocker: Option<String>,
    /// The path of its page, from the reports' folder.
    pub page: Option<String>,
}

/// What a job knows that the crash directory does not.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct JobResult {
    /// One sentence, such as `1 finding failed the gate`.
    pub verdict: String,
    pub is_complete: bool,
    pub has_passed: bool,
    pub targets: Vec<TargetResult>,
    pub lines: Vec<LineResult>,
    /// The ids of the findings that fail the gate.
    pub failing: BTreeSet<String>,
    /// For a pull request, the ids of the findings that its base has too.
    pub excused: Option<BTreeSet<String>>,
    /// Sentences on the pull request's base and changed lines, or on bisection.
    pub history: Vec<String>,
    /// The changed lines that no input reached: for each file, as in `parse.c: 12, 30-33`.
    pub unreached_changes: Vec<String>,
}

#[non_exhaustive]
pub struct Export<'a> {
    pub store: &'a Store,
    /// Most urgent first.
    pub records: &'a [Record],
    pub job: Option<&'a JobResult>,
    /// Code scanning replaces the alerts of the last upload in the same category.
    pub category: String,
    /// The Markdown lists suppressed findings too. Otherwise it only counts them.
    pub lists_suppressed: bool,
}

impl<'a> Export<'a> {
    pub fn new(store: &'a Store, records: &'a [Record]) -> Self {
        Self {
            store,
            records,
            job: None,
            category: "cgfuzz".to_owned(),
            lists_suppressed: false,
        }
    }

    /// Whether to show the finding as a failure. Without a job's verdict, every open finding is one.
    fn fails(&self, record: &Record) -> bool {
        self.job.map_or(record.status.is_open(), |job| {
            job.failing.contains(&record.id)
        })
    }

    fn is_excused(&self, record: &Record) -> bool {
        let excused = self.job.and_then(|job| job.excused.as_ref());
        excused.is_some_and(|ids| ids.contains(&record.id))
    }

    /// Whether the finding was there before the code that the job ran on.
    fn is_old(&self, record: &Record) -> bool {
        let is_blamed = self.job.is_some_and(|job| job.excused.is_some()) && self.fails(record);
        self.is_excused(record) || record.status == Status::Known && !is_blamed
    }

    pub fn render(&self, format: Format) -> io::Result<String> {
        match format {
            Format::Sarif => Ok(serde_json::to_string_pretty(&sarif::log(self))? + "\n"),
            Format::Junit => templates::junit(self).map_err(io::Error::other),
            Format::Markdown => templates::markdown(self).map_err(io::Error::other),
            Format::Html => templates::html(self).map_err(io::Error::other),
        }
    }

    pub fn write(&self, format: Format, path: &Path) -> Result<()> {
        let text = self.render(format).to("render", path)?;
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder).to("create", folder)?;
        }
        // A link, a pipe or a device such as /dev/stdout is written through, not replaced.
        if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
            return fs::File::create(path)
                .and_then(|mut file| file.write_all(text.as_bytes()))
                .to("write", path);
        }
        files::write(path, text.as_bytes(), Durability::Written)
    }
}
