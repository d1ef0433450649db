//! Runs a finding's inputs on a build of another revision, to learn whether that revision has the same bug.
//! Nothing is stored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cgfuzz_base::Cancel;
use cgfuzz_base::error::Result;
use cgfuzz_runner::Sanitizer;
use cgfuzz_runner::target::Server;

use super::drift;
use super::recheck::{clean_runs_needed, earlier_time_limit};
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::experiment::{self, Experiment, RunOptions, SharedAnalyzer};
use crate::gate::Presence;
use crate::provenance;
use crate::report::{Frame, base_name};
use crate::store::{Conditions, Record, Reproducibility, Store, StoredInput};
use crate::subject::Subject;

/// An input has to pass this often at one revision, and fail as often at another, to tell them apart.
const PROVING_RUNS: u32 = 5;

/// How the sources of the other revision relate to those in which the finding was last seen.
pub trait Lineage {
    /// Where a line of the other revision has gone; `None` if it was removed.
    fn follow(&self, file: &Path, line: u32) -> Option<FollowedLine>;

    /// Whether the finding's own version of the file has the same text on both lines.
    fn are_twins(&self, file: &Path, lines: [u32; 2]) -> bool;

    /// Whether the file belongs to the user's checkout, and the other revision has another version of it.
    fn is_stray(&self, file: &Path) -> bool;
}

/// The sources in which the finding was last seen.
struct Unchanged;

impl Lineage for Unchanged {
    fn follow(&self, file: &Path, line: u32) -> Option<FollowedLine> {
        Some(FollowedLine {
            file: file.to_owned(),
            line,
            is_edited: false,
        })
    }

    /// Nothing has moved, so a failure with the finding's id on another line is on a twin of its line.
    fn are_twins(&self, _: &Path, _: [u32; 2]) -> bool {
        true
    }

    fn is_stray(&self, _: &Path) -> bool {
        false
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct FollowedLine {
    pub file: PathBuf,
    pub line: u32,
    pub is_edited: bool,
}

/// A finding in one build, with its inputs in memory.
pub struct Reproducer {
    pub record: Record,
    pub build: String,
    cases: Vec<(StoredInput, Case)>,
}

impl Reproducer {
    pub fn load(store: &Store, record: &Record, build: &str) -> Result<Self> {
        let inputs = record.targets.get(build).map(|own| own.inputs.as_slice());
        // At an oracle only the first input has been rid of the other bugs that fail there.
        let count = if record.oracle.is_some() {
            1
        } else {
            usize::MAX
        };
        let read = |stored: &StoredInput| Ok((stored.clone(), store.read_case(record, stored)?));
        let inputs = inputs.unwrap_or_default().iter().take(count);
        Ok(Self {
            record: record.clone(),
            build: build.to_owned(),
            cases: inputs.map(read).collect::<Result<_>>()?,
        })
    }

    pub fn conditions(&self) -> Option<Conditions> {
        Conditions::when_found(self.record.targets.get(&self.build)?)
    }
}

/// One build of the other revision.
pub struct OtherBuild<'a> {
    subject: &'a Subject,
    analyzer: SharedAnalyzer,
    experiment: Box<dyn Experiment>,
    /// The clean runs of a reliable input that it takes to rule out luck.
    attempts: u32,
}

impl<'a> OtherBuild<'a> {
    pub fn new(subject: &'a Subject, attempts: u32, cancel: &Cancel) -> Result<Self> {
        let mut any = subject.to_any();
        any.limits.cancel = cancel.clone();
        let analyzer = SharedAnalyzer::new(&any)?;
        Ok(Self {
            subject,
            experiment: experiment::open(&any, &analyzer),
            analyzer,
            attempts,
        })
    }

    pub fn look_for(&mut self, finding: &Reproducer, lineage: &dyn Lineage) -> Result<Presence> {
        let limit = self.subject.limits.timeout.mul_f64(1.5);
        let options = if finding.record.class() == Class::Timeout {
            RunOptions::new(limit)
        } else {
            RunOptions::new(limit.max(earlier_time_limit(finding.conditions().as_ref())))
        };
        let mut presence = Presence::Lacks;
        for (stored, case) in &finding.cases {
            let runs = clean_runs_needed(stored, self.attempts);
            match self.run(&finding.record, case, runs, options, lineage)? {
                Presence::Has => {
                    presence = Presence::Has;
                    break;
                }
                unclear if presence == Presence::Lacks => presence = unclear,
                _ => {}
            }
        }
        let has_never_failed =
            |(stored, _): &(StoredInput, Case)| stored.reproducibility == Reproducibility::Never;
        let doubt = if let Some(file) = self.sources(options)?.find(|file| lineage.is_stray(file)) {
            format!(
                "its build uses {} of this checkout, and not its own",
                file.display()
            )
        } else if presence != Presence::Lacks {
            return Ok(presence);
        } else if let Some(missing) = self.missing_sanitizer(finding) {
            format!("its build lacks the {} sanitizer", missing.name())
        } else if finding.cases.iter().all(has_never_failed) {
            "the finding has never failed outside the search".to_owned()
        } else if finding.record.class() == Class::MemoryLeak && !self.experiment.sees_leaks() {
            "leaks cannot be checked here".to_owned()
        } else {
            return Ok(presence);
        };
        Ok(Presence::Unknown(doubt))
    }

    fn missing_sanitizer(&self, finding: &Reproducer) -> Option<Sanitizer> {
        let needed = &finding.record.targets.get(&finding.build)?.sanitizers;
        self.subject
            .target
            .artifact
            .sanitizers
            .first_missing(needed)
    }

    /// For each finding, one of `inputs` that fails as that finding in the build `today`, and passes in this one.
    /// That proves that this revision lacks a way to the failure, although it has the finding. If an error ends the
    /// comparison, `proofs` has what was found until then.
    pub fn find_new_inputs<'i>(
        &mut self,
        today: &mut OtherBuild,
        findings: &[&Record],
        inputs: &'i [Vec<u8>],
        lineage: &dyn Lineage,
        proofs: &mut BTreeMap<String, &'i [u8]>,
    ) -> Result<()> {
        let options = RunOptions::new(self.subject.limits.timeout.mul_f64(1.5));
        let runs = self.attempts.max(PROVING_RUNS);
        // Whether an input stays within a limit is partly a matter of chance.
        let mut findings = findings.to_vec();
        findings.retain(|record| !record.class().is_over_limit());
        for input in inputs {
            if findings
                .iter()
                .all(|record| proofs.contains_key(&record.id))
            {
                break;
            }
            let here = self.experiment.run_case(&[input], options)?;
            if here.disturbance.is_some() || here.diagnoses.iter().any(|seen| seen.fatal) {
                continue;
            }
            let now = today.experiment.run_case(&[input], options)?;
            let case = Case::alone(input);
            for record in &findings {
                let is_it = |seen: &Diagnosis| is_same_bug(record, seen, &Unchanged);
                let mut is_proof = !proofs.contains_key(&record.id)
                    && now.diagnoses.iter().any(is_it)
                    && self.run(record, &case, runs, options, lineage)? == Presence::Lacks;
                for _ in 0..runs {
                    is_proof = is_proof
                        && today.run(record, &case, 1, options, &Unchanged)? == Presence::Has;
                }
                if is_proof {
                    proofs.insert(record.id.clone(), input);
                }
            }
        }
        Ok(())
    }

    fn run(
        &mut self,
        record: &Record,
        case: &Case,
        runs: u32,
        options: RunOptions,
        lineage: &dyn Lineage,
    ) -> Result<Presence> {
        let inputs = case.sequence();
        let options = options.with_memory(case.memory);
        let mut presence = Presence::Lacks;
        for _ in 0..runs {
            let result = self.experiment.run_case(&inputs, options)?;
            let mut diagnoses = result.diagnoses.iter();
            let frames = diagnoses.clone().flat_map(|seen| &seen.stack);
            let mut files = frames.filter_map(|frame| frame.file.as_ref());
            if let Some(file) = files.find(|file| lineage.is_stray(Path::new(file))) {
                let doubt = format!("its build runs {file} of this checkout, and not its own");
                return Ok(Presence::Unknown(doubt));
            } else if let Some(disturbance) = result.disturbance {
                presence = Presence::Unknown(disturbance);
            } else if diagnoses
                .clone()
                .any(|seen| is_same_bug(record, seen, lineage))
            {
                return Ok(Presence::Has);
            } else if let Some(other) =
                diagnoses.find(|other| drift::may_hide(other, record, &self.analyzer))
            {
                let function = other.function.as_deref().unwrap_or("an unknown place");
                presence = Presence::Hidden(format!("{} in {function}", other.class));
                // Each further run would take the whole time limit.
                if other.class().is_over_limit() {
                    break;
                }
            }
        }
        Ok(presence)
    }

    /// The source files that the build is made of.
    fn sources(&mut self, mut options: RunOptions) -> Result<impl Iterator<Item = PathBuf>> {
        let target = &self.subject.target;
        let mut files = Vec::new();
        if target.plan.server == Server::Python {
            // Python's modules are listed as they are instrumented, which only a traced run does.
            options.traces = true;
            self.experiment.run_case(&[b""], options)?;
            let modules = target.python_lines().files;
            files.extend(modules.into_iter().map(|module| module.path));
        } else {
            files.extend(provenance::source_files(&target.artifact.runnable_path()));
        }
        let libraries = target.artifact.libraries.iter();
        files.extend(libraries.flat_map(|library| provenance::source_files(library)));
        Ok(files.into_iter())
    }
}

/// Whether what the other revision shows is the record's bug.
fn is_same_bug(record: &Record, seen: &Diagnosis, lineage: &dyn Lineage) -> bool {
    // Where a hang is caught, or memory runs out, is a matter of chance.
    if record.class().is_over_limit() && seen.class() == record.class() {
        return true;
    }
    let follow =
        |file: &Option<String>, line: Option<u32>| lineage.follow(Path::new(file.as_ref()?), line?);
    let fault = follow(&seen.file, seen.line);
    if record.is_at(&seen.id) || record.outline().is_some_and(|outline| outline.fits(seen)) {
        // A line that is put in front of an equal one takes over its id, and is a bug of its own.
        return !fault.zip(record.line).is_some_and(|(old, line)| {
            seen.site.lines_matter
                && old.line != line
                && lineage.are_twins(&old.file, [old.line, line])
        });
    }
    // The id is made of names and text, so an edit changes it. The diff says which line became which.
    let is_at = |followed: &FollowedLine, file: &Option<String>, line: Option<u32>| {
        let name = followed.file.file_name().and_then(|name| name.to_str());
        line == Some(followed.line) && file.as_deref().map(base_name) == name
    };
    let others = record.other_stacks.iter().flat_map(|stack| &stack.frames);
    let frames: Vec<&Frame> = record.stack.iter().chain(others).collect();
    let has_followed = |frame: &Frame| {
        follow(&frame.file, frame.line).is_some_and(|old| {
            // The line that a message names may be in no frame of an optimized build.
            is_at(&old, &record.file, record.line)
                || frames.iter().any(|new| is_at(&old, &new.file, new.line))
        })
    };
    let is_same_fault = fault.is_some_and(|old| {
        is_at(&old, &record.file, record.line)
            && (!old.is_edited || seen.function == record.function)
    });
    is_same_fault
        && drift::is_same_kind(record, seen)
        && seen
            .site
            .places
            .iter()
            .all(|place| has_followed(&place.frame))
}
