//! Tries breakpoints on a binary before a search relies on them, and finds the libraries that do its work.

use std::path::PathBuf;

use cgfuzz_base::error::{Error, Result};

use super::observation::PROBES;
use super::{Fate, Leaks, Limits, Purpose, RunRequest, Session};
use crate::binary::debug_info::with_elf;
use crate::binary::functions::function_bounds;
use crate::breakpoints::{Breakpoints, SearchSites};
use crate::target::{Owner, Target, short_name};

const SEEDS_TRIED: usize = 8;
/// Two ways to run an input differ only if each gives its own result this many times in turn.
const ROUNDS: usize = 8;
/// A library is worth naming if its functions that run are more than this share of the measured ones, by size.
const BUSY_SHARE: f64 = 0.5;

/// All that is compared of two runs.
#[derive(PartialEq, Eq)]
struct Behaviour {
    fate: Option<Fate>,
    status: i32,
    /// Its stderr without digits, since addresses, times and the scratch folder's name differ anyway.
    words: String,
}

fn behaviour(session: &mut Session, input: &[u8]) -> Result<Behaviour> {
    let request = RunRequest {
        log_comparisons: true,
        leaks: Leaks::Never,
        ..RunRequest::traced()
    };
    let stop = session.run_one(input, &request)?;
    let fate = stop.failure.map(|failure| failure.fate);
    let (status, mut words) = match fate {
        None => (session.exit_status(), session.output()),
        Some(_) => (0, String::new()),
    };
    words.retain(|letter| !letter.is_ascii_hexdigit() && !letter.is_whitespace());
    Ok(Behaviour {
        fate,
        status,
        words,
    })
}

fn samples<'a>(seeds: &[&'a [u8]]) -> impl Iterator<Item = &'a [u8]> {
    PROBES
        .into_iter()
        .chain(seeds.iter().copied().take(SEEDS_TRIED))
}

impl Target {
    /// Gives a binary without coverage breakpoints, if it runs as well with them. Otherwise `why_blind` says why
    /// not. The way in which it takes its input must have been chosen.
    pub fn try_breakpoints(&mut self, limits: &Limits, seeds: &[&[u8]]) -> Result<()> {
        let untouched = self.clone();
        self.add_search_sites()?;
        if let Some(sites) = self.search_sites.clone()
            && let Some(problem) = self.problem_with(&sites, &untouched, limits, seeds)?
        {
            self.remove_search_sites();
            self.why_blind = Some(problem.to_owned());
        }
        Ok(())
    }

    fn problem_with(
        &self,
        sites: &SearchSites,
        untouched: &Self,
        limits: &Limits,
        seeds: &[&[u8]],
    ) -> Result<Option<&'static str>> {
        const DIFFERS: &str = "it behaves differently with breakpoints, as a program does that checks its own code or blocks SIGTRAP by a system call";
        let start = |target| Session::start(target, limits.clone(), Purpose::Search);
        let mut plain = start(untouched)?;
        let mut patched = match start(self) {
            Err(Error::Startup { .. }) => return Ok(Some("it does not start with breakpoints")),
            started => started?,
        };
        let mut has_run = false;
        for input in samples(seeds) {
            let expected = behaviour(&mut plain, input)?;
            if matches!(expected.fate, Some(Fate::TimedOut | Fate::OutOfMemory)) {
                break;
            }
            has_run = true;
            let seen = behaviour(&mut patched, input)?;
            let mut differs = seen != expected;
            for _ in 1..ROUNDS {
                differs = differs
                    && behaviour(&mut plain, input)? == expected
                    && behaviour(&mut patched, input)? == seen;
            }
            if differs || patched.is_disturbed_by_breakpoints() {
                return Ok(Some(DIFFERS));
            }
        }
        // A script may start its program only for some inputs.
        let is_refused = has_run && self.wrapper_script.is_none() && !sites.is_planted()?;
        Ok(is_refused.then_some("this system does not let its code be changed"))
    }

    /// The libraries in which much of its work on these inputs happens, and that have no breakpoints. Each is
    /// given as `--library` takes it, the busiest first.
    pub fn busy_libraries(&self, limits: &Limits, seeds: &[&[u8]]) -> Result<Vec<String>> {
        if !self.has_breakpoints() {
            return Ok(Vec::new());
        }
        let mut modules = vec![self.artifact.runnable_path()];
        modules.extend(self.named_libraries()?);
        let measured = modules.len();
        let mut candidates: Vec<_> = self.own_libraries().cloned().collect();
        let mut work = Vec::new();
        // The first round shows which plug-ins the inputs load.
        for round in 0..2 {
            candidates.retain(|library| {
                !modules.contains(library) && self.owner_of(library) != Owner::Platform
            });
            if round > 0 && candidates.is_empty() {
                break;
            }
            modules.append(&mut candidates);
            modules.truncate(SearchSites::MAX_MODULES);
            (work, candidates) = self.work_in(&modules, limits, seeds)?;
        }
        let least = work[..measured].iter().sum::<u64>() as f64 * BUSY_SHARE;
        let mut busy: Vec<_> = work.iter().zip(&modules).skip(measured).collect();
        busy.retain(|&(&size, _)| size as f64 > least);
        busy.sort_by(|one, other| other.cmp(one));
        let name = |(_, library): (_, &PathBuf)| {
            if self.own_libraries().any(|loaded| loaded == library) {
                short_name(library)
            } else {
                library.display().to_string()
            }
        };
        Ok(busy.into_iter().map(name).collect())
    }

    /// For each module, the size of the functions that the inputs enter; and all the libraries that were loaded.
    fn work_in(
        &self,
        modules: &[PathBuf],
        limits: &Limits,
        seeds: &[&[u8]],
    ) -> Result<(Vec<u64>, Vec<PathBuf>)> {
        let mut starts = Vec::new();
        let mut sizes = Vec::new();
        for (number, module) in modules.iter().enumerate() {
            let bounds = with_elf(module, |elf| Some(function_bounds(elf))).unwrap_or_default();
            sizes.extend(bounds.iter().map(|one| (number, one.end - one.start)));
            starts.push((module.clone(), bounds.iter().map(|one| one.start).collect()));
        }
        let mut breakpoints = Breakpoints::new(&self.spec.path, &starts)?;
        let mut target = self.clone();
        target.plant(&breakpoints);
        let mut session = Session::start(&target, limits.clone(), Purpose::Search)?;
        // What start-up has run does not count. A program that is started anew has planted nothing yet.
        let _ = breakpoints.take_hits();
        for input in samples(seeds) {
            if behaviour(&mut session, input)?.fate == Some(Fate::TimedOut) {
                break;
            }
        }
        let mut work = vec![0; modules.len()];
        for (module, size) in breakpoints.take_hits()?.into_iter().map(|hit| sizes[hit]) {
            work[module] += size;
        }
        let mut loaded = breakpoints.loaded_libraries()?;
        loaded.retain(|library| library.is_file());
        Ok((work, loaded))
    }
}
