//! Builds a target as another commit has it, and asks whether that build has some findings.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::{Cancel, files, interrupts};
use cgfuzz_runner::target::Server;
use cgfuzz_triage::cli::describe;
use cgfuzz_triage::gate::Presence;
use cgfuzz_triage::pipeline::presence::{FollowedLine, Lineage, OtherBuild, Reproducer};
use cgfuzz_triage::store::Record;
use cgfuzz_triage::subject::Subject;

use super::borrowing::{Needed, Supplied, words_of};
use super::commands::Tree;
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
    /// The bug may lie in this file, which the commit lacks and has borrowed from the user's checkout.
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

/// The worktrees that some targets have been built in. Targets with the same top-level build share one.
#[derive(Default)]
pub struct Checkouts(Vec<Checkout>);

struct Checkout {
    purpose: Purpose,
    tree: Arc<Tree>,
    supplied: Supplied,
    made: SystemTime,
    worktree: Worktree,
}

/// What two targets must have in common to be built in one worktree.
#[derive(PartialEq)]
struct Purpose {
    commit: String,
    shared_commands: Vec<String>,
    /// The files that it is given, apart from harnesses.
    supplies: BTreeSet<PathBuf>,
    /// The commit's own configuration has failed, and may have left half a build behind.
    is_retry: bool,
}

/// A target that has been built at a commit.
pub struct Built<'a> {
    target: Box<dyn FuzzTarget>,
    needed: Needed,
    attempts: u32,
    repository: &'a Repository,
    checkout: &'a Checkout,
}

/// The target, the files that it lacked, and the index of its checkout.
type Opened = (Box<dyn FuzzTarget>, Needed, usize);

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

    /// Uses the commit's own configuration. Today's serves if that lacks the target, or does not work.
    /// It is an error if the commit cannot be built by `end`.
    pub fn build<'a>(
        &'a self,
        commit: &str,
        today: &TargetConfig,
        checkouts: &'a mut Checkouts,
        end: Instant,
    ) -> Result<Built<'a>> {
        let worktree = Worktree::new(&self.repository, commit)?;
        let own = self.own_config(&worktree, today);
        let config = own.as_ref().unwrap_or(today);
        let opened = self.build_in(worktree, config, false, checkouts, end);
        let (target, needed, index) = opened.or_else(|error| {
            if own.is_none() || interrupts::count() > 0 || Instant::now() >= end {
                return Err(error);
            }
            let worktree = Worktree::new(&self.repository, commit)?;
            self.build_in(worktree, today, true, checkouts, end)
                .map_err(|_| error)
        })?;
        Ok(Built {
            target,
            needed,
            attempts: today.search.reproduction_attempts,
            repository: &self.repository,
            checkout: &checkouts.0[index],
        })
    }

    /// The commit's configuration of the target, if that is not today's. It gets today's sanitizers, since a bug
    /// is older than the sanitizer that shows it.
    fn own_config(&self, worktree: &Worktree, today: &TargetConfig) -> Option<TargetConfig> {
        let source = self.config.as_ref()?;
        let file = worktree.root.join(&self.home).join(&source.name);
        let mut targets = (source.read)(&file).ok()?.into_iter();
        let mut own =
            targets.find(|own| own.name == today.name && words_of(own) != words_of(today))?;
        own.build.sanitizers.clone_from(&today.build.sanitizers);
        if let (TargetKind::Program(own), TargetKind::Program(today)) = (&mut own.kind, &today.kind)
        {
            // The seeds that it names may be gone.
            own.inputs = today.inputs.clone();
            own.target.sanitize.clone_from(&today.target.sanitize);
            let is_list = |check: &&PathBuf| today.check_files().all(|file| file != *check);
            let lists = today.checks.iter().filter(is_list);
            own.checks = own.check_files().chain(lists).cloned().collect();
        }
        Some(own)
    }

    /// `fresh` is used unless one of `checkouts` serves the same purpose.
    fn build_in(
        &self,
        fresh: Worktree,
        config: &TargetConfig,
        is_retry: bool,
        checkouts: &mut Checkouts,
        end: Instant,
    ) -> Result<Opened> {
        let needed = Needed::of(config, &self.repository, &fresh);
        let purpose = Purpose {
            commit: fresh.commit.clone(),
            shared_commands: config.build.shared().commands.clone(),
            supplies: needed.others.clone(),
            is_retry,
        };
        let all = &mut checkouts.0;
        let known = all.iter().position(|known| known.purpose == purpose);
        let index = known.unwrap_or_else(|| {
            all.push(Checkout {
                purpose,
                tree: Tree::new(&fresh.root.join(&self.home), config.build.shared().clone()),
                supplied: Supplied::default(),
                made: SystemTime::now(),
                worktree: fresh,
            });
            all.len() - 1
        });
        let Checkout {
            tree,
            supplied,
            made,
            worktree,
            ..
        } = &mut all[index];
        needed.supply(&self.repository, worktree, supplied)?;
        let home = tree.root();
        fs::create_dir_all(home).with_context(|| format!("cannot create {}", home.display()))?;
        let console = Console::named(&format!("{} at {}", config.name, short(&worktree.commit)));
        let target =
            prepare::open_under_until(Arc::clone(tree), config, console, end).map_err(|error| {
                let folder = format!("{}/", home.display());
                anyhow!(describe(&error).replace(&folder, ""))
            })?;
        for build in target.builds() {
            let target = &build.target;
            let program = &target.artifact.program;
            let is_new = |data: fs::Metadata| data.modified().is_ok_and(|time| time >= *made);
            ensure!(
                target.spec.is_compiled()
                    || target.plan.server == Server::Python
                    || program.starts_with(&worktree.root)
                    || program.metadata().is_ok_and(is_new),
                "{} lies outside the checkout, and no `build` command makes it",
                program.display()
            );
        }
        Ok((target, needed, index))
    }
}

impl Built<'_> {
    /// One sighting for each finding.
    pub fn look_for(&self, wanted: &[&Wanted], end: Instant) -> Result<Vec<Sighting>> {
        let (builds, attempts) = (self.target.builds(), self.attempts);
        let (needed, repository, checkout) = (&self.needed, self.repository, self.checkout);
        turns::until_deadline(end, |cancel| {
            let look = |Wanted { finding, seen_at }: &Wanted| -> Result<Sighting> {
                let lineage = CommitLineage::new(repository, checkout, seen_at.as_deref());
                let mut other = OtherBuild::new(named(&builds, &finding.build), attempts, cancel)?;
                Ok(Sighting {
                    presence: other.look_for(finding, &lineage)?,
                    borrowed: needed.holder_of(&finding.record, &checkout.supplied),
                })
            };
            let sight = |wanted: &&Wanted| {
                look(wanted)
                    .unwrap_or_else(|error| Presence::Unknown(reason(&error, cancel)).into())
            };
            wanted.iter().map(sight).collect()
        })
    }

    /// A source file of today's that the build has borrowed, and that is no part of a harness.
    pub fn borrowed_library_file(&self) -> Option<PathBuf> {
        self.needed
            .library_file(self.repository, &self.checkout.supplied)
    }

    /// By id, an input that fails as that finding in the build `today`, and passes here. Also returns the reason if
    /// not all inputs were tried.
    pub fn find_new_inputs<'i>(
        &self,
        today: &Subject,
        findings: &[&Record],
        inputs: &'i [Vec<u8>],
        end: Instant,
    ) -> (BTreeMap<String, &'i [u8]>, Option<String>) {
        let (builds, attempts) = (self.target.builds(), self.attempts);
        let (repository, checkout) = (self.repository, self.checkout);
        let mut proofs = BTreeMap::new();
        let problem = turns::until_deadline(end, |cancel| {
            let lineage = CommitLineage::new(repository, checkout, None);
            let mut compare = || -> Result<()> {
                let mut here = OtherBuild::new(named(&builds, &today.name), attempts, cancel)?;
                let mut today = OtherBuild::new(today, attempts, cancel)?;
                Ok(here.find_new_inputs(&mut today, findings, inputs, &lineage, &mut proofs)?)
            };
            compare().err().map(|error| reason(&error, cancel))
        });
        let problem = problem.unwrap_or_else(|error| Some(describe(&error)));
        (proofs, problem)
    }
}

/// The commit may not have had a further build of `check` yet, so the fuzzed one stands in.
fn named<'a>(builds: &[&'a Subject], name: &str) -> &'a Subject {
    let found = builds.iter().copied().find(|build| build.name == name);
    found.unwrap_or(builds[0])
}

fn reason(error: &anyhow::Error, cancel: &Cancel) -> String {
    if cancel.is_set() {
        "the time was up".to_owned()
    } else {
        describe(error)
    }
}

struct CommitLineage<'a> {
    repository: &'a Repository,
    worktree: &'a Worktree,
    renamed: &'a BTreeMap<PathBuf, PathBuf>,
    seen_at: Option<&'a str>,
    diff: OnceCell<Option<Diff>>,
}

impl<'a> CommitLineage<'a> {
    fn new(repository: &'a Repository, checkout: &'a Checkout, seen_at: Option<&'a str>) -> Self {
        Self {
            repository,
            worktree: &checkout.worktree,
            renamed: &checkout.supplied.renamed,
            seen_at,
            diff: OnceCell::new(),
        }
    }
}

impl Lineage for CommitLineage<'_> {
    fn follow(&self, file: &Path, line: u32) -> Option<FollowedLine> {
        let file = files::normalize(&self.worktree.root.join(file));
        let diff = self.diff.get_or_init(|| {
            self.repository
                .diff(&self.worktree.commit, self.seen_at)
                .ok()
        });
        let file = file.strip_prefix(&self.worktree.root).unwrap_or(&file);
        let own_name = self.renamed.get(file).map_or(file, PathBuf::as_path);
        diff.as_ref()?.follow(own_name, line)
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
