//! Asks git about commits.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cgfuzz_triage::provenance::git_in;

use super::Diff;

const FETCH_ADVICE: &str = "this clone is shallow, so fetch more of it, as with `git fetch --unshallow` or `fetch-depth: 0`";
const DOCUMENT_ENDINGS: [&str; 4] = ["md", "rst", "adoc", "1"];
const DOCUMENT_NAMES: [&str; 7] = [
    "README",
    "CHANGELOG",
    "CHANGES",
    "NEWS",
    "NOTES",
    "LICENSE",
    "AUTHORS",
];

#[derive(Debug, Clone)]
pub struct Commit {
    pub hash: String,
    pub parents: Vec<String>,
    pub subject: String,
    /// It changes no file but documents, so it is unlikely to bring a bug or to mend a build.
    pub is_cosmetic: bool,
}

pub fn short(hash: &str) -> &str {
    hash.get(..12).unwrap_or(hash)
}

#[derive(Debug, Clone)]
pub struct Repository {
    /// The top folder of the user's checkout, without links.
    pub root: PathBuf,
}

/// Runs git, and returns its output or its complaint.
pub(super) fn output(git: &mut Command) -> Result<Vec<u8>> {
    let answer = git.output().context("cannot run git; is it installed?")?;
    let complaint = String::from_utf8_lossy(&answer.stderr);
    ensure!(answer.status.success(), "git says: {}", complaint.trim());
    Ok(answer.stdout)
}

pub(super) fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes.strip_suffix(b"\n").unwrap_or(bytes)).into()
}

impl Repository {
    pub fn holding(folder: &Path) -> Result<Self> {
        let top = output(git_in(folder).args(["rev-parse", "--show-toplevel"]))?;
        Ok(Self {
            root: path_of(&top).canonicalize()?,
        })
    }

    pub(super) fn bytes(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        output(git_in(&self.root).args(arguments))
    }

    pub(super) fn text(&self, arguments: &[&str]) -> Result<String> {
        let answer = self.bytes(arguments)?;
        Ok(String::from_utf8_lossy(&answer).trim_end().to_owned())
    }

    /// What to do about a missing commit, if the clone's depth may be the reason.
    pub fn fetch_advice(&self) -> Option<&'static str> {
        let answer = self.text(&["rev-parse", "--is-shallow-repository"]);
        answer.is_ok_and(|is| is == "true").then_some(FETCH_ADVICE)
    }

    /// The full hash of a commit. A branch may be named without its remote, since a CI service's clone has no
    /// local branches.
    pub fn resolve(&self, revision: &str) -> Result<String> {
        for prefix in ["", "origin/"] {
            let name = format!("{prefix}{revision}^{{commit}}");
            let found = self.text(&[
                "rev-parse",
                "--quiet",
                "--verify",
                "--end-of-options",
                &name,
            ]);
            if let Ok(hash) = found
                && hash.bytes().all(|byte| byte.is_ascii_hexdigit())
            {
                return Ok(hash);
            }
        }
        let advice = self.fetch_advice().unwrap_or("check its name, or fetch it");
        bail!("`{revision}` is no commit in this clone; {advice}")
    }

    pub fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        self.bytes(&["merge-base", "--is-ancestor", older, newer])
            .is_ok()
    }

    pub fn merge_base(&self, one: &str, other: &str) -> Option<String> {
        self.text(&["merge-base", one, other]).ok()
    }

    /// `tip` and its first parents, oldest first, without those that one of `known` contains.
    pub fn line_to(&self, tip: &str, known: &[&str]) -> Result<Vec<Commit>> {
        let mut git = git_in(&self.root);
        git.args(["log", "--first-parent", "-m", "--reverse", "--name-only"])
            .args(["--no-renames", "--no-show-signature", "--no-color"])
            .args(["--format=%x00%H %P%x00%s", tip, "--not"])
            .args(known)
            .arg("--");
        let log = output(&mut git)?;
        let log = String::from_utf8_lossy(&log);
        let fields: Vec<_> = log.split('\0').skip(1).collect();
        let commit = |[hashes, text]: &[&str; 2]| {
            let mut hashes = hashes.split_whitespace().map(str::to_owned);
            let mut lines = text.lines();
            Commit {
                hash: hashes.next().unwrap_or_default(),
                parents: hashes.collect(),
                subject: lines.next().unwrap_or_default().to_owned(),
                is_cosmetic: lines.all(|file| file.is_empty() || is_document(Path::new(file))),
            }
        };
        Ok(fields.as_chunks().0.iter().map(commit).collect())
    }

    /// The changes from the commit `old` to the commit `new`, or else to the files as they are now.
    pub fn diff(&self, old: &str, new: Option<&str>) -> Result<Diff> {
        let mut git = git_in(&self.root);
        git.args(["-c", "core.quotePath=false"])
            .args(["-c", "diff.autoRefreshIndex=false"])
            .args(["diff", "--no-color", "--no-ext-diff", "--no-textconv"])
            .args(["--unified=0", "--find-renames", "--submodule=diff"])
            .args(["--src-prefix=a/", "--dst-prefix=b/", old])
            .args(new)
            .arg("--");
        Ok(Diff::parse(&String::from_utf8_lossy(&output(&mut git)?)))
    }

    /// The text of a file in a commit, or else as it is now. Its path starts at the root.
    pub fn file(&self, commit: Option<&str>, path: &Path) -> Option<String> {
        let bytes = match commit {
            Some(commit) => self
                .bytes(&["cat-file", "blob", &format!("{commit}:{}", path.display())])
                .ok()?,
            None => cgfuzz_base::files::read_input(&self.root.join(path)).ok()?,
        };
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The files under version control at or below a path. All paths start at the root.
    pub fn tracked(&self, path: &Path) -> Vec<PathBuf> {
        let mut git = git_in(&self.root);
        git.args(["--literal-pathspecs", "ls-files", "-z", "--"]);
        let list = output(git.arg(path)).unwrap_or_default();
        let names = list.split(|&byte| byte == 0);
        names.filter(|name| !name.is_empty()).map(path_of).collect()
    }
}

fn is_document(file: &Path) -> bool {
    let is_among = |part: Option<&OsStr>, known: &[&str]| {
        part.is_some_and(|part| known.iter().any(|word| part.eq_ignore_ascii_case(word)))
    };
    let is_plain = file.extension().is_none_or(|ending| ending == "txt");
    is_among(file.extension(), &DOCUMENT_ENDINGS)
        || is_plain && is_among(file.file_stem(), &DOCUMENT_NAMES)
}
