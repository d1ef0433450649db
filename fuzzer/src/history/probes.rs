//! Chooses the commit to build next, in a line of commits whose last one has a finding.
//!
//! It takes the commit from which most is expected to be learnt. That is the middle one, unless it is near one
//! that did not build, since a broken build tends to stay broken for some commits.

use std::ops::RangeInclusive;

/// A commit that changes only documents is this much less likely to be the first, or to mend a build.
const COSMETIC_WEIGHT: f64 = 0.1;
/// The chance that a broken build is still broken one commit later.
const STAYS_BROKEN: f64 = 0.7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Good,
    Bad,
    Skipped,
}

#[derive(Debug, Clone, Copy)]
pub struct Candidate {
    pub is_cosmetic: bool,
    /// `None` until it has been tried.
    pub mark: Option<Mark>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Try(usize),
    /// The first bad commit is one of these. All but the last were skipped.
    Done(RangeInclusive<usize>),
}

/// `line` starts with the oldest commit, and is not empty.
pub fn next(line: &[Candidate]) -> Step {
    let is = |mark| move |commit: &Candidate| commit.mark == Some(mark);
    let last = line.iter().position(is(Mark::Bad));
    let last = last.unwrap_or(line.len() - 1);
    let good = line[..last].iter().rposition(is(Mark::Good));
    let first = good.map_or(0, |good| good + 1);
    let open = &line[first..=last];
    let sums = open.iter().scan(0.0, |sum, commit| {
        *sum += if commit.is_cosmetic {
            COSMETIC_WEIGHT
        } else {
            1.0
        };
        Some(*sum)
    });
    let positions: Vec<f64> = sums.collect();
    let total = positions[open.len() - 1];
    let skipped = (0..open.len()).filter(|&index| open[index].mark == Some(Mark::Skipped));
    let skipped: Vec<_> = skipped.map(|index| positions[index]).collect();
    let worth = |index: usize| {
        let builds = |broken: &f64| 1.0 - STAYS_BROKEN.powf((positions[index] - broken).abs());
        let bad = positions[index] / total;
        let bits = -bad * bad.log2() - (1.0 - bad) * (1.0 - bad).log2();
        bits * skipped.iter().map(builds).product::<f64>()
    };
    let untried = (0..open.len() - 1).filter(|&index| open[index].mark.is_none());
    untried
        .map(|index| (index, worth(index)))
        .max_by(|one, other| one.1.total_cmp(&other.1))
        .map_or(Step::Done(first..=last), |(index, _)| {
            Step::Try(first + index)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the answer and the number of builds.
    fn play(culprit: usize, is_broken: impl Fn(usize) -> bool) -> (RangeInclusive<usize>, usize) {
        let mut line = [Candidate {
            is_cosmetic: false,
            mark: None,
        }; 64];
        loop {
            match next(&line) {
                Step::Try(index) if is_broken(index) => line[index].mark = Some(Mark::Skipped),
                Step::Try(index) if index < culprit => line[index].mark = Some(Mark::Good),
                Step::Try(index) => line[index].mark = Some(Mark::Bad),
                Step::Done(range) => {
                    return (range, line.iter().filter_map(|commit| commit.mark).count());
                }
            }
        }
    }

    #[test]
    fn without_a_broken_commit_it_halves() {
        for culprit in 0..64 {
            assert_eq!(play(culprit, |_| false), (culprit..=culprit, 6));
        }
    }

    #[test]
    fn a_stretch_of_broken_commits_costs_few_builds_wherever_it_lies() {
        let mut over_ten = 0;
        for (start, length) in (0..56).flat_map(|start| [1, 3, 6].map(|length| (start, length))) {
            let broken = start..start + length;
            for culprit in 0..64 {
                let (answer, builds) = play(culprit, |index| broken.contains(&index));
                if (start..=broken.end).contains(&culprit) {
                    assert_eq!(answer, start..=broken.end);
                } else {
                    assert_eq!(answer, culprit..=culprit);
                    assert!(
                        builds <= 10 || length > 3,
                        "{builds} builds for {culprit} beside {broken:?}"
                    );
                    over_ten += usize::from(builds > 10);
                }
            }
        }
        // Six broken commits can lie in about 3,200 ways beside the first bad one.
        assert!(over_ten <= 10, "{over_ten}");
    }

    #[test]
    fn the_one_commit_that_changes_code_is_tried_before_those_that_change_documents() {
        let line = (0..8).map(|index| Candidate {
            is_cosmetic: index != 1,
            mark: None,
        });
        assert_eq!(next(&line.collect::<Vec<_>>()), Step::Try(1));
    }
}
