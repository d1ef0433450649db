use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

fn stored_finding(id: &str, build: &str, status: Status) -> StoredFinding {
    StoredFinding {
        id: id.to_owned(),
        build: build.to_owned(),
        class: Class::Segv,
        severity: Severity::Medium,
        status,
        is_suppressed: false,
    }
}

fn inconclusive() -> Doubt {
    Doubt::Inconclusive("the arguments differ".to_owned())
}

fn obstacle() -> Doubt {
    Doubt::Obstacle("its input is missing".to_owned())
}

#[test]
fn one_finding_in_one_build() {
    use Exit::{Failed, Incomplete, Passed};
    use FailOn::{Any, Never, New};
    use Recheck::{Fails, Passes, Unknown};
    let sick = || Some(Problem::EveryInputFails);
    let unclear = || Unknown(inconclusive());
    let table = [
        (Any, Status::Known, Fails, None, Failed, false),
        (New, Status::Known, Fails, None, Passed, false),
        (New, Status::Regressed, Fails, None, Failed, false),
        (Never, Status::New, Fails, None, Passed, false),
        (Any, Status::Known, Passes, None, Passed, true),
        (New, Status::New, Passes, None, Passed, true),
        (Any, Status::Fixed, Passes, None, Passed, false),
        (Never, Status::Known, Passes, sick(), Incomplete, false),
        (New, Status::New, Fails, sick(), Failed, false),
        (New, Status::Known, Fails, sick(), Incomplete, false),
        (New, Status::New, Passes, sick(), Incomplete, false),
        (Any, Status::Known, unclear(), None, Incomplete, false),
        (New, Status::Known, unclear(), None, Passed, false),
        (New, Status::New, unclear(), None, Failed, false),
        (Any, Status::Fixed, unclear(), None, Passed, false),
        (
            Never,
            Status::Known,
            Unknown(obstacle()),
            None,
            Incomplete,
            false,
        ),
        (
            New,
            Status::Fixed,
            Unknown(Doubt::NoTime),
            None,
            Incomplete,
            false,
        ),
        (
            Any,
            Status::Known,
            Unknown(Doubt::NeverFailed),
            None,
            Passed,
            false,
        ),
    ];
    for (fail_on, status, recheck, problem, exit, is_closed) in table {
        let rechecks = BTreeMap::from([("a".to_owned(), recheck)]);
        let check = BuildEvidence {
            name: "p+address".to_owned(),
            problem,
            rechecks,
            ..BuildEvidence::default()
        };
        let builds = vec![
            BuildEvidence {
                name: "p".to_owned(),
                ..BuildEvidence::default()
            },
            check,
        ];
        let evidence = Evidence {
            targets: vec![TargetEvidence {
                policy: Policy::new(fail_on),
                error: None,
                builds,
            }],
            findings: vec![stored_finding("a", "p+address", status)],
            ..Evidence::default()
        };
        let verdict = judge(&evidence);
        assert_eq!(
            (verdict.exit, !verdict.targets[0].fixed.is_empty()),
            (exit, is_closed),
            "{evidence:?}"
        );
        assert_eq!(verdict.reasons.is_empty(), exit == Passed);
    }
}

#[test]
fn a_severity_excuses_only_findings_that_are_known_to_lie_below_it() {
    let table = [
        (Severity::Medium, Recheck::Fails, 0, Exit::Failed),
        (Severity::High, Recheck::Fails, 0, Exit::Passed),
        (
            Severity::High,
            Recheck::Unknown(inconclusive()),
            0,
            Exit::Passed,
        ),
        (
            Severity::High,
            Recheck::Unknown(obstacle()),
            0,
            Exit::Incomplete,
        ),
        // A crash that waits for triage has no severity yet.
        (Severity::Critical, Recheck::Fails, 1, Exit::Failed),
    ];
    for (min_severity, recheck, untriaged, exit) in table {
        let build = BuildEvidence {
            name: "p".to_owned(),
            rechecks: BTreeMap::from([("a".to_owned(), recheck)]),
            untriaged,
            ..BuildEvidence::default()
        };
        let evidence = Evidence {
            targets: vec![TargetEvidence {
                policy: Policy {
                    min_severity,
                    ..Policy::new(FailOn::Any)
                },
                error: None,
                builds: vec![build],
            }],
            findings: vec![stored_finding("a", "p", Status::New)],
            ..Evidence::default()
        };
        assert_eq!(judge(&evidence).exit, exit, "{evidence:?}");
    }
}

/// A finding with the runs behind its re-check.
#[derive(Debug, Clone)]
struct GeneratedFinding {
    status: Status,
    class: &'static str,
    is_suppressed: bool,
    inputs: Vec<InputRuns>,
    changed: Option<Doubt>,
}

/// Two targets with two builds each.
#[derive(Debug, Clone)]
struct GeneratedJob {
    policies: [Policy; 2],
    errors: [bool; 2],
    problems: [bool; 4],
    untriaged: [bool; 4],
    findings: Vec<GeneratedFinding>,
    on_base: Option<BTreeMap<String, Presence>>,
    damaged: bool,
    is_interrupted: bool,
}

impl GeneratedJob {
    fn judge(&self) -> JobVerdict {
        let numbered = || self.findings.iter().enumerate();
        let build = |number: usize| BuildEvidence {
            name: number.to_string(),
            problem: self.problems[number].then_some(Problem::EveryInputRejected),
            untriaged: self.untriaged[number].into(),
            on_base: self.on_base.clone(),
            rechecks: numbered()
                .filter(|(id, _)| id % 4 == number)
                .map(|(id, finding)| {
                    (
                        id.to_string(),
                        Recheck::of(&finding.inputs, finding.changed.clone()),
                    )
                })
                .collect(),
        };
        let target = |number: usize| TargetEvidence {
            policy: self.policies[number],
            error: self.errors[number].then(|| "the build failed".to_owned()),
            builds: vec![build(number * 2), build(number * 2 + 1)],
        };
        let findings = numbered().map(|(id, finding)| StoredFinding {
            class: Class::of(finding.class),
            is_suppressed: finding.is_suppressed,
            ..stored_finding(&id.to_string(), &(id % 4).to_string(), finding.status)
        });
        judge(&Evidence {
            targets: vec![target(0), target(1)],
            findings: findings.collect(),
            damaged: self.damaged.into(),
            is_interrupted: self.is_interrupted,
        })
    }

    fn take_away(&mut self, what: u8, which: Index) {
        let finding = which.get_mut(&mut self.findings);
        let is_complete = Recheck::of(&finding.inputs, None) != Recheck::Unknown(Doubt::NoTime);
        let input = which.get_mut(&mut finding.inputs);
        match what {
            // The runs stop early, or one of them says nothing.
            0 => input.ends.truncate(
                which
                    .index(input.ends.len() + 1)
                    .min(input.needed as usize - 1),
            ),
            1 if !input.ends.is_empty() => {
                *which.get_mut(&mut input.ends) = RunEnd::Unclear(obstacle());
            }
            2 if is_complete && !input.ends.is_empty() => {
                let end = which.get_mut(&mut input.ends);
                if !matches!(end, RunEnd::Unclear(_)) {
                    *end = RunEnd::Unclear(inconclusive());
                }
            }
            // The build loses a sanitizer, so the runs that failed now pass.
            3 if is_complete => {
                finding.changed = Some(inconclusive());
                let ends = finding.inputs.iter_mut().flat_map(|input| &mut input.ends);
                ends.filter(|end| **end == RunEnd::SameBug)
                    .for_each(|end| *end = RunEnd::Clean);
            }
            4 => *which.get_mut(&mut self.problems) = true,
            5 => *which.get_mut(&mut self.errors) = true,
            6 => *which.get_mut(&mut self.untriaged) = true,
            7 => {
                self.damaged = true;
                finding
                    .inputs
                    .iter_mut()
                    .for_each(|input| input.ends.clear());
            }
            _ => self.is_interrupted = true,
        }
    }
}

fn any_job() -> impl Strategy<Value = GeneratedJob> {
    let rarely = || proptest::bool::weighted(0.04);
    let end = prop_oneof![8 => Just(RunEnd::Clean), 1 => Just(RunEnd::SameBug)];
    let input = proptest::collection::vec(end, 1..4).prop_map(|ends| InputRuns {
        needed: ends.len() as u32,
        ends,
    });
    let status = select(vec![
        Status::Fixed,
        Status::Known,
        Status::Known,
        Status::New,
        Status::Regressed,
    ]);
    let class = select(vec!["segv", "timeout", "out-of-memory"]);
    let finding = (
        status,
        class,
        rarely(),
        proptest::collection::vec(input, 1..3),
    )
        .prop_map(|(status, class, is_suppressed, inputs)| {
            // A fixed finding that fails has been stored as regressed by the time of the verdict.
            let is_back = status == Status::Fixed && Recheck::of(&inputs, None) == Recheck::Fails;
            GeneratedFinding {
                status: if is_back { Status::Regressed } else { status },
                class,
                is_suppressed,
                inputs,
                changed: None,
            }
        });
    let policy = || {
        (
            select(vec![FailOn::Any, FailOn::New, FailOn::Never]),
            select(vec![Severity::Low, Severity::Medium, Severity::High]),
            any::<[bool; 2]>(),
        )
            .prop_map(
                |(fail_on, min_severity, [fail_on_timeout, fail_on_out_of_memory])| Policy {
                    fail_on,
                    min_severity,
                    fail_on_timeout,
                    fail_on_out_of_memory,
                },
            )
    };
    let four = || [rarely(), rarely(), rarely(), rarely()];
    (
        [policy(), policy()],
        [rarely(), rarely()],
        four(),
        four(),
        proptest::collection::vec(finding, 1..6),
    )
        .prop_map(
            |(policies, errors, problems, untriaged, findings)| GeneratedJob {
                policies,
                errors,
                problems,
                untriaged,
                findings,
                on_base: None,
                damaged: false,
                is_interrupted: false,
            },
        )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn less_evidence_never_turns_red_into_green_or_open_into_fixed(
        mut job in any_job(),
        losses in proptest::collection::vec((0..9_u8, any::<Index>()), 1..4),
    ) {
        for (what, which) in losses {
            let before = job.judge();
            job.take_away(what, which);
            let after = job.judge();
            prop_assert!(before.exit == Exit::Passed || after.exit != Exit::Passed);
            for (before, after) in before.targets.iter().zip(&after.targets) {
                prop_assert!(after.fixed.is_subset(&before.fixed));
                prop_assert!(before.is_healthy || !after.is_healthy);
            }
        }
    }

    #[test]
    fn knowing_less_of_the_base_excuses_and_closes_no_more(
        mut job in any_job(),
        has in any::<[bool; 6]>(),
        lost in 0..6_usize,
    ) {
        let nightly = job.judge();
        let presence = |id: usize| if has[id] { Presence::Has } else { Presence::Lacks };
        job.on_base = Some((0..6).map(|id| (id.to_string(), presence(id))).collect());
        let before = job.judge();
        prop_assert!(before.failing.iter().all(|id| !has[id.parse::<usize>().unwrap()]));
        job.on_base.as_mut().unwrap().remove(&lost.to_string());
        let after = job.judge();
        prop_assert!(before.exit == Exit::Passed || after.exit != Exit::Passed);
        prop_assert!(before.failing.is_subset(&after.failing) && !after.may_acknowledge());
        for (before, after) in before.targets.iter().zip(&after.targets) {
            prop_assert!(after.fixed.is_subset(&before.fixed));
        }
        job.on_base = Some(BTreeMap::new());
        prop_assert!(nightly.failing.is_subset(&job.judge().failing));
    }
}

#[test]
fn a_pull_request_answers_for_what_its_base_is_not_shown_to_have() {
    use Exit::{Failed, Passed};
    use Presence::{Has, Incomparable, Lacks};
    use Recheck::{Fails, Passes};
    let hidden = Presence::Hidden("segv in parse".to_owned());
    for (status, recheck, presence, exit, is_closed) in [
        (Status::New, Fails, Some(Has), Passed, false),
        (Status::New, Fails, Some(Lacks), Failed, false),
        (Status::Known, Fails, Some(Lacks), Failed, false),
        (Status::Known, Fails, Some(hidden), Failed, false),
        (Status::Known, Fails, None, Failed, false),
        (Status::Known, Fails, Some(Incomparable), Passed, false),
        (Status::New, Fails, Some(Incomparable), Failed, false),
        (Status::New, Passes, Some(Lacks), Passed, true),
        (Status::New, Passes, Some(Has), Passed, false),
        (Status::Known, Passes, None, Passed, false),
    ] {
        let mut evidence = evidence_of(recheck);
        evidence.findings[0].status = status;
        evidence.targets[0].policy.fail_on = FailOn::New;
        let on_base = presence.map(|presence| ("a".to_owned(), presence));
        evidence.targets[0].builds[0].on_base = Some(on_base.into_iter().collect());
        let verdict = judge(&evidence);
        let target = &verdict.targets[0];
        assert_eq!(
            (verdict.exit, !target.fixed.is_empty()),
            (exit, is_closed),
            "{evidence:?}"
        );
        assert!(!verdict.may_acknowledge() && !verdict.may_keep(target));
    }
}

/// One healthy build with one known finding, `a`.
fn evidence_of(recheck: Recheck) -> Evidence {
    let build = BuildEvidence {
        name: "p".to_owned(),
        rechecks: BTreeMap::from([("a".to_owned(), recheck)]),
        ..BuildEvidence::default()
    };
    Evidence {
        targets: vec![TargetEvidence {
            policy: Policy::new(FailOn::Any),
            error: None,
            builds: vec![build],
        }],
        findings: vec![stored_finding("a", "p", Status::Known)],
        ..Evidence::default()
    }
}

#[test]
fn each_limit_is_excused_by_its_own_setting_only() {
    for class in [Class::Timeout, Class::OutOfMemory, Class::Segv] {
        for excused in [Class::Timeout, Class::OutOfMemory] {
            let mut evidence = evidence_of(Recheck::Fails);
            evidence.findings[0].class = class.clone();
            evidence.targets[0].policy.fail_on_timeout = excused != Class::Timeout;
            evidence.targets[0].policy.fail_on_out_of_memory = excused != Class::OutOfMemory;
            assert_eq!(
                judge(&evidence).exit == Exit::Passed,
                class == excused,
                "{evidence:?}"
            );
        }
    }
}

#[test]
fn a_suppressed_or_excluded_finding_does_not_stop_the_job() {
    for recheck in [Recheck::Fails, Recheck::Unknown(obstacle())] {
        let mut evidence = evidence_of(recheck);
        evidence.findings[0].is_suppressed = true;
        assert_eq!(judge(&evidence).exit, Exit::Passed, "{evidence:?}");
    }
    let excluded = Recheck::Unknown(Doubt::Excluded("DELETE /notes".to_owned()));
    assert_eq!(judge(&evidence_of(excluded)).exit, Exit::Passed);
}

#[test]
fn a_crash_in_the_inbox_fails_the_job_and_keeps_findings_open() {
    let mut evidence = evidence_of(Recheck::Passes);
    evidence.targets[0].builds[0].untriaged = 1;
    let verdict = judge(&evidence);
    assert_eq!(verdict.exit, Exit::Failed);
    assert!(verdict.targets[0].fixed.is_empty());
}

#[test]
fn a_job_that_was_not_done_is_incomplete_and_acknowledges_nothing() {
    let spoilers: [fn(&mut Evidence); 3] = [
        |evidence| evidence.is_interrupted = true,
        |evidence| evidence.damaged = 1,
        |evidence| evidence.targets[0].error = Some("the build failed".to_owned()),
    ];
    for spoil in spoilers {
        let mut evidence = evidence_of(Recheck::Fails);
        assert!(judge(&evidence).may_acknowledge());
        spoil(&mut evidence);
        let verdict = judge(&evidence);
        assert_eq!(verdict.exit, Exit::Incomplete, "{evidence:?}");
        assert!(!verdict.may_acknowledge());
    }
}

#[test]
fn a_pass_needs_enough_clean_runs_and_never_undoes_a_failure() {
    let clean = |runs| InputRuns {
        needed: 2,
        ends: vec![RunEnd::Clean; runs],
    };
    let no_time = Recheck::Unknown(Doubt::NoTime);
    assert_eq!(Recheck::of(&[clean(2), clean(2)], None), Recheck::Passes);
    assert_eq!(Recheck::of(&[clean(2), clean(1)], None), no_time);
    assert_eq!(Recheck::of(&[], None), no_time);
    assert_eq!(Recheck::Fails.then(Recheck::Passes), Recheck::Fails);
    assert_eq!(Recheck::Passes.then(no_time), Recheck::Passes);
}
