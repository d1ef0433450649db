//! `cgfuzz bisect`: the first commit that has a finding.

use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::text::{plural, printable_lines};
use cgfuzz_base::{files, interrupts, units};
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::{find, print, print_json};
use cgfuzz_triage::gate::{Exit, Presence};
use cgfuzz_triage::pipeline::presence::Reproducer;
use cgfuzz_triage::store::{Record, Reproducibility, Store};
use serde_json::{Value, json};

use super::ci::{UNLIMITED, enter};
use crate::ci::{Answer, Bisection, ConfigSource, Revisions, TargetConfig, Trial, Wanted};
use crate::front::toml;
use crate::history::Repository;
use crate::search::TargetKind;

/// Name the first commit that has a finding; the checkout is left as it is
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz bisect 9f2c --good v1.2
  cgfuzz bisect 9f2c --good HEAD~50 --build \"make CC='cgfuzz cc' tool\"")]
pub struct Args {
    /// A finding's id, or its start
    id: String,
    /// A commit that does not have the finding
    #[arg(long, value_name = "REV")]
    good: String,
    /// A commit that has it [default: the one that it was last seen on, or else HEAD]
    #[arg(long, value_name = "REV")]
    bad: Option<String>,
    /// A shell command that builds the target, in place of those of cgfuzz.toml; repeatable
    #[arg(long, value_name = "COMMAND")]
    build: Vec<String>,
    /// The file that says how the target is built [default: cgfuzz.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(long, value_name = "DIR")]
    crashes: Option<PathBuf>,
    /// Give up after this long
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    time: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// The target of cgfuzz.toml that `--target` names.
    #[arg(skip)]
    pub(super) configured: Option<String>,
}

pub fn run(args: &Args, usual_crashes: &Path) -> Result<Exit> {
    let end = Instant::now() + args.time.unwrap_or(UNLIMITED);
    let console = Console::new();
    interrupts::listen();
    let crashes = files::normalize(args.crashes.as_deref().unwrap_or(usual_crashes));
    let store = Store::open(&crashes)?;
    let record = find(&store, &args.id)?;
    let id = &record.id;
    ensure!(
        record.reproducibility != Reproducibility::Never,
        "{id} has never failed outside the search, so no commit can be tried for it"
    );
    let (build, target, source) = args.target_of(&record, &store)?;
    let revisions = Revisions::here(source)?;
    let repository = &revisions.repository;
    let good = repository.resolve(&args.good)?;
    let head = repository.resolve("HEAD")?;
    let seen_at = last_seen_at(repository, &record, &build);
    let is_between = |commit: &&String| {
        repository.is_ancestor(commit, &head) && !repository.is_ancestor(commit, &good)
    };
    let bad = match &args.bad {
        Some(revision) => repository.resolve(revision)?,
        None => seen_at.as_ref().filter(is_between).unwrap_or(&head).clone(),
    };
    let finding = Reproducer::load(&store, &record, &build)?;
    let mut bisection = Bisection {
        revisions: &revisions,
        target: &target,
        wanted: &[Wanted { finding, seen_at }],
        end,
        trusts_good: true,
        console: &console,
        trials: Vec::new(),
    };
    let answer = bisection.find(0, &good, &bad)?;
    if let Answer::First { commit, .. } = &answer
        && let Err(error) = store.set_introduced_by(id, commit.clone())
    {
        Console::new().warn(&format!(
            "the commit is not stored with the finding: {error}"
        ));
    }
    report(id, &answer, &bisection.trials, args.json, &console)
}

/// The commit whose sources the record describes, if that is known and in this clone.
fn last_seen_at(repository: &Repository, record: &Record, build: &str) -> Option<String> {
    let provenance = record.targets.get(build)?.provenance.as_ref();
    let is_exact = provenance.is_none_or(|known| known.revision_caveat.is_none());
    let revision = record.revision.as_ref().filter(|_| is_exact)?;
    repository.resolve(revision).ok()
}

impl Args {
    /// The build that has the finding, its target, and the file that describes that. Enters the file's folder.
    fn target_of(
        &self,
        record: &Record,
        store: &Store,
    ) -> Result<(String, TargetConfig, Option<ConfigSource>)> {
        let configured = self.configured.as_ref();
        let of_configured = record
            .targets
            .iter()
            .find(|(build, own)| Some(own.check_of.as_ref().unwrap_or(build)) == configured);
        let (build, own) = match of_configured {
            Some(found) => found,
            None => record.main_target().context("the finding has no target")?,
        };
        let name = configured.or(own.check_of.as_ref()).unwrap_or(build);
        let usual = Some(Path::new(toml::DEFAULT_FILE)).filter(|file| file.exists());
        let is_given =
            self.target.target.is_some() && configured.is_none() || !self.build.is_empty();
        let file = self.config.as_deref().or(usual).filter(|_| !is_given);
        let is_service = own
            .command
            .as_ref()
            .is_some_and(|command| command.service.is_some());
        ensure!(!is_service, "{}", Presence::Incomparable);
        if let Some(file) = file {
            let origin = env::current_dir()?;
            enter(files::normalize(file).parent().unwrap_or(&origin))?;
            let source = toml::source(file);
            let mut targets = (source.read)(&source.name)?.into_iter();
            if let Some(target) = targets.find(|target| target.name == *name) {
                let is_program = matches!(target.kind, TargetKind::Program(_));
                ensure!(is_program, "{}", Presence::Incomparable);
                return Ok((build.clone(), target, Some(source)));
            }
            enter(&origin)?;
        }
        let mut options = match &own.command {
            Some(command) => self.target.over_recorded(build, store, command)?,
            None if self.target.target.is_some() => self.target.clone(),
            None => bail!("the finding came from elsewhere, without a command; give --target"),
        };
        options.name = Some(build.clone());
        let path = options.target.clone().unwrap_or_default();
        ensure!(
            !self.build.is_empty() || !is_built_program(&path),
            "{} is a built program; give --build with the command that makes it, or name it in cgfuzz.toml",
            path.display()
        );
        let target = TargetConfig::of_program(build, options, self.build.clone());
        Ok((build.clone(), target, None))
    }
}

fn is_built_program(path: &Path) -> bool {
    let mut start = [0; 4];
    let file = std::fs::File::open(path);
    file.and_then(|mut file| std::io::Read::read_exact(&mut file, &mut start))
        .is_ok_and(|()| start == object::elf::ELFMAG)
}

fn report(
    id: &str,
    answer: &Answer,
    trials: &[Trial],
    json: bool,
    console: &Console,
) -> Result<Exit> {
    let sentence = answer.describe(id);
    let (first, caveat) = match answer {
        Answer::First { commit, caveat } => (Some(commit), caveat.as_ref()),
        _ => (None, None),
    };
    let (candidates, problem) = match answer {
        Answer::First { commit, .. } => (vec![commit.commit.clone()], None),
        Answer::Among(commits) => (commits.clone(), Some(sentence)),
        Answer::Older(_) => (Vec::new(), Some(sentence + "; give an older --good")),
        Answer::Absent(..) => {
            let advice = "\ncommit what brings it, or name a commit that has it with --bad";
            (Vec::new(), Some(sentence + advice))
        }
    };
    problem.iter().for_each(|problem| console.error(problem));
    if json {
        let trial = |trial: &Trial| {
            let presence = &trial.sightings[0].presence;
            let (result, reason) = match presence {
                Presence::Has => ("bad", None),
                Presence::Lacks => ("good", None),
                Presence::Hidden(_) => ("hidden", Some(presence.to_string())),
                _ => ("skipped", Some(presence.to_string())),
            };
            json!({"commit": trial.commit, "result": result, "reason": reason})
        };
        print_json(&json!({
            "format": 1, "id": id, "commit": first.map(|first| &first.commit),
            "subject": first.map(|first| &first.subject), "caveat": caveat, "candidates": candidates,
            "error": problem, "builds": trials.len(), "tried": trials.iter().map(trial).collect::<Value>(),
        }))?;
    } else if let Some(first) = first {
        let caveat = caveat
            .map(|caveat| format!("\n{caveat}"))
            .unwrap_or_default();
        let builds = plural(trials.len(), "build");
        let text = format!(
            "{id} was introduced by this commit, found in {builds}:\n{} {}{caveat}",
            first.commit, first.subject
        );
        print(&(printable_lines(&text) + "\n"))?;
    }
    Ok(problem.map_or(Exit::Passed, |_| Exit::Incomplete))
}
