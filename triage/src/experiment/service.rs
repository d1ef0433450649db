//! Runs a case on a service, as one sequence of requests.

use std::time::Instant;

use cgfuzz_base::Cancel;
use cgfuzz_base::error::{Error, Result};
use cgfuzz_http::curl;
use cgfuzz_http::service::{SendOptions, Service, Symptom};
use cgfuzz_runner::session::ReadLog;
use cgfuzz_runner::{Failure, Fate};

use super::{CaseResult, Experiment, Operands, RunOptions, SharedAnalyzer, Trace};
use crate::failure::printed_by_program;
use crate::service::{doubt_about, report_of, shrink};

pub(super) struct ServiceExperiment {
    pub service: Service,
    pub cancel: Cancel,
    pub analyzer: SharedAnalyzer,
}

impl Experiment for ServiceExperiment {
    fn run_case(&mut self, inputs: &[&[u8]], options: RunOptions) -> Result<CaseResult> {
        let sequence = shrink::joined(inputs).map_err(Error::NotASequence)?;
        let mut sending = SendOptions::new(options.timeout);
        sending.is_fresh = !options.is_quick;
        sending.logs_comparisons = options.logs_comparisons;
        let traces = options.traces && self.service.has_lines();
        if traces {
            // Otherwise the agent leaves out the lines that a search has seen.
            self.service.report_all_lines_again();
        }
        let started = Instant::now();
        let run = self.service.run(&sequence, &sending, &self.cancel)?;
        let elapsed = started.elapsed();
        let mut diagnoses = self
            .analyzer
            .diagnose(run.fault.iter().map(report_of).collect());
        for diagnosis in &mut diagnoses {
            diagnosis.text = curl::append(&diagnosis.text, &sequence, self.service.spec());
            let log = run
                .fault
                .iter()
                .map(|fault| Failure::new(Fate::Survived, fault.log.clone()));
            diagnosis.output = printed_by_program(&log.collect::<Vec<_>>());
        }
        let operands = |(left, right): (String, String)| Operands {
            site: None,
            left: left.into(),
            right: right.into(),
        };
        Ok(CaseResult {
            doubt: doubt_about(&sequence, &run),
            fate: run.fault.as_ref().map(|fault| match fault.symptom {
                Symptom::Hung => Fate::TimedOut,
                Symptom::Died(fate) => fate.unwrap_or(Fate::Reported),
                _ => Fate::Survived,
            }),
            diagnoses: diagnoses.into(),
            output: run.fault.map(|fault| fault.log).unwrap_or_default(),
            trace: traces.then(|| Trace {
                buckets: vec![1; run.lines.len()],
                reads: ReadLog::default(),
                edges: run.lines,
                comparisons: run.comparisons.into_iter().map(operands).collect(),
            }),
            elapsed,
            disturbance: None,
        })
    }
}
