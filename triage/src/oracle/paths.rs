//! The experiments that reduce a failing input to the edges that its failure needs.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use cgfuzz_base::error::Result;

use super::marks::{Edges, Mark, Passing};
use super::places::EdgePlaces;
use crate::analysis::CallSite;
use crate::experiment::{Experiment, RunOptions};
use crate::minimize::{FILLER, Verdict, minimize_bytes, minimize_list};

/// An input that is not minimal by then says nothing about which bug it shows.
const MINIMIZING_TIME: Duration = Duration::from_secs(10);
/// A changed input that takes this many times as long as the first, and at least this long, is given up.
const SLOWDOWN: u32 = 20;
const MIN_TIMEOUT: Duration = Duration::from_millis(250);
/// In a longer input, only this many bytes are varied.
const VARIED_BYTES: usize = 48;
/// What a byte is changed to, besides the values next to its own.
const ORDINARY_BYTES: [u8; 5] = [FILLER, b'a', b'x', 0x00, 0xe1];
const WALKED_VALUES: usize = 512;
/// How many further changes are tried in search of a passing input with a mark, and for how long at most.
const CHALLENGES: usize = 600;
const CHALLENGE_TIME: Duration = Duration::from_secs(5);

pub(super) enum Run {
    Passes(Edges),
    /// It fails at the oracle, with these edges.
    Fails(Edges),
    /// It fails elsewhere, is rejected, or leaves no trace.
    Unclear,
}

/// A minimal failing input.
pub(super) struct Path {
    pub input: Vec<u8>,
    pub edges: Edges,
    /// Those of its edges, outside the oracle's own code, that all the failing variants of the input take.
    pub needed: Edges,
    /// It only skips code that its passing neighbours run. With gcc, an empty `case` has no edge of its own.
    pub only_skips: bool,
}

impl Path {
    pub fn unexamined(input: Vec<u8>, edges: Edges) -> Self {
        Self {
            input,
            edges,
            needed: Edges::new(),
            only_skips: false,
        }
    }
}

/// Runs inputs on today's build, and remembers the paths of those that pass.
pub(super) struct Tracer {
    pub experiment: Box<dyn Experiment>,
    pub places: EdgePlaces,
    /// The id that a failure at the oracle gets in this build.
    pub failure: String,
    /// The calls that are running when it fails.
    pub on_stack: Vec<CallSite>,
    pub time_limit: Duration,
    pub slowest_failure: Option<Duration>,
    pub passing: Passing,
    /// For each function that a passing run has entered, the lines of the edges that it took.
    pub passed_lines: HashMap<String, HashSet<Option<u32>>>,
}

impl Tracer {
    /// Runs an input that came from outside, with the whole time limit.
    pub fn run_whole(&mut self, input: &[u8]) -> Result<Run> {
        self.run_with(input, RunOptions::new(self.time_limit))
    }

    fn run(&mut self, input: &[u8]) -> Result<Run> {
        self.run_with(input, self.options_for_variants())
    }

    fn options_for_variants(&self) -> RunOptions {
        let limit = self.slowest_failure.unwrap_or(self.time_limit) * SLOWDOWN;
        RunOptions::new(limit.max(MIN_TIMEOUT).min(self.time_limit))
    }

    fn run_with(&mut self, input: &[u8], options: RunOptions) -> Result<Run> {
        let options = RunOptions {
            checks_leaks: false,
            is_quick: true,
            traces: true,
            ..options
        };
        let result = self.experiment.run_case(&[input], options)?;
        let Some(trace) = result.trace.filter(|_| result.disturbance.is_none()) else {
            return Ok(Run::Unclear);
        };
        let edges = trace.edges.into_iter().collect();
        Ok(match result.diagnoses.iter().find(|found| found.fatal) {
            Some(fatal) if fatal.id == self.failure => {
                if options.timeout == self.time_limit {
                    self.slowest_failure = self.slowest_failure.max(Some(result.elapsed));
                }
                Run::Fails(edges)
            }
            Some(_) => Run::Unclear,
            None => {
                let new_edges = self.passing.add(&edges).into_iter();
                for site in new_edges.filter_map(|edge| self.places.site(edge)) {
                    self.passed_lines
                        .entry(site.function.clone())
                        .or_default()
                        .insert(site.line);
                }
                Run::Passes(edges)
            }
        })
    }

    /// Whether the edge is in the code under test. The oracle's own code can fail in several ways for one bug.
    pub fn is_under_test(&self, edge: u32) -> bool {
        self.places.site(edge).is_some_and(|site| {
            !site.is_entry_point
                && self
                    .on_stack
                    .iter()
                    .all(|call| call.function != site.function)
                && !site.compares_or_prints()
                && !self.reports_the_failure(&site)
        })
    }

    /// Whether the function runs only once the check has failed, as one that prints the input does.
    fn reports_the_failure(&self, site: &CallSite) -> bool {
        if self.passed_lines.is_empty() || self.passed_lines.contains_key(&site.function) {
            return false;
        }
        let call = format!("{}(", site.function);
        let mut around_check = self
            .on_stack
            .iter()
            .filter_map(|caller| caller.source.as_ref());
        site.may_print() || around_check.any(|lines| lines.contains(&call))
    }

    /// The source lines of a mark that no passing run has touched. Each inlined copy of one has its own edges.
    pub fn failing_only_lines(&self, mark: &Mark) -> HashSet<(String, u32)> {
        let sites = mark
            .edges()
            .iter()
            .filter_map(|&edge| self.places.site(edge));
        let unpassed = sites.filter(|site| !self.has_passed_line(site));
        unpassed
            .filter_map(|site| Some((site.function.clone(), site.line?)))
            .collect()
    }

    pub fn has_passed_line(&self, site: &CallSite) -> bool {
        let lines = self.passed_lines.get(&site.function);
        lines.is_some_and(|lines| lines.contains(&site.line))
    }

    pub fn mark_of(&self, needed: &Edges) -> Mark {
        let is_exit = |edge: &u32| {
            !self.passing.takes(*edge)
                && self
                    .places
                    .site(*edge)
                    .is_some_and(|site| site.is_error_exit())
        };
        let exits = needed.iter().copied().filter(is_exit).collect();
        self.passing.mark_of(needed, &exits)
    }

    /// Minimizes a failing input while its edges stay acceptable. Unless it `may_fill`, it only deletes.
    /// `None` if that takes too long.
    pub fn minimize(
        &mut self,
        input: &[u8],
        mut edges: Edges,
        may_fill: bool,
        accepts: impl Fn(&Edges) -> bool,
    ) -> Result<Option<(Vec<u8>, Edges)>> {
        let started = Instant::now();
        let mut error = None;
        let verdict = |candidate: &[u8]| match self.run(candidate) {
            Ok(_) if started.elapsed() > MINIMIZING_TIME => Verdict::Stop,
            Ok(Run::Fails(taken)) if accepts(&taken) => {
                edges = taken;
                Verdict::Fails
            }
            Ok(_) => Verdict::Passes,
            Err(cause) => {
                error = Some(cause);
                Verdict::Stop
            }
        };
        let smallest = if may_fill {
            minimize_bytes(input, verdict)
        } else {
            minimize_list(input, verdict)
        };
        error.map_or(
            Ok(smallest.is_minimal.then_some((smallest.items, edges))),
            Err,
        )
    }

    /// Varies each byte of a minimal input, to tell the edges of its bug from those that merely follow from it.
    /// A variant that takes a branch of the marks in `others` shows another bug, and is left out.
    pub fn vary(&mut self, input: Vec<u8>, edges: Edges, others: &[Mark]) -> Result<Path> {
        if !edges.iter().any(|&edge| self.is_under_test(edge)) {
            return Ok(Path::unexamined(input, edges));
        }
        let mut needed = edges.clone();
        let mut passing_changes = Vec::new();
        let mut deciding = Vec::new();
        let mut family = Vec::new();
        let added = [input.len(), 0].map(|offset| (None, insertions(&input, offset)));
        let changed = varied_offsets(&input).map(|offset| (Some(offset), changes(&input, offset)));
        for (offset, variants) in added.into_iter().chain(changed) {
            let mut failing = Vec::new();
            let mut passes = 0;
            for variant in variants {
                match self.run(&variant)? {
                    Run::Fails(taken)
                        if !others.iter().any(|mark| {
                            matches!(mark, Mark::Branches(_)) && mark.is_in(&taken)
                        }) =>
                    {
                        failing.push(taken);
                    }
                    Run::Passes(taken) => {
                        passes += 1;
                        passing_changes.extend((variant.len() == input.len()).then_some(taken));
                    }
                    Run::Fails(_) | Run::Unclear => {}
                }
            }
            // Where nearly any byte will do, the variants all show this bug. Where the byte decides, one that
            // still fails may have hit on another.
            if failing.len() > 3 * passes {
                family.append(&mut failing);
            } else if !failing.is_empty() {
                deciding.extend(offset);
            }
        }
        needed.retain(|&edge| {
            self.is_under_test(edge)
                && family
                    .iter()
                    .all(|taken| self.has_or_has_a_copy(taken, edge))
        });
        self.walk_ranges(&input, &deciding, &mut needed)?;
        let adds_code = |taken: &Edges| {
            taken
                .difference(&edges)
                .any(|&edge| self.is_under_test(edge))
        };
        let has_all_code = |taken: &Edges| taken.is_superset(&needed);
        let only_skips =
            passing_changes.iter().all(adds_code) && passing_changes.iter().any(has_all_code);
        Ok(Path {
            input,
            edges,
            needed,
            only_skips,
        })
    }

    /// An unrolled loop has several copies of a branch, and the position in the input decides which one runs.
    fn has_or_has_a_copy(&self, taken: &Edges, edge: u32) -> bool {
        let is_copy = |&other: &u32| !self.passing.takes(other) && self.are_copies(edge, other);
        taken.contains(&edge) || !self.passing.takes(edge) && taken.iter().any(is_copy)
    }

    pub fn are_copies(&self, one: u32, other: u32) -> bool {
        self.places
            .origin(one)
            .is_some_and(|origin| Some(origin) == self.places.origin(other))
    }

    /// Counts each of these bytes up and down for as long as the input fails. If that leads to a value without
    /// a mark, a whole range fails whatever branch it takes, and the branches are not needed.
    fn walk_ranges(&mut self, input: &[u8], offsets: &[usize], needed: &mut Edges) -> Result<()> {
        let mut runs = 0;
        for (&offset, step) in offsets
            .iter()
            .flat_map(|offset| [(offset, 1), (offset, -1)])
        {
            let mut variant = input.to_vec();
            while runs < WALKED_VALUES && self.mark_of(needed) != Mark::None {
                runs += 1;
                variant[offset] = variant[offset].wrapping_add_signed(step);
                let Run::Fails(mut taken) = self.run(&variant)? else {
                    break;
                };
                taken.retain(|&edge| self.is_under_test(edge));
                if self.mark_of(&taken) == Mark::None {
                    needed.retain(|edge| taken.contains(edge));
                }
            }
        }
        Ok(())
    }

    /// Tries many more variants of an input, so that an edge is not taken for failing-only by chance.
    pub fn challenge(&mut self, input: &[u8]) -> Result<()> {
        let started = Instant::now();
        // Only passes are of interest here, so what earlier inputs leave behind cannot mislead.
        let options = RunOptions {
            reuses_process: true,
            ..self.options_for_variants()
        };
        // The same input gets the same variants on every machine.
        let mut hasher = blake3::Hasher::new();
        let mut random = hasher.update(input).finalize_xof();
        for _ in (0..CHALLENGES).take_while(|_| started.elapsed() < CHALLENGE_TIME) {
            let mut choices = [0; 13];
            random.fill(&mut choices);
            let mut variant = input.to_vec();
            let edits = choices[1..].as_chunks().0.iter();
            for &[kind, high, low, value] in edits.take(usize::from(choices[0] % 3) + 1) {
                let offset = usize::from(u16::from_be_bytes([high, low])) % (variant.len() + 1);
                match (kind % 4, variant.get_mut(offset)) {
                    (0, Some(byte)) => *byte = value,
                    (1, Some(byte)) => *byte ^= 1 << (value % 8),
                    (2, Some(_)) => drop(variant.remove(offset)),
                    _ => variant.insert(offset, value),
                }
            }
            self.run_with(&variant, options)?;
        }
        Ok(())
    }
}

/// The bytes that minimizing had to keep come first, and then filler from all over the input.
fn varied_offsets(input: &[u8]) -> impl Iterator<Item = usize> {
    let (kept, filler): (Vec<_>, Vec<_>) = (0..input.len()).partition(|&at| input[at] != FILLER);
    let spread = |offsets: Vec<usize>, most: usize| {
        let step = offsets.len().div_ceil(most).max(1);
        offsets.into_iter().rev().step_by(step)
    };
    spread(kept, VARIED_BYTES * 3 / 4).chain(spread(filler, VARIED_BYTES / 4))
}

fn changes(input: &[u8], offset: usize) -> Vec<Vec<u8>> {
    let old = input[offset];
    let next = [old.wrapping_add(1), old.wrapping_sub(1)];
    let others = ORDINARY_BYTES.into_iter().filter(|&byte| byte != old);
    let (before, after) = (&input[..offset], &input[offset + 1..]);
    let changed = next
        .into_iter()
        .chain(others)
        .map(|byte| [before, &[byte], after].concat());
    changed.chain([[before, after].concat()]).collect()
}

fn insertions(input: &[u8], offset: usize) -> Vec<Vec<u8>> {
    let (before, after) = input.split_at(offset);
    ORDINARY_BYTES
        .map(|byte| [before, &[byte], after].concat())
        .into()
}
