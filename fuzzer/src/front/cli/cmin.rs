//! `cgfuzz cmin`: copies a small set of small inputs with a corpus's coverage.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::archives::Archives;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_base::text::{plural, printable};
use cgfuzz_base::{interrupts, units};
use cgfuzz_runner::Session;
use cgfuzz_runner::session::Purpose;
use cgfuzz_triage::cli::json::Findings;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::sync::{self, RemoteOptions};
use cgfuzz_triage::cli::{findings, print, print_json, table};
use cgfuzz_triage::gate::Exit;
use cgfuzz_triage::pipeline::{Intake, Pipeline, Settings};
use cgfuzz_triage::remote::{Compacted, Compaction, IfMissing, Remote};
use cgfuzz_triage::store::{DEFAULT_DIRECTORY, Record, Store};
use cgfuzz_triage::subject::Subject;

use crate::cmin::{self, Keep, Selection};

const PROGRESS_GAP: Duration = Duration::from_millis(100);

/// Copy a small set of small inputs with the same coverage as a corpus
#[derive(Debug, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
#[command(after_help = "\
Example:
  cgfuzz cmin --target ./fuzz --corpus corpus/fuzz --output small")]
pub struct Args {
    /// The inputs, a folder or a zip, only read; repeatable [default: corpus/<name>, or with --sync the common corpus]
    #[arg(long, value_name = "DIR")]
    corpus: Vec<PathBuf>,
    /// A new or empty folder for the inputs that are kept
    #[arg(long, short, value_name = "DIR", required_unless_present = "sync")]
    output: Option<PathBuf>,
    /// Keep each edge, and not its highest hit count too: fewer files
    #[arg(long)]
    edges_only: bool,
    /// Keep every hit count of each edge, as the search does: more files
    #[arg(long, conflicts_with = "edges_only")]
    all_counts: bool,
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
    remote: RemoteOptions,
    #[command(flatten)]
    pub(super) target: TargetOptions,
}

/// Triage starts at the first input that fails, so that a clean corpus leaves no crash directory.
struct Triage {
    store: Store,
    pipeline: Pipeline,
    intake: Intake,
}

pub fn run(args: &Args) -> Result<Exit> {
    let mut console = Console::new();
    let name = args.target.name().unwrap_or_default();
    let remote = args.remote.open(IfMissing::Refuse)?;
    let compaction = remote
        .as_ref()
        .map(|remote| Compaction::begin(remote, &name))
        .transpose()?;
    remote
        .iter()
        .for_each(|remote| sync::show_warnings(remote, &mut console));
    let mut archives = Archives::default();
    let paths = args.inputs(&name, compaction.as_ref(), &mut archives, &mut console)?;
    let samples: Vec<_> = paths
        .iter()
        .take(4)
        .filter_map(|path| files::read_input(path).ok())
        .collect();
    let subject = args.target.open(
        &mut console,
        &samples.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    )?;
    subject.target.check_searchable()?;
    if let Some(output) = &args.output {
        fs::create_dir_all(output)
            .with_context(|| format!("cannot create {}", output.display()))?;
    }

    let (selection, triage) = args.select(&subject, paths, &mut console)?;
    if let Some(output) = &args.output {
        for (path, _) in &selection.kept {
            let input = files::read_input(path)?;
            files::write(
                &output.join(files::content_name(&input)),
                &input,
                Durability::Written,
            )?;
        }
    }
    let mut found = None;
    if let Some(triage) = triage {
        let outcome = findings::conclude(triage.pipeline, Some(args.triage_time), &mut console)?;
        found = Some((triage.store, outcome.findings));
    }
    let compact = |(remote, compaction)| {
        compact(remote, compaction, &selection, found.as_ref(), &mut console)
    };
    let compacted = remote.as_ref().zip(compaction).map(compact).transpose()?;
    args.report(&selection, found.as_ref(), compacted)?;
    ensure!(
        selection.edges > 0,
        "no input ran to its end with any coverage, so none was kept"
    );
    Ok(Exit::Passed)
}

/// Replaces the remote's corpus with the inputs that were kept.
fn compact(
    remote: &Remote,
    compaction: Compaction,
    selection: &Selection,
    found: Option<&(Store, Vec<Record>)>,
    console: &mut Console,
) -> Result<Compacted> {
    // An input that fails is dropped from the remote's corpus, so its finding must be sent first.
    if let Some((store, _)) = found {
        ensure!(
            sync::send_findings(remote, store, console)?,
            "the common corpus was left as it is"
        );
    }
    ensure!(
        interrupts::count() == 0,
        "interrupted; the common corpus was left as it is"
    );
    let kept = selection.kept.iter().map(|(path, _)| path.clone());
    let compacted = compaction.finish(&kept.collect::<Vec<_>>())?;
    remote.compact_findings()?;
    sync::show_warnings(remote, console);
    Ok(compacted)
}

impl Args {
    fn inputs(
        &self,
        name: &str,
        common: Option<&Compaction>,
        archives: &mut Archives,
        console: &mut Console,
    ) -> Result<Vec<PathBuf>> {
        let default = [crate::corpus::folder_of(name, None)];
        let folders = if self.corpus.is_empty() && common.is_none() {
            &default[..]
        } else {
            &self.corpus
        };
        let mut paths = common.map_or(Ok(Vec::new()), |common| files::walk(common.inputs()))?;
        ensure!(
            common.is_none() || !paths.is_empty(),
            "the remote has no corpus for a target named {name}; give the --name that the fuzzers use"
        );
        for folder in folders {
            let shown = folder.display();
            let real = folder.canonicalize().with_context(|| {
                format!("cannot read the corpus {shown}; name it with --corpus")
            })?;
            let output = self.output.iter().map(|output| ("--output", output));
            for (option, written) in output.chain([("--crashes", &self.crashes)]) {
                let written = std::path::absolute(written).unwrap_or_default();
                let nearest = written
                    .ancestors()
                    .find_map(|path| path.canonicalize().ok())
                    .unwrap_or_default();
                ensure!(
                    !nearest.starts_with(&real),
                    "{option} is within {shown}, which cmin never changes; choose another folder"
                );
            }
            paths.extend(archives.inputs(folder)?);
        }
        archives
            .warnings
            .iter()
            .for_each(|warning| console.warn(warning));
        ensure!(
            !paths.is_empty(),
            "{} holds no inputs; name the corpus with --corpus",
            folders[0].display()
        );
        if let Some(output) = &self.output {
            ensure!(
                files::walk(output)
                    .unwrap_or_default()
                    .iter()
                    .all(|file| files::is_hidden(file, output)),
                "--output {} already holds files; name a new or empty folder",
                output.display()
            );
        }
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
            "the target has no coverage to keep, since {}; build it with `cgfuzz build` or `cgfuzz cc`",
            subject.target.why_blind().unwrap_or("it counts no edges")
        );
        if let Some(problem) = session.leak_check_problem() {
            console.warn(&problem);
        }
        let keep = match (self.edges_only, self.all_counts) {
            (true, _) => Keep::Edges,
            (_, true) => Keep::AllCounts,
            _ => Keep::HighestCounts,
        };
        let total = paths.len();
        let mut shown = Instant::now();
        let mut triage = None;
        let selection = cmin::select(&mut session, paths, keep, &mut |session, stop, done| {
            if session.limits().cancel.is_set() {
                return Err(cgfuzz_base::error::Error::Cancelled);
            } else if shown.elapsed() > PROGRESS_GAP {
                shown = Instant::now();
                console.progress(
                    Some(done as f64 / total as f64),
                    &format!("{done} of {total} inputs"),
                );
            }
            if stop.failure.is_some() && triage.is_none() {
                let store = Store::create(&self.crashes)?;
                let pipeline = Pipeline::start(
                    &store,
                    subject,
                    Settings::new(self.reproduction_attempts, 1),
                )?;
                triage = Some(Triage {
                    intake: pipeline.intake(),
                    store,
                    pipeline,
                });
            }
            triage.as_mut().map_or(Ok(()), |triage| {
                triage.intake.record(session, stop).map(drop)
            })
        })?;
        console.end_progress();
        Ok((selection, triage))
    }

    fn report(
        &self,
        selection: &Selection,
        found: Option<&(Store, Vec<Record>)>,
        compacted: Option<Compacted>,
    ) -> Result<()> {
        let output = self.output.as_ref().map(|output| output.to_string_lossy());
        let bytes = |list: &[(PathBuf, u64)]| list.iter().map(|(_, size)| size).sum::<u64>();
        let kept = selection.kept.len();
        let kept_bytes = bytes(&selection.kept);
        let inputs = kept + selection.dropped.len();
        let input_bytes = kept_bytes + bytes(&selection.dropped);
        if self.json {
            let found = found.map(|(store, records)| Findings::new(store, records));
            let Findings { causes, findings } = found.unwrap_or_default();
            return print_json(&serde_json::json!({
                "format": 1, "inputs": inputs, "input_bytes": input_bytes, "kept": kept, "kept_bytes": kept_bytes,
                "edges": selection.edges, "failed": selection.failed, "output": output,
                "sync": compacted, "causes": causes, "findings": findings,
            }));
        }
        if let Some((store, records)) = found {
            print(&format!(
                "{} failed\n{}",
                plural(selection.failed, "input"),
                table(store, records)
            ))?;
        }
        print(&format!(
            "kept {kept} of {} ({kept_bytes} of {input_bytes} bytes) with all {} in {}\n",
            plural(inputs, "input"),
            plural(selection.edges, "edge"),
            printable(
                output
                    .as_deref()
                    .or(self.remote.sync.as_deref())
                    .unwrap_or_default()
            )
        ))
    }
}
