//! Builds a target as another commit has it, and asks whether that build has some findings.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::{files, interrupts};
use cgfuzz_runner::target::{Server, python};
use cgfuzz_triage::cli::configured::Builder;
use cgfuzz_triage::cli::describe;
use cgfuzz_triage::gate::Presence;
use cgfuzz_triage::pipeline::presence::{FollowedLine, Lineage, OtherBuild, Reproducer};
use cgfuzz_triage::provenance::is_source;
use cgfuzz_triage::store::Record;

use super::config::{ConfigSource, TargetConfig};
use super::{prepare, turns};
use crate::history::{Diff, Repository, Worktree, short};
use crate::search::{FuzzTarget, TargetKind};

/// A finding to look for.
pub struct Wanted {
    pub finding: Reproducer,
    /// The commit that its record describes; `None` for the files as they are now.
    pub seen_at: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Sighting {
    pub presence: Presence,
    /// The finding lies in this file, which the commit lacks and has borrowed from the user's checkout.
    pub borrowed: Option<PathBuf>,
}

impl From<Presence> for Sighting {
    fn from(presence: Presence) -> Self {
        Self {
            presence,
            borrowed: None,
        }
    }
}

/// The repository around the working directory, which is the folder of the configuration.
pub struct Revisions {
    pub repository: Repository,
    /// The working directory, from the repository's root.
    home: PathBuf,
    config: Option<ConfigSource>,
}

/// A target that has been built at a commit.
struct Built {
    target: Box<dyn FuzzTarget>,
    borrowed: Vec<PathBuf>,
    worktree: Worktree,
}

impl Revisions {
    pub fn here(config: Option<ConfigSource>) -> Result<Self> {
        let here = env::current_dir()?;
        let repository = Repository::holding(&here)?;
        Ok(Self {
            home: here.strip_prefix(&repository.root)?.to_owned(),
            repository,
            config,
        })
    }

    /// One sighting for each finding. It is an error if the commit cannot be built by `end`.
    pub fn look_for(
        &self,
        commit: &str,
        target: &TargetConfig,
        wanted: &[&Wanted],
        end: Instant,
    ) -> Result<Vec<Sighting>> {
        let built = self.build(commit, target, end)?;
        let attempts = target.search.reproduction_attempts;
        let builds = built.target.builds();
        turns::until_deadline(end, |cancel| {
            let look = |Wanted { finding, seen_at }: &Wanted| -> Result<Sighting> {
                // The commit may not have had a further build of `check` yet.
                let subject = builds.iter().find(|build| build.name == finding.build);
                let lineage = CommitLineage {
                    repository: &self.repository,
                    worktree: &built.worktree,
                    seen_at: seen_at.as_deref(),
                    diff: OnceCell::new(),
                };
                let mut other = OtherBuild::new(subject.unwrap_or(&builds[0]), attempts, cancel)?;
                Ok(Sighting {
                    presence: other.look_for(finding, &lineage)?,
                    borrowed: holder_of(&finding.record, &built.borrowed),
                })
            };
            let sight = |wanted: &&Wanted| {
                look(wanted).unwrap_or_else(|error| {
                    let reason = cancel.is_set().then(|| "the time was up".to_owned());
                    Presence::Unknown(reason.unwrap_or_else(|| describe(&error))).into()
                })
            };
            wanted.iter().map(sight).collect()
        })
    }

    /// Uses the commit's own configuration. Today's serves if that lacks the target, or does not work.
    fn build(&self, commit: &str, today: &TargetConfig, end: Instant) -> Result<Built> {
        let worktree = Worktree::new(&self.repository, commit)?;
        let own = self.config.as_ref().and_then(|source| {
            let file = worktree.root.join(&self.home).join(&source.name);
            let mut targets = (source.read)(&file).ok()?.into_iter();
            targets.find(|own| own.name == today.name && words_of(own) != words_of(today))
        });
        let Some(mut own) = own else {
            return self.build_in(worktree, today, end);
        };
        // The seeds that it names may be gone.
        if let (TargetKind::Program(own), TargetKind::Program(today)) = (&mut own.kind, &today.kind)
        {
            own.inputs = today.inputs.clone();
        }
        self.build_in(worktree, &own, end).or_else(|error| {
            if interrupts::count() > 0 || Instant::now() >= end {
                return Err(error);
            }
            let worktree = Worktree::new(&self.repository, commit)?;
            self.build_in(worktree, today, end).map_err(|_| error)
        })
    }

    fn build_in(&self, worktree: Worktree, config: &TargetConfig, end: Instant) -> Result<Built> {
        let home = worktree.root.join(&self.home);
        let mut borrowed = Vec::new();
        for file in self.needed_files(config, &worktree) {
            if worktree.borrow(&self.repository, &file)? {
                borrowed.push(file);
            }
        }
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let console = Console::named(&format!("{} at {}", config.name, short(&worktree.commit)));
        let started = SystemTime::now();
        let target = prepare::open_under_until(&home, config, console, end).map_err(|error| {
            let folder = format!("{}/", home.display());
            anyhow!(describe(&error).replace(&folder, ""))
        })?;
        for build in target.builds() {
            let target = &build.target;
            let program = &target.artifact.program;
            let is_new = |data: fs::Metadata| data.modified().is_ok_and(|time| time >= started);
            ensure!(
                target.spec.is_compiled()
                    || target.plan.server == Server::Python
                    || program.starts_with(&worktree.root)
                    || program.metadata().is_ok_and(is_new),
                "{} lies outside the checkout, and no `build` command makes it",
                program.display()
            );
        }
        Ok(Built {
            target,
            borrowed,
            worktree,
        })
    }

    /// Today's files that the target needs and the commit may lack: those that its configuration names, and
    /// the neighbours of a harness that is newer than the commit. Their paths start at the repository's root.
    fn needed_files(&self, config: &TargetConfig, worktree: &Worktree) -> BTreeSet<PathBuf> {
        let root = &self.repository.root;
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
                named.extend(entries.map(|entry| folder.join(entry.file_name())));
            }
            named.push(harness);
        }
        // Any other file may be the output of today's build, which would then be taken for the commit's.
        let mut needed = BTreeSet::new();
        for path in named {
            let tracked = self.repository.tracked(&path).into_iter();
            needed.extend(
                tracked
                    .chain([path])
                    .filter(|file| is_written_by_hand(file)),
            );
        }
        needed
    }
}

/// All that the configuration says of how a target is built and run.
fn words_of(config: &TargetConfig) -> Vec<String> {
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

/// The one of `files` that the bug lies in. At an oracle, a branch elsewhere shows that it lies in other code.
fn holder_of(record: &Record, files: &[PathBuf]) -> Option<PathBuf> {
    let holder = |named: &Option<String>| {
        let named = Path::new(named.as_ref()?);
        let mut files = files.iter();
        files.find(|file| file.ends_with(named) || named.ends_with(file))
    };
    let mut branches = record.branches().iter();
    let lies_elsewhere =
        branches.any(|branch| branch.file.is_some() && holder(&branch.file).is_none());
    holder(&record.file).filter(|_| !lies_elsewhere).cloned()
}

struct CommitLineage<'a> {
    repository: &'a Repository,
    worktree: &'a Worktree,
    seen_at: Option<&'a str>,
    diff: OnceCell<Option<Diff>>,
}

impl Lineage for CommitLineage<'_> {
    fn follow(&self, file: &Path, line: u32) -> Option<FollowedLine> {
        let file = files::normalize(&self.worktree.root.join(file));
        let diff = self.diff.get_or_init(|| {
            self.repository
                .diff(&self.worktree.commit, self.seen_at)
                .ok()
        });
        diff.as_ref()?.follow(
            file.strip_prefix(&self.worktree.root).unwrap_or(&file),
            line,
        )
    }

    fn are_twins(&self, file: &Path, lines: [u32; 2]) -> bool {
        let text = self.repository.file(self.seen_at, file).unwrap_or_default();
        let line = |number: u32| {
            text.lines()
                .nth((number as usize).checked_sub(1)?)
                .map(str::trim)
        };
        line(lines[0]).is_some() && line(lines[0]) == line(lines[1])
    }

    fn is_stray(&self, file: &Path) -> bool {
        let Some(file) = file.canonicalize().ok().filter(|_| file.is_absolute()) else {
            return false;
        };
        file.strip_prefix(&self.repository.root)
            .is_ok_and(|inside| {
                let own = files::read_input(&self.worktree.root.join(inside));
                own.is_ok_and(|own| files::read_input(&file).is_ok_and(|used| used != own))
            })
    }
}
