//! The base of a pull request, and the evidence on which of a job's findings it has too.
//!
//! The base is built after the search, and only if there is a finding to judge. A build may write outside its
//! folder, as `pip install .` does, and must not replace the code that is being fuzzed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::describe;
use cgfuzz_triage::gate::{BuildEvidence, Presence, Recheck, TargetEvidence};
use cgfuzz_triage::pipeline::presence::Reproducer;
use cgfuzz_triage::store::{Record, Reproducibility, Status, Store};

use super::change::Change;
use super::config::ConfigSource;
use super::folders;
use super::revisions::{Built, Checkouts, Revisions, Sighting, Wanted};
use super::target_run::TargetRun;
use crate::history::short;

/// The least and the most time for trying a target's other failing inputs on the base.
pub const TIME_FOR_INPUTS: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(30));

pub struct Base {
    /// As the user named it.
    pub revision: String,
    revisions: Option<Revisions>,
    /// The commit from which the pull request forked, and then the named one if that has moved on. A finding
    /// that either has is not the pull request's own.
    pub commits: Vec<String>,
    /// `None` if the base is missing.
    pub change: Option<Change>,
    /// Why it is missing, or could not be built.
    pub problem: Option<String>,
    /// Why some findings could not be looked for.
    pub doubts: Vec<String>,
    /// By the id of a finding that the base has too: the file of an input that fails so only with the change.
    pub new_inputs: BTreeMap<String, PathBuf>,
    reports: PathBuf,
}

/// A finding of one build, and what the commits of the base have said about it so far.
struct Inquiry {
    wanted: Wanted,
    /// `None` for a commit that could not be built.
    answers: Vec<Option<Presence>>,
    /// An input that fails as the finding, and passes at the commit that has the finding too.
    new_input: Option<Vec<u8>>,
}

impl Inquiry {
    fn is_on_base(&self) -> bool {
        self.answers.contains(&Some(Presence::Has))
    }

    /// The base lacks the finding only if all of its commits do. `None` if one could not be built.
    fn presence(&self) -> Option<Presence> {
        let mut answers = self.answers.iter().flatten();
        if self.new_input.is_some() {
            Some(Presence::Lacks)
        } else if self.is_on_base() {
            Some(Presence::Has)
        } else if let Some(unclear) = answers.find(|answer| **answer != Presence::Lacks) {
            Some(unclear.clone())
        } else {
            let is_complete = !self.answers.is_empty() && !self.answers.contains(&None);
            is_complete.then_some(Presence::Lacks)
        }
    }
}

impl Base {
    /// A base that is missing is no error: the job goes on, and excuses nothing.
    pub fn find(
        revision: &str,
        config: Option<ConfigSource>,
        reports: &Path,
        console: &mut Console,
    ) -> Self {
        let mut base = Self {
            revision: revision.to_owned(),
            revisions: None,
            commits: Vec::new(),
            change: None,
            problem: None,
            doubts: Vec::new(),
            new_inputs: BTreeMap::new(),
            reports: reports.to_owned(),
        };
        if let Err(error) = base.locate(config) {
            let problem = format!("the base is missing, so no finding is excused: {error:#}");
            console.warn(&problem);
            base.problem = Some(problem);
        }
        base
    }

    fn locate(&mut self, config: Option<ConfigSource>) -> Result<()> {
        let revisions = Revisions::here(config)?;
        let repository = &revisions.repository;
        let named = repository.resolve(&self.revision)?;
        // A shallow clone may have the base without the commits that lead to it.
        let mut fork = repository
            .merge_base(&named, "HEAD")
            .unwrap_or(named.clone());
        let mut diff = repository.diff(&fork, None)?;
        // A checkout that is only behind its base is no change of itself.
        if diff.files.is_empty() {
            fork.clone_from(&named);
            diff = repository.diff(&fork, None)?;
        }
        self.change = Some(Change::new(&repository.root, &diff));
        self.commits = vec![fork, named];
        self.commits.dedup();
        self.revisions = Some(revisions);
        Ok(())
    }

    pub fn has_work(records: &[Record], targets: &[String]) -> bool {
        let is_ours = |record: &Record| targets.iter().any(|name| record.is_of(name));
        records
            .iter()
            .any(|record| record.status.is_open() && is_ours(record))
    }

    /// Adds to the evidence, which is in the order of `runs`, which findings the base has. The builds get at least
    /// `grace`, since a finding from the search's last moment must not be blamed on the change for lack of time.
    pub fn compare(
        &mut self,
        runs: &mut [TargetRun],
        evidence: &mut [TargetEvidence],
        store: &Store,
        end: Instant,
        grace: Duration,
    ) -> Result<()> {
        let records = store.list()?.records;
        let targets = runs.iter_mut().zip(&mut *evidence);
        let mut inquiries: Vec<_> = targets
            .map(|(run, evidence)| self.inquiries(run, evidence, &records, store))
            .collect();
        let mut end = end.max(Instant::now() + grace);
        for commit in self.commits.clone() {
            let mut checkouts = Checkouts::default();
            for (run, inquiries) in runs.iter_mut().zip(&mut inquiries) {
                let open = inquiries.iter_mut().filter(|one| !one.is_on_base());
                let mut open: Vec<_> = open.collect();
                if let Some(answered) = self.ask(&commit, run, &mut open, &mut checkouts, end) {
                    // Trying further inputs must not take the next target's time to build.
                    let left = end.saturating_duration_since(answered);
                    end = end.max(Instant::now() + left.min(grace));
                }
            }
        }
        for ((run, evidence), inquiries) in runs.iter_mut().zip(evidence).zip(inquiries) {
            for inquiry in inquiries {
                self.conclude(&inquiry, &mut run.console, evidence)?;
            }
        }
        Ok(())
    }

    /// The findings to look for. The evidence gets the answer for those that cannot be.
    fn inquiries(
        &mut self,
        run: &mut TargetRun,
        evidence: &mut TargetEvidence,
        records: &[Record],
        store: &Store,
    ) -> Vec<Inquiry> {
        let mut inquiries = Vec::new();
        for build in &mut evidence.builds {
            let mut on_base = BTreeMap::new();
            for record in records
                .iter()
                .filter(|record| is_in_question(record, build))
            {
                let presence = match Reproducer::load(store, record, &build.name) {
                    _ if !run.is_program() => Presence::Incomparable,
                    Ok(finding) => {
                        let seen_at = None;
                        inquiries.push(Inquiry {
                            wanted: Wanted { finding, seen_at },
                            answers: Vec::new(),
                            new_input: None,
                        });
                        continue;
                    }
                    Err(damage) => Presence::Unknown(damage.to_string()),
                };
                if run.is_usable() {
                    self.doubt(&mut run.console, &record.id, &presence.to_string());
                }
                on_base.insert(record.id.clone(), presence);
            }
            build.on_base = Some(on_base);
        }
        inquiries
    }

    fn conclude(
        &mut self,
        inquiry: &Inquiry,
        console: &mut Console,
        evidence: &mut TargetEvidence,
    ) -> Result<()> {
        let Some(presence) = inquiry.presence() else {
            return Ok(());
        };
        let finding = &inquiry.wanted.finding;
        let id = &finding.record.id;
        if let Some(input) = &inquiry.new_input {
            let file = folders::save_new_input(&self.reports, id, input)?;
            self.new_inputs.insert(id.clone(), file);
        } else if matches!(presence, Presence::Hidden(_) | Presence::Unknown(_)) {
            self.doubt(console, id, &presence.to_string());
        }
        let mut builds = evidence.builds.iter_mut();
        let build = builds.find(|build| build.name == finding.build);
        if let Some(on_base) = build.and_then(|build| build.on_base.as_mut()) {
            on_base.insert(id.clone(), presence);
        }
        Ok(())
    }

    fn doubt(&mut self, console: &mut Console, id: &str, reason: &str) {
        let reason = reason.lines().next().unwrap_or_default();
        let doubt = format!(
            "{id} is not excused, since the base could not show whether it has it: {reason}"
        );
        console.warn(&doubt);
        self.doubts.push(doubt);
    }

    /// Adds one commit's answer to each inquiry. Returns when it had them, if it was built.
    fn ask(
        &mut self,
        commit: &str,
        run: &mut TargetRun,
        open: &mut [&mut Inquiry],
        checkouts: &mut Checkouts,
        end: Instant,
    ) -> Option<Instant> {
        let revisions = self.revisions.as_ref().filter(|_| !open.is_empty())?;
        let commit_name = short(commit);
        run.console.note(&format!(
            "building the base, {commit_name}, to see which findings it has"
        ));
        let wanted: Vec<_> = open.iter().map(|inquiry| &inquiry.wanted).collect();
        let built = revisions.build(commit, &run.config, checkouts, end);
        let seen = built.and_then(|built| Ok((built.look_for(&wanted, end)?, built)));
        let (sightings, built) = match seen {
            Ok(seen) => seen,
            Err(error) => {
                let problem = format!(
                    "the base {commit_name} cannot be built, so it excuses no finding of {}: {}",
                    run.config.name,
                    describe(&error)
                );
                run.console.warn(&problem);
                self.problem.get_or_insert(problem);
                for inquiry in open {
                    inquiry.answers.push(None);
                }
                return None;
            }
        };
        let library_file = built.borrowed_library_file();
        for (inquiry, sighting) in open.iter_mut().zip(sightings) {
            let answer = answer_of(sighting, library_file.as_deref());
            inquiry.answers.push(Some(answer));
        }
        let answered = Instant::now();
        if let Some(reason) = find_new_inputs(&built, run, open, end) {
            let doubt = format!(
                "not all failing inputs of {} were tried on the base, so a new bug at an old one's place may be missed: {reason}",
                run.config.name
            );
            run.console.warn(&doubt);
            self.doubts.push(doubt);
        }
        Some(answered)
    }
}

/// A build that contains some of the change cannot show that the bug is older than the change.
fn answer_of(sighting: Sighting, library_file: Option<&Path>) -> Presence {
    match (sighting.presence, library_file) {
        _ if sighting.borrowed.is_some() => Presence::Lacks,
        (Presence::Has, Some(file)) => Presence::Unknown(format!(
            "the target needs {}, which the change adds",
            file.display()
        )),
        (presence, _) => presence,
    }
}

/// Tries the job's other failing inputs for the findings that `built` has. Returns the reason if not all were tried.
fn find_new_inputs(
    built: &Built,
    run: &TargetRun,
    inquiries: &mut [&mut Inquiry],
    end: Instant,
) -> Option<String> {
    let inputs = run.config.search.failing.as_ref()?.list();
    let (least, most) = TIME_FOR_INPUTS;
    let now = Instant::now();
    let end = end.clamp(now + least, now + most);
    let mut problem = None;
    for today in run.target.as_ref()?.builds() {
        let of_build = inquiries
            .iter()
            .filter(|inquiry| inquiry.wanted.finding.build == today.name);
        let (old, new): (Vec<_>, Vec<_>) = of_build.partition(|inquiry| inquiry.is_on_base());
        // A pass may be luck for a flaky bug. At an oracle, it may be another finding's input.
        let can_be_proved = |record: &&Record| {
            let mut others = new.iter().map(|inquiry| &inquiry.wanted.finding.record);
            record.reproducibility == Reproducibility::Always
                && !(record.oracle.is_some()
                    && others.any(|other| other.file == record.file && other.line == record.line))
        };
        let records = old.iter().map(|inquiry| &inquiry.wanted.finding.record);
        let records: Vec<_> = records.filter(can_be_proved).collect();
        if records.is_empty() || inputs.is_empty() {
            continue;
        }
        let (proofs, reason) = built.find_new_inputs(today, &records, &inputs, end);
        problem = problem.or(reason);
        for inquiry in inquiries.iter_mut() {
            let finding = &inquiry.wanted.finding;
            if let Some(input) = proofs.get(&finding.record.id)
                && finding.build == today.name
            {
                inquiry.new_input = Some(input.to_vec());
            }
        }
    }
    problem
}

/// Whether the gate needs to know if the base has the finding: to excuse it, or to close a pull request's own.
fn is_in_question(record: &Record, build: &BuildEvidence) -> bool {
    let Some(own) = record.targets.get(&build.name) else {
        return false;
    };
    let has_failed = build.rechecks.get(&record.id) == Some(&Recheck::Fails);
    record.status != Status::Suppressed && (has_failed || own.status.is_news())
}
