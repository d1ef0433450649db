//! Reads the ledger: a file in which all Python processes of one target record its entry, its
//! extensions and the counters of each module. `ledger.py` writes it.
//!
//! It is a memory file, so nothing is left of it however cgfuzz ends.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::MemfdFlags;

const LARGEST: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Ledger(OwnedFd);

#[derive(Debug, Default)]
#[non_exhaustive]
pub struct StatementMap {
    /// The files, sorted by `SourceFile::first`. Each statement has a coverage counter, called its feature.
    pub files: Vec<SourceFile>,
    /// The features that ran before the first input.
    pub at_startup: Vec<u32>,
    /// The files that were chosen for instrumentation, and have run without it.
    pub unmeasured: BTreeSet<PathBuf>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct SourceFile {
    pub path: PathBuf,
    /// The feature `first + n` is a statement on the line `lines[n]`. If that is 0, it is a way out of a decision.
    pub first: u32,
    pub lines: Vec<u32>,
    pub functions: Vec<Function>,
    pub decisions: Vec<Decision>,
    /// Its control flow, as `flow.py` writes it; empty unless statements are counted.
    pub flow: String,
}

/// A place where the code can go one of several ways, such as an `if`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decision {
    pub line: u32,
    /// The feature of each way.
    pub ways: Range<u32>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    pub name: String,
    pub first_line: u32,
    pub last_line: u32,
}

impl Ledger {
    pub fn new() -> io::Result<Self> {
        Ok(Self(rustix::fs::memfd_create(
            "ledger",
            MemfdFlags::CLOEXEC,
        )?))
    }

    pub fn address(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn text(&self) -> String {
        let mut bytes = Vec::new();
        let _ =
            File::open(self.address()).and_then(|file| file.take(LARGEST).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn first_after(&self, prefix: &str) -> Option<String> {
        self.text()
            .lines()
            .find_map(|line| line.strip_prefix(prefix))
            .map(str::to_owned)
    }

    pub fn entry(&self) -> String {
        self.first_after("entry\t").unwrap_or_default()
    }

    /// What loading the target makes that a fork would lose or share, such as "a thread".
    pub fn obstacle_to_fork(&self) -> Option<String> {
        self.first_after("obstacle\t")
    }

    pub fn libraries(&self) -> Vec<PathBuf> {
        self.text()
            .lines()
            .filter_map(|line| decode_path(line.strip_prefix("library\t")?))
            .collect()
    }

    /// The files of modules that were selected for instrumentation, but cannot be instrumented.
    pub fn unmeasured(&self) -> BTreeSet<PathBuf> {
        self.text()
            .lines()
            .filter_map(|line| decode_path(line.strip_prefix("unmeasured\t")?))
            .collect()
    }

    /// The files of the standard library that are selected for instrumentation.
    pub fn standard_files(&self) -> BTreeSet<PathBuf> {
        self.text()
            .lines()
            .filter_map(|line| decode_path(line.strip_prefix("standard\t")?))
            .collect()
    }

    /// Whether the instrumented modules do little more than call the `unmeasured` ones.
    pub fn is_glue(&self) -> bool {
        self.text().lines().any(|line| line == "glue")
    }

    pub fn line_map(&self) -> StatementMap {
        let mut map = StatementMap::default();
        for line in self.text().lines() {
            map.add(&line.split('\t').collect::<Vec<_>>());
        }
        map
    }
}

impl StatementMap {
    fn add(&mut self, fields: &[&str]) -> Option<()> {
        let numbers = |fields: &[&str]| {
            fields
                .iter()
                .map(|field| field.parse().ok())
                .collect::<Option<_>>()
        };
        match *fields {
            ["file", first, _, path] => self.files.push(SourceFile {
                path: decode_path(path)?,
                first: first.parse().ok()?,
                lines: Vec::new(),
                functions: Vec::new(),
                decisions: Vec::new(),
                flow: String::new(),
            }),
            ["lines", ref lines @ ..] => self.files.last_mut()?.lines = numbers(lines)?,
            ["function", name, first, last] => self.files.last_mut()?.functions.push(Function {
                name: name.to_owned(),
                first_line: first.parse().ok()?,
                last_line: last.parse().ok()?,
            }),
            ["decision", line, first, count] => {
                let file = self.files.last_mut()?;
                let first = file.first.checked_add(first.parse().ok()?)?;
                file.decisions.push(Decision {
                    line: line.parse().ok()?,
                    ways: first..first.checked_add(count.parse().ok()?)?,
                });
            }
            ["flow", text] => text.clone_into(&mut self.files.last_mut()?.flow),
            ["unmeasured", path] => self.unmeasured.extend(decode_path(path)),
            ["startup", ref features @ ..] => self.at_startup = numbers(features)?,
            _ => {}
        }
        Some(())
    }
}

fn decode_path(hex: &str) -> Option<PathBuf> {
    let bytes = (0..hex.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    Some(OsString::from_vec(bytes.collect::<Option<_>>()?).into())
}
