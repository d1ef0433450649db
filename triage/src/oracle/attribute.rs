//! Decides which of an oracle's bugs a failing input shows, or that it shows a further one.

use cgfuzz_base::error::Result;

use super::marks::{Edges, Mark};
use super::paths::{Path, Run};
use super::{Bug, Oracle, Today};
use crate::analysis::hash_parts;
use crate::store::{Branch, share_a_branch};

/// A check that fails in more ways than this is itself the likelier fault.
const MAX_FINDINGS: usize = 16;

/// Which bug a failing input shows.
pub(crate) enum Attribution {
    Known(String),
    /// A bug that has no finding yet, with an input that shows it alone.
    New {
        id: String,
        input: Vec<u8>,
        branches: Vec<Branch>,
    },
    /// Nothing sets it apart. The id is that of the likeliest finding.
    Likeliest(String),
    /// The same for an input that does not fail here, or leaves no trace, when it is run again.
    Unseen(String),
}

impl Attribution {
    pub fn id(&self) -> &str {
        match self {
            Self::Known(id) | Self::New { id, .. } | Self::Likeliest(id) | Self::Unseen(id) => id,
        }
    }
}

impl Oracle {
    /// Whether an input of the finding `id` fails by the bug of another, now that its own first input passes.
    pub fn is_anothers(&mut self, id: &str, input: &[u8]) -> Result<bool> {
        let has_passed = |bug: &Bug| bug.id == id && matches!(bug.today, Today::Passes);
        if !self.bugs.iter().any(has_passed) {
            return Ok(false);
        }
        let Run::Fails(edges) = self.tracer.run_whole(input)? else {
            return Ok(false);
        };
        Ok(!self.sieve().is_unexplained(&edges))
    }

    pub fn give_up_on(&mut self, edges: &Edges) {
        self.tried.extend(edges);
    }

    /// Which bug an input shows.
    pub fn attribute(&mut self, input: &[u8]) -> Result<Attribution> {
        let Run::Fails(edges) = self.tracer.run_whole(input)? else {
            return Ok(Attribution::Unseen(self.likeliest().id().to_owned()));
        };
        let has_input = |bug: &&Bug| bug.paths().iter().any(|path| path.input == input);
        let sieve = self.sieve();
        let owner = self.bugs.iter().find(has_input).map(|bug| bug.id.as_str());
        // Part of a mark may only follow from its bug, which does not outweigh that the input used to pass.
        let is_regression = self.has_passed_beside_known_bugs(input)
            && !sieve.marks.iter().any(|(_, mark)| {
                mark.claims(&edges) && mark.edges().iter().all(|edge| edges.contains(edge))
            });
        if let Some(id) = owner.or_else(|| sieve.claimant(&edges).filter(|_| !is_regression)) {
            return Ok(Attribution::Known(id.to_owned()));
        }
        let is_blind = self
            .bugs
            .iter()
            .any(|bug| matches!(bug.today, Today::Unclear));
        let path = if is_blind || self.bugs.len() >= MAX_FINDINGS {
            None
        } else {
            self.isolate(input, edges.clone())?
        };
        let Some(mut path) = path else {
            self.tried.extend(edges);
            return Ok(self.likeliest());
        };
        let mut attribution = self.compare(&path);
        if matches!(attribution, Attribution::New { .. }) {
            self.tracer.challenge(&path.input)?;
            attribution = self.compare(&path);
        }
        if is_regression && self.failing().any(|bug| bug.id == attribution.id()) {
            path = self.isolate_regression(input, edges.clone())?;
            attribution = self.further_bug(&path);
        }
        // Edges that minimizing has dropped may belong to yet another bug, so they are still open.
        let is_cleared =
            |&edge: &u32| self.tracer.passing.takes(edge) || !self.tracer.is_under_test(edge);
        let cleared: Vec<_> = edges.into_iter().filter(is_cleared).collect();
        self.tried.extend(cleared.iter().chain(&path.edges));
        self.remember(&attribution, path);
        Ok(attribution)
    }

    /// Whether the input passed in an earlier build that had all the bugs which are known to fail today.
    fn has_passed_beside_known_bugs(&self, input: &[u8]) -> bool {
        let earlier = &self.passed_earlier;
        earlier.has(input)
            && self.failing().next().is_some()
            && self.failing().all(|bug| earlier.findings.contains(&bug.id))
    }

    fn compare(&self, path: &Path) -> Attribution {
        let mark = self.tracer.mark_of(&path.needed);
        let has_branches = matches!(mark, Mark::Branches(_));
        let is_same = |known: &Path| match self.tracer.mark_of(&(&known.needed & &path.needed)) {
            Mark::Branches(_) | Mark::Pair(..) => true,
            // Any number of bugs can end in the same error.
            Mark::ErrorExits(_) => !has_branches,
            Mark::None => {
                let theirs = self.tracer.mark_of(&known.needed);
                let lines = [&mark, &theirs].map(|mark| self.tracer.failing_only_lines(mark));
                let has_copy = |&edge: &u32| {
                    theirs
                        .edges()
                        .iter()
                        .any(|&other| self.tracer.are_copies(edge, other))
                };
                mark.claims(&known.edges)
                    || mark.edges().iter().any(has_copy)
                    || !lines[0].is_disjoint(&lines[1])
            }
        };
        if let Some(bug) = self.bugs.iter().find(|bug| bug.paths().iter().any(is_same)) {
            return Attribution::Known(bug.id.clone());
        }
        let marks = self.sieve().marks;
        let is_distinct = match mark {
            Mark::Branches(_) => true,
            // A bug without a mark can have any such consequence.
            Mark::ErrorExits(_) | Mark::Pair(..) => {
                marks.iter().all(|(_, known)| *known != Mark::None)
            }
            Mark::None if path.only_skips => marks
                .iter()
                .all(|(_, known)| matches!(known, Mark::Branches(_))),
            Mark::None => marks.is_empty(),
        };
        if is_distinct {
            self.further_bug(path)
        } else {
            self.likeliest()
        }
    }

    /// Names a bug that is none of those that fail today: one that was fixed, or a new one.
    fn further_bug(&self, path: &Path) -> Attribution {
        let branches = self.branches_of(path);
        let is_back = |bug: &&Bug| match bug.recorded.as_deref() {
            _ if !bug.paths().is_empty() => false,
            Some([]) => branches.is_empty(),
            Some(recorded) => share_a_branch(recorded, &branches),
            None => self.failing().next().is_none(),
        };
        if let Some(bug) = self.bugs.iter().find(is_back) {
            return Attribution::Known(bug.id.clone());
        }
        let key = branches.first().map_or("", |branch| &branch.key);
        let mut id = hash_parts([&self.first, key]);
        while self.bugs.iter().any(|bug| bug.id == id) {
            id = hash_parts([id]);
        }
        Attribution::New {
            id,
            input: path.input.clone(),
            branches,
        }
    }

    /// A bug without a mark accounts for any failure. Failing that, the first that still fails is taken.
    pub fn likeliest(&self) -> Attribution {
        let marks = self.sieve().marks;
        let best = marks
            .iter()
            .min_by_key(|(id, mark)| (*mark != Mark::None, *id != self.first));
        Attribution::Likeliest(best.map_or(&self.first, |(id, _)| id).clone())
    }

    /// Keeps a path with its bug, if it tells something new about that bug.
    fn remember(&mut self, attribution: &Attribution, path: Path) {
        let id = attribution.id();
        let mark = self.tracer.mark_of(&path.needed);
        // A guess must not give a bug a mark, by which it would then claim other inputs.
        let is_guess = matches!(attribution, Attribution::Likeliest(_)) && mark != Mark::None;
        let is_repeat = self
            .sieve()
            .marks
            .iter()
            .any(|(owner, known)| owner == id && *known == mark);
        match self
            .bugs
            .iter_mut()
            .find(|bug| bug.id == id)
            .map(|bug| &mut bug.today)
        {
            Some(Today::Fails(_)) if is_repeat || is_guess => {}
            Some(Today::Fails(paths)) => paths.push(path),
            Some(today) => *today = Today::Fails(vec![path]),
            None => self.bugs.push(Bug {
                id: id.to_owned(),
                stored: String::new(),
                recorded: None,
                today: Today::Fails(vec![path]),
            }),
        }
    }
}
