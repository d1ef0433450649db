//! Gives another commit the files that a target needs and the commit lacks, and says what that does to a result.
//! All paths start at the repository's root.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_base::files;
use cgfuzz_runner::target::python;
use cgfuzz_triage::cli::configured::Builder;
use cgfuzz_triage::provenance::is_source;
use cgfuzz_triage::store::Record;

use super::config::TargetConfig;
use crate::history::{Repository, Worktree};
use crate::search::TargetKind;

/// A source file with one of these is where an input enters.
const ENTRY_POINTS: [&str; 3] = ["LLVMFuzzerTestOneInput", "fuzz_target!", "int main"];

/// Today's files that a target needs and a commit lacks.
pub struct Needed {
    pub harnesses: BTreeSet<PathBuf>,
    pub others: BTreeSet<PathBuf>,
    /// Those of `others` that lie in a new folder of the harness.
    neighbours: BTreeSet<PathBuf>,
}

/// What a worktree has been given.
#[derive(Default)]
pub struct Supplied {
    borrowed: BTreeSet<PathBuf>,
    /// By today's name, the commit's own name for each file that has been renamed since.
    pub renamed: BTreeMap<PathBuf, PathBuf>,
}

impl Needed {
    /// The files that the configuration names, and the neighbours of a harness that is newer than the commit.
    /// `worktree` must be as it was checked out.
    pub fn of(config: &TargetConfig, repository: &Repository, worktree: &Worktree) -> Self {
        let root = &repository.root;
        let lacking = |path: &Path| {
            let today = files::normalize(path);
            let path = today.strip_prefix(root).ok().filter(|_| today.exists())?;
            (!worktree.root.join(path).exists()).then(|| path.to_owned())
        };
        let words = words_of(config);
        let words = words
            .iter()
            .flat_map(|text| text.split([' ', '\t', '\n', '=', ';', '\'', '"']));
        let words = words.map(|word| word.strip_prefix("-I").unwrap_or(word));
        let mut named: Vec<_> = words.filter_map(|word| lacking(Path::new(word))).collect();
        let mut beside = Vec::new();
        let mut target = None;
        if let TargetKind::Program(program) = &config.kind
            && let Some(path) = &program.target.target
            && let path = python::split_function(path).map_or(path.clone(), |(file, _)| file)
            && let Some(harness) = lacking(&path).filter(|harness| is_source(harness))
        {
            // A harness may come with a folder of its own, as cargo-fuzz's does.
            let is_new = |folder: &&Path| !worktree.root.join(folder).exists();
            for folder in harness.ancestors().skip(1).take_while(is_new) {
                let entries = fs::read_dir(root.join(folder))
                    .into_iter()
                    .flatten()
                    .flatten();
                beside.extend(entries.map(|entry| folder.join(entry.file_name())));
            }
            named.push(harness.clone());
            target = Some(harness);
        }
        // Any other file may be the output of today's build, which would then be taken for the commit's.
        let files_in = |paths: Vec<PathBuf>| -> BTreeSet<PathBuf> {
            let all = paths
                .into_iter()
                .flat_map(|path| repository.tracked(&path).into_iter().chain([path]));
            all.filter(|file| is_written_by_hand(file)).collect()
        };
        let is_harness = |file: &PathBuf| {
            let has_entry = |text: String| ENTRY_POINTS.iter().any(|word| text.contains(word));
            Some(file) == target.as_ref()
                || is_source(file) && repository.file(None, file).is_some_and(has_entry)
        };
        let neighbours = files_in(beside);
        let all = &files_in(named) | &neighbours;
        let (harnesses, others) = all.into_iter().partition(is_harness);
        Self {
            harnesses,
            others,
            neighbours,
        }
    }

    /// Puts the files into the worktree. One that has only been renamed is the commit's own version.
    pub fn supply(
        &self,
        repository: &Repository,
        worktree: &Worktree,
        supplied: &mut Supplied,
    ) -> Result<()> {
        if self.harnesses.is_empty() && self.others.is_empty() {
            return Ok(());
        }
        let diff = repository.diff(&worktree.commit, None)?;
        for file in self.harnesses.iter().chain(&self.others) {
            if let Some(old) = diff.old_name(file)
                && worktree.add(&worktree.root.join(old), file)?
            {
                supplied.renamed.insert(file.clone(), old.to_owned());
            } else if worktree.add(&repository.root.join(file), file)? {
                supplied.borrowed.insert(file.clone());
            }
        }
        Ok(())
    }

    /// The borrowed file that the bug may lie in: the one with the fault, or one in a stack that is no harness.
    /// At an oracle, a branch elsewhere shows that the bug lies in other code than the fault.
    pub fn holder_of(&self, record: &Record, supplied: &Supplied) -> Option<PathBuf> {
        let among = |files: &BTreeSet<PathBuf>, named: &Option<String>| {
            let named = Path::new(named.as_ref()?);
            let mut files = files.iter();
            let found = files.find(|file| file.ends_with(named) || named.ends_with(file));
            found.cloned()
        };
        let borrowed = &supplied.borrowed;
        let mut branches = record.branches().iter();
        let lies_elsewhere =
            branches.any(|branch| branch.file.is_some() && among(borrowed, &branch.file).is_none());
        let others = borrowed & &self.others;
        let further = record.other_stacks.iter().flat_map(|stack| &stack.frames);
        let mut frames = record.stack.iter().chain(further);
        among(borrowed, &record.file)
            .filter(|_| !lies_elsewhere)
            .or_else(|| frames.find_map(|frame| among(&others, &frame.file)))
    }

    /// A borrowed source file that is under version control, and is no part of a harness.
    pub fn library_file(&self, repository: &Repository, supplied: &Supplied) -> Option<PathBuf> {
        let mut files = self.others.difference(&self.neighbours);
        let found = files.find(|file| {
            supplied.borrowed.contains(*file)
                && is_source(file)
                && !repository.tracked(file).is_empty()
        });
        found.cloned()
    }
}

/// All that the configuration says of how a target is built and run.
pub fn words_of(config: &TargetConfig) -> Vec<String> {
    [config.build.commands(), config.arguments.clone()].concat()
}

fn is_written_by_hand(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let others = [
        ".sh",
        ".mk",
        ".cmake",
        ".toml",
        "Makefile",
        "CMakeLists.txt",
        "meson.build",
    ];
    is_source(file) || others.iter().any(|ending| name.ends_with(ending))
}
