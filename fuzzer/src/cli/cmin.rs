//! `cgfuzz cmin`: copies a small set of small inputs with a corpus's coverage.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgfuzz_runner::Session;
use cgfuzz_runner::session::Purpose;
use cgfuzz_triage::cli::console::Console;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::{Exit, findings, print, print_json, units};
use cgfuzz_triage::files::{self, Durability};
use cgfuzz_triage::pipeline::{Intake, Pipeline, Settings};
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Record, Store};
use cgfuzz_triage::subject::Subject;
use cgfuzz_triage::text::{plural, printable};

use crate::cmin::{self, Keep, Selection};

const PROGRESS_GAP: Duration = Duration::from_millis(100);

/// Copy a small set of small inputs with the same coverage as a corpus
#[derive(Debug, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
#[command(after_help = "\
Example:
  cgfuzz cmin --target ./fuzz --corpus corpus/fuzz --output small")]
pub struct Args {
    /// The inputs, which are only read; repeatable [default: corpus/<name>]
    #[arg(long, value_name = "DIR")]
    corpus: Vec<PathBuf>,
    /// A new or empty folder for the inputs that are kept
    #[arg(long, short, value_name = "DIR")]
    output: PathBuf,
    /// Keep each edge, but not each of its hit counts: fewer files
    #[arg(long)]
    edges_only: bool,
    /// The crash directory, for inputs that fail
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIRECTORY)]
    crashes: PathBuf,
    /// Replays of each finding
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    reproduction_attempts: u32,
    /// How long triage of the inputs that fail may take
    #[arg(long, value_name = "D", default_value = "60", value_parser = units::duration)]
    triage_time: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOptions,
}

/// Started by the first input that fails, so that a clean corpus leaves no crash directory.
struct Triage {
    store: Store,
    pipeline: Pipeline,
    intake: Intake,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let name = args.target.name().unwrap_or_default();
    let paths = args.inputs(&name)?;
    let samples: Vec<_> = paths.iter().take(4).filter_map(|path| files::read_input(path).ok()).collect();
    let subject = args.target.open(&mut console, &samples.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
    subject.target.check_searchable()?;
    fs::create_dir_all(&args.output).with_context(|| format!("cannot create {}", args.output.display()))?;

    let (selection, triage) = args.select(&subject, paths, &mut console)?;
    for (path, _) in &selection.kept {
        let input = files::read_input(path)?;
        files::write(&args.output.join(files::content_name(&input)), &input, Durability::Written)?;
    }
    let mut found = None;
    if let Some(Triage { store, pipeline, .. }) = triage {
        found = Some((store, findings::conclude(pipeline, Some(args.triage_time), &mut console)?.findings));
    }
    args.report(&selection, found.as_ref())?;
    ensure!(selection.edges > 0, "no input ran to its end with any coverage, so none was kept");
    Ok(Exit::Passed)
}

impl Args {
    fn inputs(&self, name: &str) -> Result<Vec<PathBuf>> {
        let default = [Path::new("corpus").join(name)];
        let folders = if self.corpus.is_empty() { &default[..] } else { &self.corpus };
        let mut paths = Vec::new();
        for folder in folders {
            let shown = folder.display();
            let real = folder
                .canonicalize()
                .with_context(|| format!("cannot read the corpus {shown}; name it with --corpus"))?;
            for (option, written) in [("--output", &self.output), ("--crashes", &self.crashes)] {
                let written = std::path::absolute(written).unwrap_or_default();
                let nearest =
                    written.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
                ensure!(
                    !nearest.starts_with(&real),
                    "{option} is within {shown}, which cmin never changes; choose another folder"
                );
            }
            paths.extend(files::walk(folder)?);
        }
        ensure!(!paths.is_empty(), "{} holds no inputs; name the corpus with --corpus", folders[0].display());
        ensure!(
            files::walk(&self.output).unwrap_or_default().is_empty(),
            "--output {} already holds files; name a new or empty folder",
            self.output.display()
        );
        Ok(paths)
    }

    fn select(
        &self,
        subject: &Subject,
        paths: Vec<PathBuf>,
        console: &mut Console,
    ) -> Result<(Selection, Option<Triage>)> {
        let mut session = Session::start(&subject.target, subject.limits.clone(), Purpose::Search)?;
        ensure!(
            subject.target.has_edges() || session.edges() > 0,
            "the target has no coverage to keep; build it with `cgfuzz build` or `cgfuzz cc`"
        );
        let keep = if self.edges_only { Keep::Edges } else { Keep::EdgesAndCounts };
        let (total, mut shown, mut triage) = (paths.len(), Instant::now(), None);
        let selection = cmin::select(&mut session, paths, keep, &mut |session, stop, done| {
            if session.limits().cancel.is_set() {
                return Err(cgfuzz_runner::Error::Cancelled.into());
            } else if shown.elapsed() > PROGRESS_GAP {
                shown = Instant::now();
                console.progress(Some(done as f64 / total as f64), &format!("{done} of {total} inputs"));
            }
            if stop.failure.is_some() && triage.is_none() {
                let store = Store::create(&self.crashes)?;
                let pipeline =
                    Pipeline::start(&store, subject, Settings::new(self.reproduction_attempts, 1))?;
                triage = Some(Triage { intake: pipeline.intake(), store, pipeline });
            }
            triage.as_mut().map_or(Ok(()), |triage| triage.intake.record(session, stop).map(drop))
        })?;
        console.end_progress();
        Ok((selection, triage))
    }

    fn report(&self, selection: &Selection, found: Option<&(Store, Vec<Record>)>) -> Result<()> {
        let bytes = |list: &[(PathBuf, u64)]| list.iter().map(|(_, size)| size).sum::<u64>();
        let (kept, kept_bytes) = (selection.kept.len(), bytes(&selection.kept));
        let (inputs, input_bytes) = (kept + selection.dropped.len(), kept_bytes + bytes(&selection.dropped));
        if self.json {
            return print_json(&serde_json::json!({
                "format": 1, "inputs": inputs, "input_bytes": input_bytes, "kept": kept, "kept_bytes": kept_bytes,
                "edges": selection.edges, "failed": selection.failed, "output": self.output.to_string_lossy(),
                "findings": found.map(|(store, records)| findings::to_json(store, records)).unwrap_or_default(),
            }));
        }
        if let Some((store, records)) = found {
            print(&format!(
                "{} failed\n{}",
                plural(selection.failed, "input"),
                findings::table(store, records)
            ))?;
        }
        print(&format!(
            "kept {kept} of {} ({kept_bytes} of {input_bytes} bytes) with all {} in {}\n",
            plural(inputs, "input"),
            plural(selection.edges, "edge"),
            printable(&self.output.to_string_lossy())
        ))
    }
}
