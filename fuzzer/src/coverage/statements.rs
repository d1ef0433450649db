//! The meter for Python, whose runner counts statements and branches. Files join the report as they are imported.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use anyhow::Result;
use cgfuzz_runner::session::{Purpose, Stop};
use cgfuzz_runner::target::python::SourceFile;
use cgfuzz_runner::{Limits, Session, Target};

use super::blockers::graph::Graph;
use super::blockers::python::{self, Sites};
use super::meters::{Meter, Started};
use super::report::{CoverageReport, LeftOut, Method, Place, SourceFunction};

const WITHOUT_PROBES: &str = "it ran without probes, as code does that comes from `exec`, a zip file, a .pyc file or a custom loader";

#[derive(Default)]
struct StatementMeter {
    /// The line of each of the session's features; `None` for one that is a way out of a decision.
    places: Vec<Option<Place>>,
    /// How many inputs have reached each feature.
    inputs: HashMap<u32, u32>,
    decisions: Vec<Decision>,
    /// How many files have been added to the report.
    files: usize,
    at_startup: Vec<u32>,
    /// The control flow of each file, by its index in the report.
    flows: BTreeMap<usize, String>,
}

struct Decision {
    place: Place,
    /// Tells it from the other decisions on its line.
    number: usize,
    ways: Range<u32>,
}

pub fn start(target: &Target, limits: &Limits) -> Result<Started> {
    let session = Session::start(target, limits.clone(), Purpose::Search)?;
    let mut meter = StatementMeter::default();
    let mut report = CoverageReport::new(Method::Statements);
    meter.declare(&session, &mut report);
    Ok((session, Box::new(meter), report))
}

impl StatementMeter {
    fn places(&self, features: impl Iterator<Item = u32>) -> Vec<Place> {
        let mut places: Vec<_> = features
            .filter_map(|feature| *self.places.get(feature as usize)?)
            .collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    fn add_file(&mut self, source: &SourceFile, report: &mut CoverageReport) {
        if source.lines.is_empty() {
            return;
        }
        let file = report.add_file(&source.path);
        self.flows.insert(file, source.flow.clone());
        for &line in &source.lines {
            let place = (line != 0).then_some((file, line));
            if let Some(place) = place {
                report.add_line(place);
            }
            self.places.push(place);
        }
        let listed: BTreeSet<_> = source
            .lines
            .iter()
            .copied()
            .filter(|&line| line != 0)
            .collect();
        let mut on_line = HashMap::new();
        for decision in &source.decisions {
            // LCOV's tools want each branch on a line that is listed, so one within a long statement goes to its start.
            let line = *listed
                .range(..=decision.line)
                .next_back()
                .unwrap_or(&decision.line);
            let earlier = on_line.entry(line).or_insert(0);
            self.decisions.push(Decision {
                place: (file, line),
                number: *earlier,
                ways: decision.ways.clone(),
            });
            *earlier += 1;
        }
        for function in &source.functions {
            // The `def` line runs when the function is defined, not when it is called.
            let body = function.first_line + 1..=function.last_line;
            let lines = source
                .lines
                .iter()
                .copied()
                .filter(|line| body.contains(line))
                .collect();
            if !body.is_empty() {
                report.add_function(
                    (file, function.first_line),
                    SourceFunction {
                        symbol: function.name.clone(),
                        lines,
                    },
                );
            }
        }
    }
}

impl Meter for StatementMeter {
    fn declare(&mut self, session: &Session, report: &mut CoverageReport) {
        if self.places.len() >= session.edges() {
            return;
        }
        let map = session.target().python_lines();
        for source in map.files.iter().skip(self.files) {
            self.add_file(source, report);
        }
        self.files = map.files.len();
        self.at_startup = map.at_startup;
    }

    fn startup(&mut self, _: &mut Session, _: &CoverageReport) -> Result<Vec<Place>> {
        Ok(self.places(self.at_startup.iter().copied()))
    }

    fn after(&mut self, session: &Session, stop: &Stop) -> Result<Vec<Place>> {
        let trace = session
            .trace()
            .filter(|_| stop.is_traced || stop.is_rejected);
        let features: Vec<_> = trace.map(|(feature, _)| feature).collect();
        for &feature in &features {
            *self.inputs.entry(feature).or_default() += 1;
        }
        Ok(self.places(features.into_iter()))
    }

    fn add_flow(&self, _: &Session, graph: &mut Graph, report: &mut CoverageReport) -> Sites {
        python::add(graph, &self.flows, report)
    }

    fn finish(&self, session: &Session, report: &mut CoverageReport) {
        for path in session.target().python_lines().unmeasured {
            report.left_out.push(LeftOut::file(&path, WITHOUT_PROBES));
        }
        let at_startup: BTreeSet<_> = self.at_startup.iter().copied().collect();
        // As for a line, a way that only start-up took counts once.
        let count = |way| {
            self.inputs
                .get(&way)
                .copied()
                .unwrap_or(at_startup.contains(&way).into())
        };
        for decision in &self.decisions {
            let counts: Vec<_> = decision.ways.clone().map(count).collect();
            report.add_branches(decision.place, decision.number, &counts);
        }
    }
}
