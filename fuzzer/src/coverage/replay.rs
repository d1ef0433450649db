//! Runs inputs one by one, and fills a report with the lines that they reach.

use std::path::Path;

use anyhow::{Result, ensure};
use cgfuzz_runner::session::{Leaks, RunRequest, Stop};
use cgfuzz_runner::target::Server;
use cgfuzz_runner::{Fate, Limits, Session, Target};

use super::blockers::graph::Graph;
use super::blockers::values::Sampler;
use super::blockers::{self, native};
use super::breakpoints::BreakpointMeter;
use super::inputs::Input;
pub use super::inputs::InputSource;
use super::meters::{self, Meter};
use super::modules::Modules;
use super::report::{CoverageReport, MeasuredInput, Phase};
use super::scope::Scope;

const PREVIEW_BYTES: usize = 96;
/// A target that writes a new library for each input would else be started for ever.
const MAX_RESTARTS: usize = 12;

/// `on_input` is told how many inputs have run.
pub fn measure(
    target: &Target,
    limits: &Limits,
    inputs: &[Input],
    has_runtime_files: bool,
    on_input: &mut dyn FnMut(usize),
) -> Result<CoverageReport> {
    let scope = Scope::new(target, has_runtime_files);
    let wanted = |path: &Path| scope.has(path);
    let request = RunRequest {
        leaks: Leaks::Never,
        ..RunRequest::traced()
    };
    let mut modules = Modules::of(target);
    let mut restarts = 0;
    // A library gets its breakpoints only if it is known at the start, so a new one means to start again.
    'start: loop {
        let can_restart = restarts < MAX_RESTARTS;
        restarts += 1;
        let (mut planted, read) = modules.prepare(target, &wanted)?;
        let mut breakpoints = BreakpointMeter::plant(&mut planted, read)?;
        let has_lines =
            breakpoints.has_lines() || planted.has_lines() || target.plan.server == Server::Python;
        ensure!(has_lines || target.runs_other_code(), without_lines(target));
        let (mut session, mut meter, mut report) = meters::start(&planted, limits, &wanted)?;
        breakpoints.declare(&mut report);
        let mut at_startup = breakpoints.take(None)?;
        for (done, (phase, source)) in inputs.iter().enumerate() {
            // To look only now and then finds several libraries with one restart.
            if (done + 1).is_power_of_two()
                && modules.add(target, breakpoints.loaded()?, can_restart)
            {
                continue 'start;
            }
            let bytes = source.read()?;
            let stop = session.run_one(&bytes, &request)?;
            meter.declare(&session, &mut report);
            let mut places = meter.after(&session, &stop)?;
            places.extend(breakpoints.take(Some(done))?);
            report.add_input(describe(*phase, source, &bytes, &stop), places);
            on_input(report.inputs.len());
        }
        if modules.add(target, breakpoints.loaded()?, can_restart) {
            continue;
        }
        ensure!(has_lines, without_lines(target));
        at_startup.extend(meter.startup(&mut session, &report)?);
        report.add_startup(at_startup);
        meter.finish(&session, &mut report);
        report.left_out.extend_from_slice(modules.left_out());
        let replayed = Replayed {
            target: &planted,
            limits,
            inputs,
            meter: &*meter,
            breakpoints: &breakpoints,
        };
        replayed.add_blockers(session, &mut report);
        return Ok(report);
    }
}

/// What is at hand once all inputs have run.
struct Replayed<'a> {
    target: &'a Target,
    limits: &'a Limits,
    inputs: &'a [Input],
    meter: &'a dyn Meter,
    breakpoints: &'a BreakpointMeter,
}

impl Replayed<'_> {
    fn add_blockers(&self, mut session: Session, report: &mut CoverageReport) {
        let mut graph = Graph::default();
        let modules = self.breakpoints.measured(report);
        let branches = native::add(&mut graph, &modules, report);
        let logged = self.meter.add_flow(&session, &mut graph, report);
        let ranking = graph.rank(&|place| report.is_missed(place));
        blockers::describe(&graph, &ranking, report);
        let mut sampler = Sampler {
            graph: &graph,
            ranking: &ranking,
            inputs: self.inputs,
            report,
        };
        let of_python = sampler.python(&mut session, &logged);
        drop(session);
        // The lines and the blockers are worth having without the values.
        if let Err(error) =
            of_python.and_then(|()| sampler.native(self.target, self.limits, &modules, &branches))
        {
            report
                .blocker_notes
                .push(format!("Not all compared values were read: {error:#}"));
        }
        blockers::prefer_varying(&ranking, report);
    }
}

fn without_lines(target: &Target) -> String {
    format!(
        "the target {} has neither gcov counters nor debug information; build it with -g or --coverage, and do not strip it",
        target.spec.path.display()
    )
}

fn describe(phase: Phase, source: &InputSource, bytes: &[u8], stop: &Stop) -> MeasuredInput {
    let fate = stop
        .failure
        .as_ref()
        .map(|failure| failure.fate)
        .filter(|&fate| fate != Fate::Survived);
    let more = if bytes.len() > PREVIEW_BYTES {
        "…"
    } else {
        ""
    };
    MeasuredInput {
        name: source.name(),
        phase,
        size: bytes.len(),
        preview: format!(
            "{}{more}",
            bytes[..bytes.len().min(PREVIEW_BYTES)].escape_ascii()
        )
        .replace("\\\"", "\""),
        failure: fate.map(|fate| fate.to_string()),
    }
}
