//! Writes the harnesses and the evidence of failures. No file that exists is replaced.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use cgfuzz_base::error::Context;
use cgfuzz_base::{files, secrets};
use regex::{NoExpand, Regex};
use serde::Serialize;

use super::Job;
use super::drafter::{DRAFT_PREFIX, Drafter};
use super::search::Found;
use super::vetting::Evidence;

/// Lies in the folder of the harnesses, and has a folder for each failure.
pub const FAILURES_FOLDER: &str = "cgfuzz-failures";

#[derive(Debug, Serialize)]
pub struct Outcome {
    /// Best first.
    pub harnesses: Vec<Written>,
    pub public_functions: usize,
    /// The public functions that no harness reaches.
    pub unreached: Vec<String>,
    pub failures: Vec<Shown>,
    pub drafts_tried: usize,
    pub seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct Written {
    pub path: PathBuf,
    pub calls: Vec<String>,
    /// The library's edges that it has reached.
    pub edges: usize,
    /// Those that no better harness has reached.
    pub new_edges: usize,
    /// The number of public functions that it has reached.
    pub functions: usize,
    /// The options that `cgfuzz run` needs for it, besides `--target`.
    pub options: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Shown {
    pub class: String,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// `library` if a harness that is kept fails so, and `unclear` if the draft may be at fault.
    pub blame: &'static str,
    pub reason: String,
    /// The draft that failed.
    pub harness: PathBuf,
    pub input: PathBuf,
    pub report: PathBuf,
}

/// Fails at the start, and not after all the work, if nothing could be written.
pub fn check_folder(folder: &Path) -> Result<()> {
    let mut above = folder.ancestors().chain([Path::new(".")]);
    let existing = above.find(|path| path.exists()).unwrap_or(folder);
    ensure!(
        existing.is_dir(),
        "{} is a file; give -o a folder for the harnesses",
        existing.display()
    );
    rustix::fs::access(existing, rustix::fs::Access::WRITE_OK).to("write in", existing)?;
    Ok(())
}

pub fn create_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).open(path);
    Ok(file
        .and_then(|mut file| file.write_all(bytes))
        .to("write", path)?)
}

/// `path`, or else the first of `NAME_2`, `NAME_3` and so on that is free.
fn free_path(path: &Path) -> PathBuf {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let numbered = (2..u32::MAX).map(|number| {
        let named = path.with_file_name(format!("{stem}_{number}"));
        named.with_extension(path.extension().unwrap_or_default())
    });
    let mut paths = [path.to_owned()].into_iter().chain(numbered);
    let free = paths.find(|path| path.symlink_metadata().is_err());
    free.unwrap_or_else(|| path.to_owned())
}

pub fn write<D: Drafter>(job: &Job, drafter: &D, mut found: Found<D::Draft>) -> Result<Outcome> {
    let folder = &job.options.output;
    found
        .evidence
        .sort_by_key(|evidence| Reverse((evidence.is_librarys, evidence.diagnosis.severity)));
    let failures = found.evidence.iter();
    let failures = failures
        .map(|evidence| write_evidence(drafter, evidence, folder))
        .collect::<Result<Vec<_>>>()?;
    if found.kept.is_empty() {
        ensure!(!job.progress.is_interrupted(), "interrupted");
        let evidence = failures.first().map_or(String::new(), |shown| {
            format!(
                "\nA failure that may be the library's own ({}) is in {}",
                shown.class,
                shown.report.display()
            )
        });
        bail!(
            "no draft can be kept, of {} tried: {}{evidence}",
            job.progress.tried(),
            drafter.advice()
        );
    }
    fs::create_dir_all(folder).to("create", folder)?;
    let mut harnesses = Vec::new();
    let (mut edges, mut functions) = (HashSet::new(), HashSet::new());
    for (draft, trial) in &found.kept {
        let harness = drafter.harness(draft, folder);
        let path = free_path(&folder.join(&harness.file_name));
        let public = drafter.public_functions(&trial.functions);
        harnesses.push(Written {
            options: drafter.install(&harness, &path)?,
            path,
            calls: harness.calls,
            edges: trial.edges.len(),
            new_edges: trial.gain_over(&edges),
            functions: public.iter().filter(|(_, is_reached)| *is_reached).count(),
        });
        edges.extend(&trial.edges);
        functions.extend(trial.functions.iter().cloned());
    }
    let public = drafter.public_functions(&functions);
    Ok(Outcome {
        harnesses,
        public_functions: public.len(),
        unreached: public
            .into_iter()
            .filter_map(|(name, is_reached)| (!is_reached).then_some(name))
            .collect(),
        failures,
        drafts_tried: job.progress.tried(),
        seconds: job.progress.elapsed().as_secs_f64(),
    })
}

fn write_evidence<D: Drafter>(
    drafter: &D,
    evidence: &Evidence<D::Draft>,
    output: &Path,
) -> Result<Shown> {
    let diagnosis = &evidence.diagnosis;
    let folder = free_path(&output.join(FAILURES_FOLDER).join(&diagnosis.id));
    fs::create_dir_all(&folder).to("create", &folder)?;
    let harness = drafter.harness(&evidence.draft, &folder);
    let file = diagnosis.file.as_deref().map(Path::new);
    let shown = Shown {
        class: diagnosis.class.clone(),
        function: diagnosis.function.clone(),
        file: file.map(|file| files::shortest(file).to_string_lossy().into_owned()),
        line: diagnosis.line,
        blame: if evidence.is_librarys {
            "library"
        } else {
            "unclear"
        },
        reason: evidence.reason.clone(),
        harness: folder.join(&harness.file_name),
        input: folder.join("input"),
        report: folder.join("report.txt"),
    };
    let source = diagnosis.source.as_deref().unwrap_or_default();
    let report = format!(
        "{}\nBlame: {}, since {}.\n\n{source}\n{}",
        diagnosis.message, shown.blame, shown.reason, diagnosis.text
    );
    // In its trial the draft had another file, with the same lines.
    let in_trial = Regex::new(&format!(r"[^\s(]*{DRAFT_PREFIX}_\d+\.\w+"))?;
    let report = in_trial.replace_all(&report, NoExpand(&shown.harness.to_string_lossy()));
    drafter.install(&harness, &shown.harness)?;
    create_file(&shown.input, &evidence.input)?;
    create_file(&shown.report, secrets::mask(&report).as_bytes())?;
    Ok(shown)
}
