//! The meter for Python, whose runner counts statements. Files join the report as they are imported.

use anyhow::Result;
use cgfuzz_runner::session::{Purpose, Stop};
use cgfuzz_runner::target::python::SourceFile;
use cgfuzz_runner::{Limits, Session, Target};

use super::meters::{Meter, Started};
use super::report::{CoverageReport, Method, Place, SourceFunction};

#[derive(Default)]
struct StatementMeter {
    /// The line of each of the session's features.
    places: Vec<Place>,
    /// How many files have been added to the report.
    files: usize,
    at_startup: Vec<u32>,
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
            .filter_map(|feature| self.places.get(feature as usize).copied())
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
        for &line in &source.lines {
            report.add_line((file, line));
            self.places.push((file, line));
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
        Ok(self.places(
            session
                .trace()
                .map(|(feature, _)| feature)
                .filter(|_| stop.is_traced),
        ))
    }
}
