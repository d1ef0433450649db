//! Runs inputs one by one, and fills a report with the lines that they reach.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cgfuzz_base::files;
use cgfuzz_runner::session::{Leaks, RunRequest};
use cgfuzz_runner::{Fate, Limits, Target};
use cgfuzz_triage::analysis::{is_engine_file, is_runtime_file};

use super::meters;
use super::report::{CoverageReport, MeasuredInput, Phase};

const PREVIEW_BYTES: usize = 96;

/// An input that is read only when its turn comes, since a corpus can be larger than memory.
pub enum InputSource {
    Literal(Vec<u8>),
    File(PathBuf),
}

impl InputSource {
    pub fn read(&self) -> Result<Vec<u8>> {
        match self {
            Self::Literal(bytes) => Ok(bytes.clone()),
            Self::File(path) => Ok(files::read_input(path)?),
        }
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Literal(bytes) => bytes.len() as u64,
            Self::File(path) => path.metadata().map_or(0, |found| found.len()),
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Literal(_) => "--seed".to_owned(),
            Self::File(path) => path.to_string_lossy().into_owned(),
        }
    }
}

/// `on_input` is told how many inputs have run.
pub fn measure(
    target: &Target,
    limits: &Limits,
    inputs: &[(Phase, InputSource)],
    has_runtime_files: bool,
    on_input: &mut dyn FnMut(usize),
) -> Result<CoverageReport> {
    let wanted = |path: &Path| {
        let path = path.to_string_lossy();
        !is_engine_file(&path) && (has_runtime_files || !is_runtime_file(&path))
    };
    let (mut session, mut meter, mut report) = meters::start(target, limits, &wanted)?;
    let request = RunRequest {
        leaks: Leaks::Never,
        ..RunRequest::traced()
    };
    for (phase, source) in inputs {
        let bytes = source.read()?;
        let stop = session.run_one(&bytes, &request)?;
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
        let input = MeasuredInput {
            name: source.name(),
            phase: *phase,
            size: bytes.len(),
            preview: format!(
                "{}{more}",
                bytes[..bytes.len().min(PREVIEW_BYTES)].escape_ascii()
            )
            .replace("\\\"", "\""),
            failure: fate.map(|fate| fate.to_string()),
        };
        meter.declare(&session, &mut report);
        report.add_input(input, meter.after(&session, &stop)?);
        on_input(report.inputs.len());
    }
    let at_startup = meter.startup(&mut session, &report)?;
    report.add_startup(at_startup);
    Ok(report)
}
