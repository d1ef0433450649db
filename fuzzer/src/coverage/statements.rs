//! The meter for Python, whose runner counts statements. Files join the report as they are imported.

use anyhow::Result;
use cgfuzz_runner::session::{Purpose, Stop};
use cgfuzz_runner::target::python::SourceFile;
use cgfuzz_runner::{Limits, Session, Target};

use super::meters::{Meter, Started};
use super::report::{Function, Method, Place, Report};

#[derive(Default)]
struct Statements {
    /// By feature.
    places: Vec<Place>,
    files: usize,
    at_startup: Vec<u32>,
}

pub fn start(target: &Target, limits: &Limits) -> Result<Started> {
    let session = Session::start(target, limits.clone(), Purpose::Search)?;
    let (mut meter, mut report) = (Statements::default(), Report::new(Method::Statements));
    meter.declare(&session, &mut report);
    Ok((session, Box::new(meter), report))
}

impl Statements {
    fn places(&self, features: impl Iterator<Item = u32>) -> Vec<Place> {
        let mut places: Vec<_> = features
            .filter_map(|feature| self.places.get(feature as usize).copied())
            .collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    fn add_file(&mut self, source: &SourceFile, report: &mut Report) {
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
                    Function {
                        symbol: function.name.clone(),
                        lines,
                    },
                );
            }
        }
    }
}

impl Meter for Statements {
    fn declare(&mut self, session: &Session, report: &mut Report) {
        if self.places.len() >= session.edges() {
            return;
        }
        let map = session.target().python_lines();
        for source in map.files.iter().skip(self.files) {
            self.add_file(source, report);
        }
        (self.files, self.at_startup) = (map.files.len(), map.at_startup);
    }

    fn startup(&mut self, _: &mut Session, _: &Report) -> Result<Vec<Place>> {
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
