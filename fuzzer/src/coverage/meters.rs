//! The ways in which a running target counts its own lines.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result};
use cgfuzz_runner::session::{Purpose, RunRequest, Stop};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Limits, Session, Target};

use super::blockers::gcov;
use super::blockers::graph::Graph;
use super::blockers::python::Sites;
use super::report::{CoverageReport, Method, Place, SourceFunction};

const FLOW_FROM_NOTES: &str = "Some blockers are from gcov's notes, which show no values, and no callees but by their \
    names in the source. Build with -g too, and link dynamically.";

/// Turns what a session reports of an input into source lines.
pub trait Meter {
    /// Adds to the report the files that the target has loaded since it started.
    fn declare(&mut self, _: &Session, _: &mut CoverageReport) {}

    /// The lines that ran before the first input. It is asked once, after the last.
    fn startup(&mut self, session: &mut Session, report: &CoverageReport) -> Result<Vec<Place>>;

    /// The lines of the input that just ran.
    fn after(&mut self, session: &Session, stop: &Stop) -> Result<Vec<Place>>;

    /// Adds to the report what it knows besides lines. It is called once, at the end.
    fn finish(&self, _: &Session, _: &mut CoverageReport) {}

    /// Adds the control flow of its files that the graph does not have yet. Returns the comparisons that the
    /// session can log for it.
    fn add_flow(&self, _: &Session, _: &mut Graph, _: &mut CoverageReport) -> Sites {
        Sites::new()
    }
}

/// A started target, and a report that has its lines declared and none reached.
pub type Started = (Session, Box<dyn Meter>, CoverageReport);

/// Starts the target under its own meter. Breakpoints measure what that leaves.
pub fn start(target: &Target, limits: &Limits, wanted: &dyn Fn(&Path) -> bool) -> Result<Started> {
    if let Some(python) = target.with_python_lines()? {
        super::statements::start(&python, limits)
    } else if target.has_lines() {
        start_gcov(target, limits, wanted)
    } else {
        let session = Session::start(target, limits.clone(), Purpose::Search)?;
        let report = CoverageReport::new(Method::Breakpoints);
        Ok((session, Box::new(NoCounters), report))
    }
}

struct Gcov {
    /// The source line for each of the session's line indices; `None` if its file is not wanted.
    places: Vec<Option<Place>>,
    /// The arcs that inputs took. Only a target without edge counters reports them.
    arcs: HashSet<u32>,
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
    Ok((
        session,
        Box::new(Gcov {
            places,
            arcs: HashSet::new(),
        }),
        report,
    ))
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
        let features = || {
            let trace = session
                .trace()
                .filter(|_| stop.is_traced || stop.is_rejected);
            trace.map(|(feature, _)| feature)
        };
        if !session.target().has_edges() {
            let first_arc = self.places.len() as u32;
            self.arcs
                .extend(features().filter_map(|feature| feature.checked_sub(first_arc)));
        }
        Ok(self.places(features()))
    }

    fn add_flow(&self, session: &Session, graph: &mut Graph, report: &mut CoverageReport) -> Sites {
        let map = session.line_map().filter(|_| !self.arcs.is_empty());
        if map.is_some_and(|map| gcov::add(graph, map, &self.places, &self.arcs, report)) {
            report.blocker_notes.push(FLOW_FROM_NOTES.to_owned());
        }
        Sites::new()
    }
}

/// Stands in for the meter of a target that counts no lines itself.
struct NoCounters;

impl Meter for NoCounters {
    fn startup(&mut self, _: &mut Session, _: &CoverageReport) -> Result<Vec<Place>> {
        Ok(Vec::new())
    }

    fn after(&mut self, _: &Session, _: &Stop) -> Result<Vec<Place>> {
        Ok(Vec::new())
    }
}
