//! Tells apart the bugs that fail at one oracle: a harness's own check of a result, such as a round trip.
//!
//! There the place says nothing about the bug, so the path has to. A failing input is minimized and varied,
//! and the edges that it needs and that no passing input takes are its mark. It is a further bug only if it
//! has a mark, and what its path shares with each known bug's is not enough to fail. Edges are numbered anew
//! in each build, so the known bugs' marks come from running their stored inputs. An input that passed beside
//! the known bugs in an earlier build needs no mark.

mod attribute;
mod isolate;
mod marks;
mod paths;
mod places;
mod recognise;
mod sieve;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use attribute::Attribution;
use cgfuzz_base::error::Result;
pub(crate) use marks::Edges;
use marks::Mark;
use paths::{Path, Run, Tracer};
pub(crate) use places::EdgePlaces;
pub(crate) use recognise::calls_at_oracle;
pub(crate) use sieve::Sieve;

use crate::analysis::{CallSite, Diagnosis, hash_parts};
use crate::experiment::Experiment;
use crate::store::{Branch, PassedInputs, Record, Reproducibility, Store, share_a_branch};

const MAX_BRANCHES: usize = 8;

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

/// One oracle of one build, with the bugs that are known to fail at it.
pub(crate) struct Oracle {
    /// The id of the first finding here.
    first: String,
    tracer: Tracer,
    bugs: Vec<Bug>,
    tried: HashSet<u32>,
    /// The corpus of a search on another build.
    pub passed_earlier: Arc<PassedInputs>,
}

impl Oracle {
    /// `on_stack` is what [`calls_at_oracle`] gave for `diagnosis`.
    pub fn new(
        first: &str,
        diagnosis: &Diagnosis,
        on_stack: Vec<CallSite>,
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
                passed_lines: HashMap::new(),
            },
            bugs: Vec::new(),
            tried: HashSet::new(),
            passed_earlier: Arc::default(),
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
            Run::Passes(_) => return Ok(Today::Passes),
            Run::Unclear => return Ok(Today::Unclear),
        };
        let path = if is_minimized {
            let others = self.marks_outside(&edges);
            Some(self.tracer.vary(input.to_vec(), edges, &others)?)
        } else {
            self.isolate(input, edges)?
        };
        if let Some(path) = &path
            && self.tracer.mark_of(&path.needed) != Mark::None
        {
            self.tracer.challenge(&path.input)?;
        }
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
                let is_taken =
                    |theirs: &Path| self.tracer.mark_of(&theirs.needed).is_in(&path.edges);
                other.paths().iter().any(is_taken)
                    && share_a_branch(&now, other.recorded.as_deref().unwrap_or_default())
            };
            if !share_a_branch(&now, recorded) && self.bugs.iter().any(has_taken_over) {
                self.bugs[number].today = Today::Passes;
            }
        }
    }

    fn failing(&self) -> impl Iterator<Item = &Bug> {
        self.bugs.iter().filter(|bug| !bug.paths().is_empty())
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
        let edges = mark.edges().iter();
        let mut sites: Vec<_> = edges
            .filter_map(|&edge| self.tracer.places.site(edge))
            .collect();
        // A line that passing runs touch too, as in an inlined helper, says less about the bug.
        sites.sort_by_key(|site| {
            let is_vague = self.tracer.has_passed_line(site);
            (site.line.is_none(), is_vague, site.file.clone(), site.line)
        });
        let mut branches: Vec<_> = sites.iter().map(|site| site.to_branch()).collect();
        let mut keys = HashSet::new();
        branches.retain(|branch| keys.insert(branch.key.clone()));
        branches.truncate(MAX_BRANCHES);
        branches
    }
}
