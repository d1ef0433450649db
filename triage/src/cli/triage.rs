//! `cgfuzz triage`: re-checks every finding, and triages three kinds of input: crashes that a search left in
//! the crash directory's inbox, "loose" files in that directory that belong to no finding, and `--import`s.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::archives::{self, Archives};
use cgfuzz_base::text::{plural, printable, shell_word};
use cgfuzz_base::{interrupts, units};
use serde::Serialize;

use super::configured::{Configuration, Recorded};
use super::findings;
use super::json::Findings;
use super::options::{TargetOptions, TriageOptions};
use super::recorded::{self, CommandGroup};
use super::service::{EitherTarget, ServiceOptions};
use super::sync::{self, RemoteOptions};
use super::verdict::{self, Decision, HealthOptions};
use crate::checkup;
use crate::gate::health::Claim;
use crate::gate::{BuildEvidence, Doubt, Exit, Recheck, TargetEvidence};
use crate::import::import;
use crate::pipeline::{Outcome, Pipeline, Scope, Settings};
use crate::remote::IfMissing;
use crate::store::{DEFAULT_DIRECTORY, Record, Store};
use crate::subject::{AnyTarget, Subject};

/// How many of the files that did not fail are listed in the text output. The JSON lists them all.
const PASSED_SHOWN: usize = 20;

/// Triage what is waiting, loose or imported, and re-check every finding
#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  cgfuzz triage                                   is each finding in crashes/ still there?
  cgfuzz triage --target ./fuzz --import afl-out  turn another fuzzer's crash files into findings")]
pub struct Args {
    /// The crash directory [default: crashes, or else that of cgfuzz.toml]
    #[arg(value_name = "DIR")]
    directory: Option<PathBuf>,
    /// The same as DIR
    #[arg(long, value_name = "DIR", conflicts_with = "directory")]
    crashes: Option<PathBuf>,
    /// Crash files, a folder or a zip of them, another fuzzer's output or another crash directory; only read; repeatable
    #[arg(long, value_name = "PATH")]
    import: Vec<PathBuf>,
    /// Take a target that is gone, by its name, off the findings; repeatable
    #[arg(long, value_name = "NAME")]
    forget: Vec<String>,
    /// Inputs to run at once, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    workers: usize,
    /// How long triage may take; minimizing is cut first [default: as long as it needs]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    triage_time: Option<Duration>,
    /// Group and replay, but leave the inputs as they are
    #[arg(long)]
    no_minimize: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    triage: TriageOptions,
    #[command(flatten)]
    health: HealthOptions,
    #[command(flatten)]
    remote: RemoteOptions,
    #[command(flatten)]
    pub target: TargetOptions,
    #[command(flatten)]
    service: ServiceOptions,
}

#[derive(Serialize)]
struct Output<'a> {
    format: u32,
    #[serde(flatten)]
    findings: Findings<'a>,
    not_crashing: Vec<String>,
    untriaged: usize,
    /// The ids of the findings that no longer fail.
    fixed: BTreeSet<&'a str>,
    /// Why targets could not be run, and findings not re-checked.
    errors: &'a [String],
}

struct TriageRun<'a> {
    args: &'a Args,
    configuration: Option<&'a dyn Configuration>,
    store: &'a Store,
    /// The records as they were at the start.
    records: Vec<Record>,
    /// The loose and the imported files.
    files: Vec<PathBuf>,
    archives: Archives,
    /// The zips among `files`, each with the reason why it could not be unpacked. One of them may be the crash
    /// file of a target that reads zips.
    whole_zips: BTreeMap<PathBuf, Option<String>>,
    started: Instant,
    console: Console,
    outcomes: Vec<Outcome>,
    /// One for each command that a target was run with, and one for each error.
    evidence: Vec<TargetEvidence>,
}

pub fn run(args: &Args, configuration: Option<&dyn Configuration>) -> Result<Exit> {
    let usual = configuration.map_or(Path::new(DEFAULT_DIRECTORY), Configuration::crash_directory);
    let root = args.directory.as_deref().or(args.crashes.as_deref());
    let root = root.unwrap_or(usual);
    // A machine that has findings may create the remote. Otherwise a missing remote is taken for a typo.
    let has_own = !args.import.is_empty() || root.exists();
    let remote = args.remote.open(if has_own {
        IfMissing::Create
    } else {
        IfMissing::Refuse
    })?;
    let store = args.open_store(root)?;
    let mut run = TriageRun {
        args,
        configuration,
        store: &store,
        records: Vec::new(),
        files: Vec::new(),
        archives: Archives::default(),
        whole_zips: BTreeMap::new(),
        started: Instant::now(),
        console: Console::new(),
        outcomes: Vec::new(),
        evidence: Vec::new(),
    };
    args.forget.iter().try_for_each(|name| run.forget(name))?;
    if let Some(Err(error)) = remote
        .as_ref()
        .map(|remote| sync::receive_findings(remote, &store, &mut run.console))
    {
        run.fail(format!(
            "{error}; only the findings that are here are triaged"
        ));
    }
    run.gather()?;
    run.records = store.list()?.records;
    run.triage_all()?;
    let exit = run.report()?;
    let is_sent = remote.map_or(Ok(true), |remote| {
        sync::send_findings(&remote, &store, &mut run.console)
    })?;
    Ok(if is_sent { exit } else { Exit::Incomplete })
}

impl TriageRun<'_> {
    fn add_evidence(&mut self, error: Option<String>, builds: Vec<BuildEvidence>) {
        self.evidence.push(TargetEvidence {
            policy: self.args.triage.policy(),
            error,
            builds,
        });
    }

    fn fail(&mut self, error: String) {
        self.console.error(&error);
        self.add_evidence(Some(error), Vec::new());
    }

    fn forget(&self, name: &str) -> Result<()> {
        let count = self.store.forget_target(name)?;
        ensure!(
            count > 0,
            "no finding comes from a target named {name}; `cgfuzz report --json` lists them"
        );
        self.console
            .note(&format!("{name} is taken off {}", plural(count, "finding")));
        Ok(())
    }

    fn gather(&mut self) -> Result<()> {
        let loose = self.store.scan_loose()?;
        for warning in &loose.warnings() {
            self.console.warn(warning);
        }
        self.files = loose.files;
        for path in &self.args.import {
            let may_be_crash = archives::may_be_single_input(path);
            let opened = self.archives.open(path);
            if may_be_crash {
                self.files.push(path.clone());
                self.whole_zips
                    .insert(path.clone(), opened.as_ref().err().map(ToString::to_string));
            }
            let imported = match opened {
                Err(_) if may_be_crash => continue,
                opened => import(self.store, &opened?)?,
            };
            if imported.files.is_empty() && imported.findings.is_empty() {
                self.console
                    .warn(&format!("{} holds nothing to import", path.display()));
            }
            for damage in &imported.damaged {
                self.fail(self.archives.shown(&damage.to_string()));
            }
            for warning in &imported.passed_over {
                self.console.warn(&self.archives.shown(warning));
            }
            self.files.extend(imported.files);
        }
        for warning in &self.archives.warnings {
            self.console.warn(warning);
        }
        self.files.sort();
        self.files.dedup();
        Ok(())
    }

    fn triage_all(&mut self) -> Result<()> {
        let either_target = self.args.either_target();
        let mut targets = recorded::command_groups(self.store, &self.records);
        if let Some(name) =
            either_target.name(&recorded::latest_commands(self.store, &self.records))
        {
            targets.retain(|known, _| *known == name);
            if targets.is_empty() {
                let subject = either_target.open(&mut self.console, &[])?;
                return self.triage(subject, None, true);
            }
        } else if targets.is_empty() && !self.files.is_empty() {
            let files = plural(self.files.len(), "file");
            bail!("{files} to triage, but no record says what to run; give --target");
        }
        for (name, command_groups) in targets {
            // The latest command goes first, and the loose files are run with it only.
            for (age, group) in command_groups.into_iter().rev().enumerate() {
                if interrupts::count() > 0 {
                    self.fail(format!("triage was interrupted before it came to {name}"));
                    return Ok(());
                }
                self.triage_recorded(&name, group, age == 0)?;
            }
        }
        Ok(())
    }

    /// The target that the build `name` checks, if it is one of `--check`.
    fn check_of(&self, name: &str) -> Option<String> {
        let mut records = self.records.iter();
        records.find_map(|record| record.targets.get(name)?.check_of.clone())
    }

    fn triage_recorded(&mut self, name: &str, group: CommandGroup, is_latest: bool) -> Result<()> {
        let either_target = self.args.either_target();
        let check_of = self.check_of(name);
        let recorded = Recorded {
            store: self.store,
            name,
            check_of: check_of.as_deref(),
            command: Some(&group.command),
        };
        let opened = recorded.open(&mut self.console, either_target, self.configuration);
        let result = opened.and_then(|mut subject| {
            subject.allows_inert = group.command.allow_inert;
            self.triage(subject, Some(group.scope), is_latest)
        });
        let Err(error) = result else { return Ok(()) };
        let problem = super::describe(&error);
        let word = shell_word(name);
        if !group.is_needed {
            self.console.warn(&format!(
                "fixed findings of {name} were not run under their old command: {problem}"
            ));
        } else if either_target.is_given() && is_latest {
            return Err(error);
        } else if matches!(
            error.downcast_ref(),
            Some(cgfuzz_base::error::Error::Missing(_))
        ) {
            self.fail(format!(
                "the findings of {name} were not re-checked: {problem}\n\
                 If it has moved, give --name {word} with --target; if it is gone, --forget {word}"
            ));
        } else {
            self.fail(format!(
                "the findings of {name} were not re-checked: {problem}"
            ));
        }
        Ok(())
    }

    /// Triages one target. With `runs_files_and_foreign_findings`, it also runs the loose and imported files, and those findings
    /// of other targets that `queue_files_and_foreign_findings` picks.
    fn triage(
        &mut self,
        mut subject: Subject<AnyTarget>,
        scope: Option<Scope>,
        runs_files_and_foreign_findings: bool,
    ) -> Result<()> {
        let args = self.args;
        subject.allows_inert |= args.health.allow_inert;
        subject.check_of = self.check_of(&subject.name);
        let mut settings = Settings::new(args.triage.reproduction_attempts, args.workers);
        settings.minimizes = !args.no_minimize;
        settings.scope = scope;
        let pipeline = Pipeline::start(self.store, &subject, settings)?;
        if runs_files_and_foreign_findings {
            self.queue_files_and_foreign_findings(&subject.name, &pipeline);
        }
        let time = args
            .triage_time
            .map(|time| time.saturating_sub(self.started.elapsed()));
        let mut outcome = findings::conclude(pipeline, time, &mut self.console)?;
        std::mem::take(&mut outcome.unread_files)
            .into_iter()
            .for_each(|error| self.fail(error));
        let mut builds = outcome.builds.clone();
        for build in &mut builds {
            if build.claim() == Claim::Fixed || !outcome.passed_files.is_empty() {
                // A passing input proves nothing unless inputs reach this build's code, so check that.
                let passed = outcome.passed_files.iter().take(PASSED_SHOWN);
                let samples = passed
                    .filter_map(|path| cgfuzz_base::files::read_input(path).ok())
                    .collect();
                build.problem =
                    checkup::without_search(&subject, self.store, samples, build.claim())?;
            }
        }
        self.add_evidence(None, builds);
        if runs_files_and_foreign_findings {
            self.outcomes.push(outcome);
        }
        Ok(())
    }

    fn queue_files_and_foreign_findings(&mut self, name: &str, pipeline: &Pipeline) {
        let is_own = |record: &Record| record.targets.contains_key(name);
        // No finding or file belongs to this target, so it was named to try the findings of others.
        let is_stranger = !self.records.iter().any(is_own) && self.files.is_empty();
        if is_stranger && !self.records.is_empty() && self.args.import.is_empty() {
            self.console.warn(&format!("no finding comes from a target named {name}, so it cannot show one fixed; if it is an earlier target under a new path, give that one's --name"));
        }
        for record in self.records.iter().filter(|record| !is_own(record)) {
            let has_no_command = record
                .targets
                .values()
                .all(|in_target| in_target.command.is_none());
            if self.args.either_target().is_given() && (is_stranger || has_no_command) {
                pipeline.try_finding(&record.id);
            }
        }
        for path in &self.files {
            pipeline.import(path.clone());
        }
    }

    /// Evidence for the findings that were not re-checked, so that the gate still sees them. With `--target`,
    /// those of other targets count only while they are new or regressed.
    fn not_rechecked(&self) -> Result<Vec<BuildEvidence>> {
        let checked: BTreeSet<_> = (self.evidence.iter().flat_map(|target| &target.builds))
            .flat_map(|build| build.rechecks.keys().map(|id| (id, &build.name)))
            .collect();
        let doubt = Doubt::Inconclusive(
            "it came without a command; give --target to re-check it".to_owned(),
        );
        let mut builds: BTreeMap<String, BuildEvidence> = BTreeMap::new();
        for record in self.store.list()?.records {
            for (name, in_target) in record
                .targets
                .iter()
                .filter(|(name, _)| !checked.contains(&(&record.id, name)))
            {
                let is_due = in_target.command.is_none()
                    && !in_target.is_forgotten
                    && !self.args.either_target().is_given();
                let build = builds.entry(name.clone()).or_default();
                build.name.clone_from(name);
                build
                    .rechecks
                    .extend(is_due.then(|| (record.id.clone(), Recheck::Unknown(doubt.clone()))));
            }
        }
        Ok(builds.into_values().collect())
    }

    fn report(&mut self) -> Result<Exit> {
        let not_crashing = self.not_crashing();
        let error_of = |target: &TargetEvidence| target.error.clone();
        let mut errors: Vec<_> = self.evidence.iter().filter_map(error_of).collect();
        let builds = || self.evidence.iter().flat_map(|target| &target.builds);
        let untriaged = builds().map(|build| build.untriaged).sum();
        let mut targets = self.evidence.clone();
        let policy = self.args.triage.policy();
        targets.push(TargetEvidence {
            policy,
            error: None,
            builds: self.not_rechecked()?,
        });
        let Decision {
            verdict,
            records,
            damage,
        } = verdict::decide(self.store, targets, false, &mut self.console)?;
        for (evidence, target) in self.evidence.iter().zip(&verdict.targets) {
            if let (Some(problem), Some(build)) = (&target.problem, evidence.builds.first()) {
                errors.push(format!("{} shows nothing: {problem}", build.name));
                self.console.error(&errors[errors.len() - 1]);
            }
        }
        let undecided = verdict.targets.iter().flat_map(|target| &target.undecided);
        let blocking = undecided.filter(|finding| finding.is_blocking);
        errors.extend(blocking.map(ToString::to_string).chain(damage));
        if self.args.json {
            let fixed = verdict.targets.iter().flat_map(|target| &target.fixed);
            let fixed = fixed.map(|finding| finding.id.as_str()).collect();
            let findings = Findings::new(self.store, &records);
            super::print_json(&Output {
                format: 1,
                findings,
                not_crashing,
                untriaged,
                fixed,
                errors: &errors,
            })?;
        } else if records.is_empty() && !errors.is_empty() {
            super::print(&format!(
                "{}incomplete: see the errors above\n",
                list_passed(&not_crashing)
            ))?;
        } else {
            super::print(&(list_passed(&not_crashing) + &super::table(self.store, &records)))?;
        }
        if verdict.may_acknowledge() {
            self.store.acknowledge(&records)?;
        }
        Ok(verdict.exit)
    }

    /// The files that failed on no target. A zip that neither failed nor could be unpacked is an error.
    fn not_crashing(&mut self) -> Vec<String> {
        let passed_all = |path: &&PathBuf| {
            self.outcomes
                .iter()
                .all(|outcome| outcome.passed_files.binary_search(path).is_ok())
        };
        let Some(first) = self.outcomes.first() else {
            return Vec::new();
        };
        let passed = first.passed_files.iter().filter(passed_all).cloned();
        let (zips, others): (Vec<_>, Vec<_>) =
            passed.partition(|path| self.whole_zips.contains_key(path));
        for zip in zips {
            if let Some(problem) = self.whole_zips.remove(&zip).flatten() {
                self.fail(problem);
            }
        }
        others
            .iter()
            .map(|path| self.archives.shown(&path.to_string_lossy()))
            .collect()
    }
}

impl Args {
    fn either_target(&self) -> EitherTarget<'_> {
        EitherTarget {
            program: &self.target,
            service: &self.service,
        }
    }

    fn open_store(&self, root: &Path) -> Result<Store> {
        if self.import.is_empty() && self.remote.sync.is_none() {
            Store::open(root)?; // a mistyped name must not pass as a directory without findings
        }
        for path in &self.import {
            cgfuzz_base::error::Context::to(std::fs::metadata(path), "import", path)?;
        }
        Ok(Store::create(root)?)
    }
}

fn list_passed(paths: &[String]) -> String {
    if paths.is_empty() {
        return String::new();
    }
    let mut lines = vec![format!("{} did not crash:", plural(paths.len(), "file"))];
    for path in paths.iter().take(PASSED_SHOWN) {
        lines.push(format!("  {}", printable(path)));
    }
    if paths.len() > PASSED_SHOWN {
        lines.push(format!(
            "  and {} more, which --json names",
            paths.len() - PASSED_SHOWN
        ));
    }
    lines.join("\n") + "\n"
}
