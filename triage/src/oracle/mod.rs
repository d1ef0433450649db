//! Tells apart the bugs that fail at one oracle: a harness's own check of a result, such as a round trip.
//!
//! There the place says nothing about the bug, so the path has to. A failing input is minimized and varied,
//! and the edges that it needs and that no passing input takes are its mark. It is a further bug only if it
//! has a mark, and what its path shares with each known bug's is not enough to fail. Edges are numbered anew
//! in each build, so the known bugs' marks come from running their stored inputs.

mod marks;
mod paths;
mod places;

use std::collections::HashSet;
use std::time::Duration;

use cgfuzz_base::error::Result;
pub(crate) use marks::{Edges, Mark};
use paths::{Path, Run, Tracer};
pub(crate) use places::EdgePlaces;

use crate::analysis::{Diagnosis, hash_parts};
use crate::class::Class;
use crate::experiment::{Experiment, SharedAnalyzer};
use crate::store::{Branch, Record, Reproducibility, Store, share_a_branch};

/// A failure that is more calls than this below the harness's entry is in the code under test.
const MAX_DEPTH: usize = 4;
const MAX_FINDINGS: usize = 16;
const MAX_BRANCHES: usize = 8;
/// Each round of minimizing sheds the edges that the round before has seen pass.
const MAX_ROUNDS: usize = 4;

/// If the diagnosis is of a failure at an oracle, the functions that are running when it fails.
pub(crate) fn oracle_functions(
    diagnosis: &Diagnosis,
    analyzer: &SharedAnalyzer,
) -> Option<HashSet<String>> {
    let is_deliberate = match diagnosis.class() {
        Class::Abort
        | Class::AssertionFailure
        | Class::AssertionError
        | Class::Panic
        | Class::UncaughtException
        | Class::UnexpectedExit => true,
        _ => {
            let quoted = diagnosis
                .stack
                .first()
                .and_then(|frame| frame.code.as_deref());
            quoted.is_some_and(|code| code.starts_with("raise ") || code.contains(": raise "))
        }
    };
    if !is_deliberate || !diagnosis.fatal {
        return None;
    }
    let mut sites = analyzer.lock().call_sites(diagnosis.stack.clone());
    if let Some(entry) = sites.iter().position(|site| site.is_entry_point) {
        sites.truncate(entry + 1);
    }
    let harness_file = &sites.last()?.file;
    // A helper that only fails for its caller may be in any file. It is part of the id, as is that caller.
    let in_id: Vec<_> = diagnosis.site_functions().collect();
    let chain = sites
        .iter()
        .take_while(|site| in_id.contains(&site.function.as_str()));
    let callers = &sites[chain.count().saturating_sub(1)..];
    let is_oracle =
        callers.len() <= MAX_DEPTH && callers.iter().all(|site| site.file == *harness_file);
    is_oracle.then(|| sites.iter().map(|site| site.function.clone()).collect())
}

/// What a finding's first input does in today's build.
enum Today {
    /// With the paths that are known to show it. The first is that of its stored input.
    Fails(Vec<Path>),
    Passes,
    /// It is not reliable, or could not be traced or minimized.
    Unclear,
}

struct Bug {
    id: String,
    /// The content name of the stored input that was run.
    stored: String,
    /// Its branches as of the last build in which it was examined.
    recorded: Option<Vec<Branch>>,
    today: Today,
}

impl Bug {
    fn paths(&self) -> &[Path] {
        match &self.today {
            Today::Fails(paths) => paths,
            Today::Passes | Today::Unclear => &[],
        }
    }
}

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

/// What a search needs to pick out the failing inputs that are worth an experiment.
#[derive(Default)]
pub(crate) struct Sieve {
    /// By finding.
    pub marks: Vec<(String, Mark)>,
    /// Edges that have led to no further bug.
    pub tried: HashSet<u32>,
}

impl Sieve {
    pub fn claimant(&self, edges: &Edges) -> Option<&str> {
        let claiming = self.marks.iter().find(|(_, mark)| mark.claims(edges));
        claiming.map(|(id, _)| id.as_str())
    }

    /// Whether no known bug can account for a failure with these edges, even if each of them has passed.
    pub fn is_unexplained(&self, edges: &Edges) -> bool {
        self.marks
            .iter()
            .all(|(_, mark)| *mark != Mark::None && !mark.is_in(edges))
    }
}

/// One oracle of one build, with the bugs that are known to fail at it.
pub(crate) struct Oracle {
    /// The id of the first finding here.
    first: String,
    tracer: Tracer,
    bugs: Vec<Bug>,
    tried: HashSet<u32>,
}

impl Oracle {
    /// `on_stack` is what [`oracle_functions`] gave for `diagnosis`.
    pub fn new(
        first: &str,
        diagnosis: &Diagnosis,
        on_stack: HashSet<String>,
        experiment: Box<dyn Experiment>,
        places: EdgePlaces,
        time_limit: Duration,
    ) -> Self {
        Self {
            first: first.to_owned(),
            tracer: Tracer {
                experiment,
                places,
                failure: diagnosis.id.clone(),
                on_stack,
                time_limit,
                slowest_failure: None,
                passing: marks::Passing::default(),
            },
            bugs: Vec::new(),
            tried: HashSet::new(),
        }
    }

    /// Examines those of the findings here that have not been yet, on their inputs for the target `name`.
    pub fn learn(&mut self, store: &Store, records: &[Record], name: &str) -> Result<()> {
        let mut parts: Vec<_> = records
            .iter()
            .filter_map(|record| {
                let main = || record.main_target().map(|(_, in_target)| in_target);
                Some((record, record.targets.get(name).or_else(main)?))
            })
            .collect();
        // An input that is still to be minimized must be kept from sliding into the bugs of the others.
        parts.sort_by_key(|(record, in_target)| {
            (!in_target.is_minimized, record.is_behind_another())
        });
        for (record, in_target) in parts {
            let stored = &in_target.inputs[0];
            let is_settled = |bug: &Bug| bug.stored == stored.input || !bug.paths().is_empty();
            if self
                .bugs
                .iter()
                .any(|bug| bug.id == record.id && is_settled(bug))
            {
                continue;
            }
            self.bugs.retain(|bug| bug.id != record.id);
            let is_plain = stored.rank() == (Reproducibility::Always, false);
            let today = match store.read_case(record, stored) {
                Ok(case) if is_plain => self.examine(&case.input, in_target.is_minimized)?,
                _ => Today::Unclear,
            };
            self.bugs.push(Bug {
                id: record.id.clone(),
                stored: stored.input.clone(),
                recorded: record
                    .oracle
                    .as_ref()
                    .and_then(|oracle| oracle.branches.clone()),
                today,
            });
        }
        self.drop_displaced();
        Ok(())
    }

    fn examine(&mut self, input: &[u8], is_minimized: bool) -> Result<Today> {
        let edges = match self.tracer.run_whole(input)? {
            Run::Fails(edges) => edges,
            Run::Passes => return Ok(Today::Passes),
            Run::Unclear => return Ok(Today::Unclear),
        };
        let path = if is_minimized {
            let others = self.marks_outside(&edges);
            Some(self.tracer.vary(input.to_vec(), edges, &others)?)
        } else {
            self.isolate(input, edges)?
        };
        self.tried.extend(path.iter().flat_map(|path| &path.edges));
        Ok(path.map_or(Today::Unclear, |path| Today::Fails(vec![path])))
    }

    /// An input whose own bug is fixed can go on failing through another finding's.
    fn drop_displaced(&mut self) {
        for number in 0..self.bugs.len() {
            let bug = &self.bugs[number];
            let (Some(path), Some(recorded @ [_, ..])) =
                (bug.paths().first(), bug.recorded.as_deref())
            else {
                continue;
            };
            let now = self.branches_of(path);
            let has_taken_over = |other: &Bug| {
                !other.paths().is_empty()
                    && share_a_branch(&now, other.recorded.as_deref().unwrap_or_default())
            };
            if !share_a_branch(&now, recorded) && self.bugs.iter().any(has_taken_over) {
                self.bugs[number].today = Today::Passes;
            }
        }
    }

    pub fn add_passing_edges(&mut self, edges: impl IntoIterator<Item = u32>) {
        self.tracer.passing.add_from_search(edges);
    }

    /// The marks are worked out anew each time, since any passing run may disprove one.
    pub fn sieve(&self) -> Sieve {
        let marks = self.bugs.iter().flat_map(|bug| {
            let paths = bug.paths().iter();
            paths.map(|path| (bug.id.clone(), self.tracer.mark_of(&path.needed)))
        });
        Sieve {
            marks: marks.collect(),
            tried: self.tried.clone(),
        }
    }

    /// The known marks that a path does not have.
    fn marks_outside(&self, edges: &Edges) -> Vec<Mark> {
        let marks = self.sieve().marks.into_iter().map(|(_, mark)| mark);
        marks.filter(|mark| !mark.is_in(edges)).collect()
    }

    /// The minimal input of a finding that fails today, and its branches.
    pub fn examined(&self, id: &str) -> Option<(&[u8], Vec<Branch>)> {
        let path = self.bugs.iter().find(|bug| bug.id == id)?.paths().first()?;
        let mut branches = self.branches_of(path);
        // A compiler may give the edges of a `switch` one line, which then cannot name the later bug.
        for earlier in self
            .bugs
            .iter()
            .filter(|bug| bug.id == self.first && bug.id != id)
        {
            let theirs: Vec<_> = earlier
                .paths()
                .iter()
                .flat_map(|path| self.branches_of(path))
                .collect();
            branches
                .iter_mut()
                .filter(|branch| theirs.iter().any(|other| other.key == branch.key))
                .for_each(|branch| {
                    branch.key = hash_parts([&branch.key, id]);
                });
        }
        Some((&path.input, branches))
    }

    fn branches_of(&self, path: &Path) -> Vec<Branch> {
        let mark = self.tracer.mark_of(&path.needed);
        let sites = mark
            .edges()
            .iter()
            .filter_map(|&edge| self.tracer.places.site(edge));
        let mut branches: Vec<_> = sites.map(|site| site.to_branch()).collect();
        branches.sort_by_key(|branch| (branch.line.is_none(), branch.file.clone(), branch.line));
        let mut keys = HashSet::new();
        branches.retain(|branch| keys.insert(branch.key.clone()));
        branches.truncate(MAX_BRANCHES);
        branches
    }

    /// Minimizes and varies a failing input, and keeps it from sliding into a known bug on the way.
    fn isolate(&mut self, input: &[u8], edges: Edges) -> Result<Option<Path>> {
        let others = self.marks_outside(&edges);
        let avoids_others = |taken: &Edges| !others.iter().any(|mark| mark.is_in(taken));
        // A bug without a mark cannot be avoided, so then the input has to keep an edge that is suspect.
        let keeps_a_suspect = others.contains(&Mark::None);
        let mut path = Path {
            input: input.to_vec(),
            needed: Edges::new(),
            edges,
        };
        for round in 0..MAX_ROUNDS {
            let is_suspect = |&edge: &u32| {
                !self.tracer.passing.takes(edge)
                    && !self.tried.contains(&edge)
                    && self.tracer.is_under_test(edge)
            };
            let suspects: Edges = path.edges.iter().copied().filter(is_suspect).collect();
            if keeps_a_suspect && suspects.is_empty() {
                path.needed.clear();
                return Ok(Some(path));
            }
            let accepts = |taken: &Edges| {
                avoids_others(taken) && !(keeps_a_suspect && taken.is_disjoint(&suspects))
            };
            let Some((smaller, edges)) =
                self.tracer
                    .minimize(&path.input, path.edges.clone(), accepts)?
            else {
                return Ok(None);
            };
            if round > 0 && smaller == path.input {
                return Ok(Some(path));
            }
            path = self.tracer.vary(smaller, edges, &others)?;
            if !keeps_a_suspect {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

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
        if let Some(id) = owner.or_else(|| sieve.claimant(&edges)) {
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
        let Some(path) = path else {
            self.tried.extend(edges);
            return Ok(self.likeliest());
        };
        let mut attribution = self.compare(&path);
        if matches!(attribution, Attribution::New { .. }) {
            self.tracer.challenge(&path.input)?;
            attribution = self.compare(&path);
        }
        // Edges that minimizing has dropped may belong to yet another bug, so they are still open.
        let is_cleared =
            |&edge: &u32| self.tracer.passing.takes(edge) || !self.tracer.is_under_test(edge);
        let cleared: Vec<_> = edges.into_iter().filter(is_cleared).collect();
        self.tried.extend(cleared.iter().chain(&path.edges));
        self.remember(&attribution, path);
        Ok(attribution)
    }

    fn compare(&self, path: &Path) -> Attribution {
        let mark = self.tracer.mark_of(&path.needed);
        let has_branches = matches!(mark, Mark::Branches(_));
        let is_same = |known: &Path| match self.tracer.mark_of(&(&known.needed & &path.needed)) {
            Mark::Branches(_) | Mark::Pair(..) => true,
            // Any number of bugs can end in the same error.
            Mark::ErrorExits(_) => !has_branches,
            Mark::None => mark.claims(&known.edges),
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
            Mark::None => marks.is_empty(),
        };
        if !is_distinct {
            return self.likeliest();
        }
        let branches = self.branches_of(path);
        let is_back = |bug: &&Bug| match bug.recorded.as_deref() {
            _ if !bug.paths().is_empty() => false,
            Some([]) => branches.is_empty(),
            Some(recorded) => share_a_branch(recorded, &branches),
            None => marks.is_empty(),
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
            Some(Today::Fails(_)) if is_repeat => {}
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
