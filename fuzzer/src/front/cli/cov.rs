//! `cgfuzz cov`: the source lines that a corpus reaches.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::archives::Archives;
use cgfuzz_base::files::{self, Durability};
use cgfuzz_runner::build::Language;
use cgfuzz_triage::cli::options::TargetOptions;
use cgfuzz_triage::cli::sync::{self, RemoteOptions};
use cgfuzz_triage::cli::{print, print_json};
use cgfuzz_triage::remote::{CommonCorpus, IfMissing};

use crate::corpus;
use crate::coverage::replay::{self, InputSource};
use crate::coverage::{Phase, html, lcov, summary};
use crate::search::seeds_or_archive;

/// This many inputs are tried to find out how the program takes its input.
const INPUTS_FOR_DELIVERY: usize = 4;

/// Show the source lines that a corpus reaches, and the branches that hide the rest
#[derive(Debug, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
#[command(after_help = "\
Example:
  cgfuzz cov --target parser.c --seeds examples --html coverage --lcov coverage.info")]
pub struct Args {
    /// The corpus, only read; --sync first adds the common one to it [default: corpus/NAME]
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// One starting input, literally; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    seed: Vec<OsString>,
    /// Starting inputs, a file, a folder or a zip, whose lines are shown apart; repeatable
    #[arg(long, value_name = "PATH")]
    seeds: Vec<PathBuf>,
    /// Write an LCOV tracefile
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
    /// Write a self-contained report to DIR/index.html
    #[arg(long, value_name = "DIR")]
    html: Option<PathBuf>,
    /// Also count the standard libraries' headers and sources
    #[arg(long)]
    all_files: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteOptions,
    #[command(flatten)]
    pub(super) target: TargetOptions,
}

pub fn run(mut args: Args) -> Result<()> {
    args.target.needs_no_edges = true;
    let path = args.target.target.clone().unwrap_or_default();
    // Code that another build has compiled has no line counters, so the build that is fuzzed is measured.
    let is_alone = args.target.project.over(None).is_none() && args.target.builder.is_none();
    args.target.coverage |= Language::of(&path).is_some() && is_alone;
    if let Some(folder) = &args.html {
        files::check_own_report(&folder.join("index.html"))?;
    }
    let mut console = Console::new();
    if let Some(remote) = args.remote.open(IfMissing::Refuse)? {
        let name = args.target.name().unwrap_or_default();
        let folder = corpus::folder_of(&name, args.corpus.as_deref());
        CommonCorpus::new(&remote, &name, &folder)?.download()?;
        sync::show_warnings(&remote, &mut console);
        ensure!(
            !files::walk(&folder)?.is_empty(),
            "the remote has no corpus for a target named {name}; give the --name that the fuzzers use"
        );
    }
    args.seeds = seeds_or_archive(&args.seeds, &path, &console);
    let mut archives = Archives::default();
    let inputs = args.inputs(&mut archives, &mut console)?;
    let samples = inputs
        .iter()
        .rev()
        .take(INPUTS_FOR_DELIVERY)
        .map(|(_, source)| source.read());
    let samples = samples.collect::<Result<Vec<_>>>()?;
    let subject = args.target.open(
        &mut console,
        &samples.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    )?;
    let report = replay::measure(
        &subject.target,
        &subject.limits,
        &inputs,
        args.all_files,
        &mut |done| {
            console.progress(
                Some(done as f64 / inputs.len() as f64),
                &format!("{done} of {} inputs", inputs.len()),
            );
        },
    )?;
    console.end_progress();

    if let Some(file) = &args.lcov {
        save(&console, file, &lcov::render(&report))?;
    }
    if let Some(folder) = &args.html {
        save(
            &console,
            &folder.join("index.html"),
            &html::render(&report, &path.to_string_lossy())?,
        )?;
    }
    if args.json {
        print_json(&summary::json(&report))
    } else {
        print(&summary::text(&report))
    }
}

impl Args {
    /// The seeds and then the corpus, each from its smallest input up.
    fn inputs(
        &self,
        archives: &mut Archives,
        console: &mut Console,
    ) -> Result<Vec<(Phase, InputSource)>> {
        let literal = |text: &OsString| {
            (
                Phase::Seeds,
                InputSource::Literal(text.as_encoded_bytes().to_vec()),
            )
        };
        let mut inputs: Vec<_> = self.seed.iter().map(literal).collect();
        let usual = corpus::folder_of(&self.target.name().unwrap_or_default(), None);
        let corpus = self
            .corpus
            .as_ref()
            .or(Some(&usual).filter(|usual| usual.exists()));
        let seeds = self.seeds.iter().map(|path| (Phase::Seeds, path));
        for (phase, path) in seeds.chain(corpus.map(|path| (Phase::Fuzzing, path))) {
            let files = if phase == Phase::Seeds {
                archives.seeds(path)?
            } else {
                archives.inputs(path)?
            };
            inputs.extend(
                files
                    .into_iter()
                    .map(|file| (phase, InputSource::File(file))),
            );
        }
        archives
            .warnings
            .iter()
            .for_each(|warning| console.warn(warning));
        ensure!(
            !inputs.is_empty(),
            "there are no inputs in {}; fuzz with `cgfuzz run` first, or give --corpus or --seeds",
            corpus.unwrap_or(&usual).display()
        );
        crate::coverage::inputs::sort(&mut inputs);
        Ok(inputs)
    }
}

pub(super) fn save(console: &Console, path: &Path, text: &str) -> Result<()> {
    // A page of coverage quotes the source, where a secret may be written out.
    let text = cgfuzz_base::secrets::known().mask_results(text);
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    // `files::write` replaces the file, which is wrong for a link, a pipe or a device such as /dev/stdout.
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    } else {
        files::write(path, text.as_bytes(), Durability::Written)?;
    }
    console.note(&format!("wrote {}", path.display()));
    Ok(())
}
