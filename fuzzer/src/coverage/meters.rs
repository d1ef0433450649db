//! The ways to learn which lines a running target reaches.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use cgfuzz_runner::breakpoints::Breakpoints;
use cgfuzz_runner::session::{Purpose, RunRequest, Stop};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Limits, Session, Target};

use super::debug_lines;
use super::report::{CoverageReport, Method, Place, SourceFunction};

/// Turns what a session reports of an input into source lines.
pub trait Meter {
    /// Adds to the report the files that the target has loaded since it started.
    fn declare(&mut self, _: &Session, _: &mut CoverageReport) {}

    /// The lines that ran before the first input. It is asked once, after the last.
    fn startup(&mut self, session: &mut Session, report: &CoverageReport) -> Result<Vec<Place>>;

    /// The lines of the input that just ran.
    fn after(&mut self, session: &Session, stop: &Stop) -> Result<Vec<Place>>;
}

/// A started target, and a report that has its lines declared and none reached.
pub type Started = (Session, Box<dyn Meter>, CoverageReport);

/// Starts the target under the most exact meter that it allows.
pub fn start(target: &Target, limits: &Limits, wanted: &dyn Fn(&Path) -> bool) -> Result<Started> {
    if let Some(python) = target.with_python_lines()? {
        super::statements::start(&python, limits)
    } else if target.has_lines() {
        start_gcov(target, limits, wanted)
    } else {
        start_breakpoints(target, limits, wanted)
    }
}

struct Gcov {
    /// The source line for each of the session's line indices; `None` if its file is not wanted.
    places: Vec<Option<Place>>,
}

fn start_gcov(target: &Target, limits: &Limits, wanted: &dyn Fn(&Path) -> bool) -> Result<Started> {
    let session = Session::start(target, limits.clone(), Purpose::Search)?;
    let map = session.line_map().context("the target has no gcov lines")?;
    let mut report = CoverageReport::new(Method::Gcov);
    let files: Vec<_> = map
        .files
        .iter()
        .map(|file| wanted(&file.path).then(|| report.add_file(&file.path)))
        .collect();
    let place = |line: &cgfuzz_runner::gcov::Line| Some((files[line.file as usize]?, line.number));
    let places: Vec<_> = map.lines.iter().map(place).collect();
    places
        .iter()
        .flatten()
        .for_each(|&place| report.add_line(place));
    for function in &map.functions {
        if let Some(start) = place(&function.start) {
            report.add_function(
                start,
                SourceFunction {
                    symbol: function.name.clone(),
                    lines: function.lines.clone(),
                },
            );
        }
    }
    Ok((session, Box::new(Gcov { places }), report))
}

impl Gcov {
    fn places(&self, features: impl Iterator<Item = u32>) -> Vec<Place> {
        features
            .filter_map(|feature| *self.places.get(feature as usize)?)
            .collect()
    }
}

impl Meter for Gcov {
    fn startup(&mut self, session: &mut Session, report: &CoverageReport) -> Result<Vec<Place>> {
        if session.target().plan.server == Server::Linked {
            return Ok(self.places(session.startup_lines().iter().copied()));
        }
        // Without our runtime, counters are written only at exit, so an empty input stands in for start-up.
        let stop = session.run_one(b"", &RunRequest::traced())?;
        Ok(self
            .after(session, &stop)?
            .into_iter()
            .filter(|&place| report.is_reached(place))
            .collect())
    }

    fn after(&mut self, session: &Session, stop: &Stop) -> Result<Vec<Place>> {
        Ok(self.places(
            session
                .trace()
                .map(|(feature, _)| feature)
                .filter(|_| stop.is_traced),
        ))
    }
}

/// The meter for a program without counters: each breakpoint fires once, at the first input to
/// reach it.
struct BreakpointMeter {
    breakpoints: Breakpoints,
    /// The source lines of each breakpoint, indexed by its number.
    places: Vec<Vec<Place>>,
    at_startup: Vec<Place>,
}

fn start_breakpoints(
    target: &Target,
    limits: &Limits,
    wanted: &dyn Fn(&Path) -> bool,
) -> Result<Started> {
    let mut report = CoverageReport::new(Method::Breakpoints);
    let mut modules = Vec::new();
    let mut places = Vec::new();
    for module in std::iter::once(&target.artifact.program).chain(&target.artifact.libraries) {
        let statements = debug_lines::read(module, wanted, &mut report).with_context(|| {
            format!(
                "cannot read the debug information of {}; build it again",
                module.display()
            )
        })?;
        if !statements.is_empty() {
            modules.push((module.clone(), statements.keys().copied().collect()));
            places.extend(statements.into_values());
        }
    }
    ensure!(
        !places.is_empty(),
        "the target {} has neither gcov counters nor debug information; build it with -g or --coverage, and do not strip it",
        target.spec.path.display()
    );
    let mut target = target.clone();
    let mut meter = BreakpointMeter {
        breakpoints: Breakpoints::plant(&mut target, &modules)?,
        places,
        at_startup: Vec::new(),
    };
    let session = Session::start(&target, limits.clone(), Purpose::Search)?;
    meter.at_startup = meter.take()?;
    Ok((session, Box::new(meter), report))
}

impl BreakpointMeter {
    fn take(&mut self) -> Result<Vec<Place>> {
        Ok(self
            .breakpoints
            .take_hits()?
            .into_iter()
            .flat_map(|hit| &self.places[hit])
            .copied()
            .collect())
    }
}

impl Meter for BreakpointMeter {
    fn startup(&mut self, _: &mut Session, _: &CoverageReport) -> Result<Vec<Place>> {
        Ok(std::mem::take(&mut self.at_startup))
    }

    fn after(&mut self, _: &Session, _: &Stop) -> Result<Vec<Place>> {
        self.take()
    }
}
