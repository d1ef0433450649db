//! The pipeline's decisions, on an experiment that follows a script and runs nothing.

use std::sync::atomic::AtomicUsize;

use cgfuzz_runner::{Failure, Fate, Limits, Spec, Target};
use tempfile::TempDir;

use super::*;
use crate::case::Case;
use crate::store::{CrashNote, Reproducibility};

const SEGV: Fate = Fate::Signaled(11);
const TIMEOUT: Duration = Duration::from_secs(1);

enum Behaviour {
    Passes,
    Fails(Fate),
    Disturbed,
    Cancelled,
}

use Behaviour::{Cancelled, Disturbed, Fails, Passes};

/// Gets the number of the run, from 0, and its inputs.
type Script = fn(usize, &[&[u8]]) -> Behaviour;

struct Scripted {
    script: Script,
    runs: Arc<AtomicUsize>,
    target: AnyTarget,
    analyzer: SharedAnalyzer,
}

impl Experiment for Scripted {
    fn run_case(&mut self, inputs: &[&[u8]], _: RunOptions) -> Result<CaseResult> {
        let mut result = CaseResult::default();
        match (self.script)(self.runs.fetch_add(1, Ordering::Relaxed), inputs) {
            Passes => {}
            Fails(fate) => {
                let reports = self.target.reports_of(&Failure::new(fate, String::new()));
                result.diagnoses = self.analyzer.diagnose(reports).into();
            }
            Disturbed => result.disturbance = Some("it was killed".to_owned()),
            Cancelled => return Err(Error::Cancelled),
        }
        Ok(result)
    }
}

struct Project {
    folder: TempDir,
    store: Store,
}

impl Project {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(&folder.path().join("crashes")).unwrap();
        let project = Self { folder, store };
        project.rebuild("first");
        project
    }

    /// The target's file is only ever hashed, to tell one build from another.
    fn rebuild(&self, version: &str) {
        use std::os::unix::fs::PermissionsExt;
        let path = self.folder.path().join("target");
        std::fs::write(&path, format!("#!/bin/sh\n# {version}\n")).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn subject(&self) -> Subject<AnyTarget> {
        let mut spec = Spec::default();
        spec.path = self.folder.path().join("target");
        let target = Target::open(&spec, &mut |_| {}).unwrap();
        Subject::new(
            "target".to_owned(),
            target.into(),
            Limits::new(TIMEOUT, 1 << 30),
        )
    }

    /// Leaves a crash in the inbox, as a search does.
    fn with_crash(fate: Fate, inputs: &[&[u8]]) -> Self {
        let project = Self::new();
        let note = CrashNote {
            target: "target".to_owned(),
            command: project.subject().command(&project.store),
            failure: Failure::new(fate, String::new()),
        };
        project
            .store
            .deposit(&note, &Case::of_sequence(inputs))
            .unwrap();
        project
    }

    fn triage(&self, script: Script) -> Outcome {
        let runs = Arc::new(AtomicUsize::new(0));
        let open: Box<OpenExperiment> = Box::new(move |subject, analyzer| {
            Box::new(Scripted {
                script,
                runs: Arc::clone(&runs),
                target: subject.target.clone(),
                analyzer: analyzer.clone(),
            })
        });
        let mut pipeline =
            Pipeline::start_with(&self.store, self.subject(), Settings::new(3, 1), open).unwrap();
        pipeline.wind_down(None);
        while !pipeline.wait(TIMEOUT) {}
        pipeline.finish().unwrap()
    }

    fn only_finding(&self) -> (Record, Case) {
        let [record] = self.store.list().unwrap().records.try_into().unwrap();
        let case = self
            .store
            .read_case(&record, &record.targets["target"].inputs[0])
            .unwrap();
        (record, case)
    }
}

fn fails_if(condition: bool) -> Behaviour {
    if condition { Fails(SEGV) } else { Passes }
}

fn crashes_on_a_bang(_: usize, inputs: &[&[u8]]) -> Behaviour {
    fails_if(inputs[inputs.len() - 1].contains(&b'!'))
}

#[test]
fn a_reliable_crash_is_minimized_and_replayed() {
    let project = Project::with_crash(SEGV, &[b"earlier", b"bang! and more"]);
    let outcome = project.triage(crashes_on_a_bang);
    let (record, case) = project.only_finding();
    assert_eq!(case, Case::alone(b"!"));
    assert_eq!(record.reproducibility, Reproducibility::Always);
    assert_eq!((record.replays.crashes, record.replays.attempts), (3, 3));
    assert!(record.targets["target"].is_minimized);
    assert_eq!(outcome.builds[0].rechecks[&record.id], Recheck::Fails);
    assert!(project.store.waiting().is_empty());
}

#[test]
fn a_crash_that_repeats_only_sometimes_is_flaky() {
    let project = Project::with_crash(SEGV, &[b"bang!"]);
    project.triage(|run, inputs| {
        if run % 3 == 2 {
            crashes_on_a_bang(run, inputs)
        } else {
            Passes
        }
    });
    let (record, case) = project.only_finding();
    assert_eq!(record.reproducibility, Reproducibility::Flaky);
    assert!(case.input.contains(&b'!'));
    assert!(record.targets["target"].inputs[0].failure_rate.is_some());
}

#[test]
fn a_stateful_crash_keeps_only_the_earlier_inputs_that_it_needs() {
    let project = Project::with_crash(SEGV, &[b"noise", b"open(", b"more noise", b"close)"]);
    project.triage(|_, inputs| {
        let (last, earlier) = inputs.split_last().unwrap();
        fails_if(last.contains(&b')') && earlier.iter().any(|input| input.contains(&b'(')))
    });
    let (record, case) = project.only_finding();
    assert_eq!(record.reproducibility, Reproducibility::Stateful);
    assert_eq!(case.sequence(), [b"(", b")"]);
}

#[test]
fn a_crash_that_never_repeats_is_still_a_finding() {
    let project = Project::with_crash(SEGV, &[b"bang!"]);
    project.triage(|_, _| Passes);
    let (record, case) = project.only_finding();
    assert_eq!(record.reproducibility, Reproducibility::Never);
    assert_eq!(case, Case::alone(b"bang!"));
}

#[test]
fn a_timeout_is_a_finding_only_if_it_repeats() {
    let project = Project::with_crash(Fate::TimedOut, &[b"earlier", b"slow"]);
    let outcome = project.triage(|_, _| Passes);
    assert!(outcome.findings.is_empty() && outcome.untriaged() == 0);
    assert!(project.store.waiting().is_empty());

    let project = Project::with_crash(Fate::TimedOut, &[b"earlier", b"slow"]);
    project.triage(|_, _| Fails(Fate::TimedOut));
    assert_eq!(project.only_finding().0.class, "timeout");
}

#[test]
fn a_crash_whose_triage_is_cut_short_stays_in_the_inbox() {
    let project = Project::with_crash(SEGV, &[b"bang!"]);
    assert_eq!(project.triage(|_, _| Cancelled).untriaged(), 1);
    assert_eq!(project.store.waiting().len(), 1);
}

#[test]
fn a_recheck_passes_only_if_all_its_runs_end_cleanly() {
    let unknown = Recheck::Unknown;
    let table: [(Script, Recheck); 5] = [
        (|_, _| Passes, Recheck::Passes),
        (
            |run, _| if run < 2 { Passes } else { Cancelled },
            unknown(Doubt::NoTime),
        ),
        (
            |run, _| if run == 0 { Disturbed } else { Passes },
            Recheck::Passes,
        ),
        (
            |_, _| Disturbed,
            unknown(Doubt::Obstacle("it was killed".to_owned())),
        ),
        (|run, _| fails_if(run == 2), Recheck::Fails),
    ];
    for (row, (script, expected)) in table.into_iter().enumerate() {
        let project = Project::with_crash(SEGV, &[b"bang!"]);
        project.triage(crashes_on_a_bang);
        project.rebuild("second");
        let outcome = project.triage(script);
        let (record, _) = project.only_finding();
        assert_eq!(
            outcome.builds[0].rechecks[&record.id], expected,
            "row {row}"
        );
        assert!(record.status.is_open(), "only the gate closes a finding");
    }
}
