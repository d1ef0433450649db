//! Checks that inputs reach a build's code. If they do not, a run without failures proves nothing.

use cgfuzz_runner::session::{InputEnd, Observation};

use super::problem::Problem;
use crate::store::Reach;

/// If only inputs shorter than this pass, and all take one path, the program has merely checked their length.
const TRIVIAL_SIZE: usize = 8;
/// Runs that reach under an eighth of the edges, and miss over 32, have hardly entered the program.
const SHALLOW_DIVISOR: usize = 8;
const SHALLOW_MIN_UNREACHED: usize = 32;
/// Coverage must drop by at least this many edges, or operations of a service, to count as collapsed.
const MIN_COVERAGE_DROP: usize = 2;

/// What is needed to judge the observed runs of a program.
#[derive(Debug, Clone, Copy)]
pub struct Expectation {
    /// How many edges or lines the program has; `None` for a target without coverage.
    pub coverage: Option<usize>,
    pub claim: Claim,
}

/// What a job is about to assert of a program. A stronger claim needs stronger evidence that inputs
/// reach the code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The given inputs have run.
    Replayed,
    /// A finding is fixed.
    Fixed,
    /// The program was fuzzed, so its coverage has had a fair chance to react.
    Searched,
}

impl Claim {
    /// This many edges may stay unreached without suggesting that something stops inputs early.
    fn negligible_edges(self) -> usize {
        if self == Self::Replayed { 16 } else { 4 }
    }
}

/// Judges from a few runs whether inputs reach a program's code. Returns `None` if they do.
pub fn of_program(seen: &[Observation], expectation: Expectation) -> Option<Problem> {
    let (finished, stopped): (Vec<_>, Vec<_>) = seen
        .iter()
        .partition(|run| matches!(run.ending, InputEnd::Finished(_)));
    let refusal = match stopped
        .iter()
        .filter(|run| run.ending == InputEnd::Failed)
        .count()
    {
        _ if seen.is_empty() => return Some(Problem::NotExamined),
        0 => Problem::EveryInputRejected,
        _ => Problem::EveryInputFails,
    };
    let Some(longest) = finished.iter().max_by_key(|run| run.size) else {
        return Some(refusal);
    };
    let varies = |sign: fn(&Observation) -> Option<u64>, among: &[&Observation]| {
        let mut signs = among.iter().filter_map(|run| sign(run));
        signs
            .next()
            .is_some_and(|first| signs.any(|other| other != first))
    };
    let varies_by_content = |sign: fn(&Observation) -> Option<u64>| {
        finished.iter().any(|run| {
            let mut same_size = finished.clone();
            same_size.retain(|other| other.size == run.size);
            varies(sign, &same_size)
        })
    };
    let compares_content = varies_by_content(|run| run.comparisons);
    let complaint = longest.complaint.clone();
    if varies(|run| run.trace, &finished) {
        // Varying coverage is not enough: a program may check the input's length and then fail to set up.
        let reached = finished.iter().map(|run| run.reached).max().unwrap_or(0);
        let is_shallow = expectation.coverage.is_some_and(|total| {
            total > (reached * SHALLOW_DIVISOR).max(reached + SHALLOW_MIN_UNREACHED)
        });
        let is_by_length =
            stopped.is_empty() && !compares_content && !varies_by_content(|run| run.trace);
        return (is_shallow && is_by_length && expectation.claim != Claim::Replayed)
            .then_some(Problem::Inert { complaint });
    }
    if !stopped.is_empty() {
        let is_by_length =
            longest.size < TRIVIAL_SIZE && stopped.iter().all(|run| run.size > longest.size);
        return is_by_length.then_some(refusal);
    }
    let ends_vary = finished.iter().any(|run| run.ending != longest.ending)
        || varies(|run| run.output, &finished);
    let Some(total) = expectation.coverage else {
        let InputEnd::Finished(status) = longest.ending else {
            return None;
        };
        // A pipeline can hide the shell's status for a program that did not start, so its message counts too.
        let is_not_started = |run: &&Observation| {
            matches!(run.ending, InputEnd::Finished(126 | 127))
                || [": not found", ": command not found"]
                    .iter()
                    .any(|words| run.complaint.ends_with(words))
        };
        let is_refused = finished.iter().all(is_not_started) || status != 0 && !ends_vary;
        return is_refused.then_some(Problem::EndsAlike { status, complaint });
    };
    let unreached = total.saturating_sub(longest.reached);
    let is_all_reached = unreached <= longest.reached.max(expectation.claim.negligible_edges());
    // Without a search, it is enough that the input is used, or that there is little code left to reach.
    let has_weak_sign = ends_vary
        || varies(|run| run.comparisons, &finished)
        || longest.ending == InputEnd::Finished(0) && (longest.has_read || is_all_reached);
    (!compares_content && (expectation.claim == Claim::Searched || !has_weak_sign))
        .then_some(Problem::Inert { complaint })
}

impl Reach {
    /// Whether the same corpus now reaches at most half of what it did, of code that has much the same
    /// size. Code that was removed or rewritten changes the total, and is not held to the old figure.
    pub fn has_collapsed_from(self, then: Self) -> bool {
        let [covered, total, covered_then, total_then] =
            [self.covered, self.total, then.covered, then.total].map(|count| count as u128);
        let is_same_code = total <= total_then * 2 && total_then <= total * 2;
        let has_lost_count =
            covered * 2 <= covered_then && covered + MIN_COVERAGE_DROP as u128 <= covered_then;
        is_same_code && has_lost_count && covered * total_then * 2 <= covered_then * total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEARCHED: Expectation = Expectation {
        coverage: Some(100),
        claim: Claim::Searched,
    };
    const REPLAYED: Expectation = Expectation {
        claim: Claim::Replayed,
        ..SEARCHED
    };
    const BLIND: Expectation = Expectation {
        coverage: None,
        ..SEARCHED
    };

    fn run(size: usize, ending: InputEnd) -> Observation {
        Observation {
            size,
            ending,
            trace: Some(1),
            reached: 3,
            comparisons: Some(1),
            output: Some(1),
            has_read: false,
            complaint: String::new(),
        }
    }

    fn passed(size: usize) -> Observation {
        run(size, InputEnd::Finished(0))
    }

    #[test]
    #[expect(clippy::too_many_lines, reason = "one table of cases")]
    fn a_program_is_healthy_when_its_input_makes_a_difference() {
        let inert = || {
            Some(Problem::Inert {
                complaint: String::new(),
            })
        };
        let compared = |size| Observation {
            comparisons: Some(2),
            ..passed(size)
        };
        let reading = |status| Observation {
            has_read: true,
            ..run(4, InputEnd::Finished(status))
        };
        let table = [
            (
                vec![
                    passed(4),
                    Observation {
                        trace: Some(2),
                        ..passed(4)
                    },
                ],
                SEARCHED,
                None,
            ),
            (
                vec![
                    passed(0),
                    Observation {
                        trace: Some(2),
                        ..passed(4)
                    },
                ],
                SEARCHED,
                inert(),
            ),
            (
                vec![
                    passed(0),
                    Observation {
                        trace: Some(2),
                        reached: 20,
                        ..passed(4)
                    },
                ],
                SEARCHED,
                None,
            ),
            (vec![passed(0), passed(4)], SEARCHED, inert()),
            (
                vec![
                    passed(0),
                    Observation {
                        trace: None,
                        ..passed(4)
                    },
                ],
                SEARCHED,
                inert(),
            ),
            (vec![passed(4), compared(4)], SEARCHED, None),
            (vec![passed(4), compared(9)], SEARCHED, inert()),
            (vec![passed(4), compared(9)], REPLAYED, None),
            (vec![reading(0)], SEARCHED, inert()),
            (vec![reading(0)], REPLAYED, None),
            (vec![reading(1)], REPLAYED, inert()),
            (
                vec![Observation {
                    reached: 90,
                    ..passed(4)
                }],
                REPLAYED,
                None,
            ),
            (
                vec![passed(4)],
                Expectation {
                    coverage: Some(12),
                    claim: Claim::Replayed,
                },
                None,
            ),
            (
                vec![passed(4)],
                Expectation {
                    coverage: Some(12),
                    claim: Claim::Fixed,
                },
                inert(),
            ),
            (vec![passed(4), run(1, InputEnd::Failed)], SEARCHED, None),
            (
                vec![passed(0), run(1, InputEnd::Failed)],
                SEARCHED,
                Some(Problem::EveryInputFails),
            ),
            (
                vec![passed(0), run(1, InputEnd::Rejected)],
                SEARCHED,
                Some(Problem::EveryInputRejected),
            ),
            (
                vec![run(1, InputEnd::Rejected)],
                REPLAYED,
                Some(Problem::EveryInputRejected),
            ),
            (vec![passed(0), passed(4)], BLIND, None),
            (
                vec![run(0, InputEnd::Finished(1)), run(4, InputEnd::Finished(2))],
                BLIND,
                None,
            ),
            (
                vec![
                    run(0, InputEnd::Finished(127)),
                    run(4, InputEnd::Finished(127)),
                ],
                BLIND,
                Some(Problem::EndsAlike {
                    status: 127,
                    complaint: String::new(),
                }),
            ),
            (vec![], REPLAYED, Some(Problem::NotExamined)),
        ];
        for (seen, expectation, problem) in table {
            assert_eq!(
                of_program(&seen, expectation),
                problem,
                "{seen:?}, {expectation:?}"
            );
        }
    }

    #[test]
    fn a_collapse_is_a_loss_of_reach_and_not_of_code() {
        let then = Reach {
            covered: 600,
            total: 1000,
        };
        let table = [
            (50, 1000, true),
            (299, 1010, true),
            (310, 1000, false),
            (250, 520, false),
            (50, 90, false),
            (200, 5000, false),
        ];
        for (covered, total, has_collapsed) in table {
            assert_eq!(
                Reach { covered, total }.has_collapsed_from(then),
                has_collapsed,
                "{covered}/{total}"
            );
        }
    }
}
