//! `cgfuzz ci`: the whole nightly job over the targets of a `cgfuzz.toml`.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::files;
use cgfuzz_base::secrets::mask;
use cgfuzz_base::text::{printable, printable_lines, shell_word};
use cgfuzz_triage::analysis::Severity;
use cgfuzz_triage::cli::json::Findings;
use cgfuzz_triage::cli::sync::{SyncOptions, show_warnings};
use cgfuzz_triage::cli::{print, print_json, table};
use cgfuzz_triage::gate::{Exit, FailOn, TargetVerdict};
use cgfuzz_triage::remote::{CommonCorpus, IfMissing, Remote};
use cgfuzz_triage::store::{NIGHTLY_STATE, Store};
use serde_json::{Value, json};

use crate::ci::{self, BuildCommands, FinishedJob, JobConfig, TargetConfig, TargetRun};
use crate::engine::StopConditions;
use crate::front::toml::{self, ConfigFile, JobSettings};
use crate::search::TargetKind;

pub(super) const UNLIMITED: Duration = Duration::from_hours(24 * 365);

/// Build, fuzz and triage every target of a repository within one time budget, and write the reports
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cgfuzz init                       write cgfuzz.toml from the harnesses here
  cgfuzz ci --time 1h               red for a new or regressed bug, green for a known one
  cgfuzz ci --time 5m --only png    one target, as in a matrix job
  cgfuzz ci out --time 1h           the harnesses that a build.sh left in out
  cgfuzz ci --time 5m --base main   a pull request: red only for a bug that main does not have
  cgfuzz ci --replay-only           only run what is stored, as a regression test")]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Args {
    /// A folder of built harnesses, such as OSS-Fuzz's $OUT, in place of a configuration
    #[arg(value_name = "DIR", conflicts_with = "config")]
    folder: Option<PathBuf>,
    /// The targets; paths in it are relative to its folder
    #[arg(long, value_name = "FILE", default_value = toml::DEFAULT_FILE)]
    config: PathBuf,
    #[command(flatten)]
    settings: JobSettings,
    /// Only this target; repeatable
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Which findings make the exit status 1, for every target [default: new]
    #[arg(long, value_name = "WHICH")]
    fail_on: Option<FailOn>,
    /// Findings below this severity are listed, and do not fail the job, for every target [default: low]
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    min_severity: Option<Severity>,
    /// For a pull request into REV: search its changed lines first, and fail only for findings that REV does not have
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Do not look for the commit that brought a new finding
    #[arg(long)]
    no_bisect: bool,
    /// Build, re-check the findings and run the corpus, without a search; needs no --time
    #[arg(long)]
    replay_only: bool,
    /// Check the configuration, look for the files and tools that it names, and list its targets; nothing is run
    #[arg(long)]
    check: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sync: SyncOptions,
}

pub fn run(args: &Args) -> Result<Exit> {
    let started = Instant::now();
    let mut console = Console::new();
    let (mut config, home) =
        toml::folder::or_file(args.folder.as_deref(), &args.config, &mut console)?;
    let is_partial = args.select(&mut config.targets)?;
    if args.check {
        enter(&home)?;
        ci::preflight::check(&config.targets, &mut console)?;
        return list(&config, args.json).map(|()| Exit::Passed);
    }
    // A bad URL is reported before the builds start.
    let remote = args.sync.remote.open(IfMissing::Create)?;
    let origin = env::current_dir().context("cannot find the working directory")?;
    enter(&home)?;
    let settings = args.settings_over(config.settings, &origin);
    let time = settings
        .time
        .or(args.replay_only.then_some(UNLIMITED))
        .context("give the job's time with --time, or with `time` in the configuration")?;
    let all_cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let job = JobConfig {
        started,
        time,
        cores: settings.workers.unwrap_or_else(all_cores),
        state: settings.state.unwrap_or_else(|| NIGHTLY_STATE.into()),
        reports: settings.reports.unwrap_or_else(|| "cgfuzz-reports".into()),
        stats: settings.stats,
        targets: config.targets,
        suppressions: config.suppressions,
        is_partial,
        is_replay: args.replay_only,
        source: args.folder.is_none().then(|| toml::source(&args.config)),
        base: args.base.clone(),
        bisects: !args.no_bisect,
    };
    if let Some(remote) = remote.filter(|_| args.base.is_some()) {
        download_corpora(&remote, &job, &mut console)?;
    }
    let finished = ci::run(job, &mut console)?;

    // The report is printed from the user's own directory, so that its paths work from there.
    let home = env::current_dir()?;
    let crashes = files::normalize(finished.store.root());
    let reports = files::normalize(&finished.reports);
    enter(&origin)?;
    report(
        &finished,
        &Store::open(&files::shortest(&crashes))?,
        &files::shortest(&reports),
        started,
        args.json,
    )?;
    enter(&home)?;
    let store = finished.store.clone();
    let exit = finished.acknowledge()?;
    if args.base.is_none() {
        args.sync.send_reported(&store, &mut console)?;
    }
    Ok(exit)
}

/// A pull request's job only reads from the remote, where its findings would turn other machines' jobs red.
fn download_corpora(remote: &Remote, job: &JobConfig, console: &mut Console) -> Result<()> {
    ci::create_state(&job.state)?;
    for target in &job.targets {
        let own = job.state.join("corpus").join(&target.name);
        let folder = target.search.corpus.as_ref().unwrap_or(&own);
        if let Err(error) = CommonCorpus::new(remote, &target.name, folder)?.download() {
            console.warn(&format!(
                "{error}; {} goes on with the inputs that are here",
                target.name
            ));
        }
    }
    show_warnings(remote, console);
    Ok(())
}

pub(super) fn enter(folder: &Path) -> Result<()> {
    env::set_current_dir(folder).with_context(|| format!("cannot enter {}", folder.display()))
}

impl Args {
    /// Applies the command line to the configured targets, and returns whether `--only` left any out.
    fn select(&self, targets: &mut Vec<TargetConfig>) -> Result<bool> {
        let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
        for name in &self.only {
            ensure!(
                names.contains(name),
                "there is no target named {name}; the names are {}",
                names.join(", ")
            );
        }
        targets.retain(|target| self.only.is_empty() || self.only.contains(&target.name));
        for target in targets.iter_mut() {
            let search = &mut target.search;
            search.policy.fail_on = self.fail_on.unwrap_or(search.policy.fail_on);
            search.policy.min_severity = self.min_severity.unwrap_or(search.policy.min_severity);
            if self.replay_only {
                search.stop = StopConditions {
                    iterations: Some(0),
                    ..StopConditions::default()
                };
            }
            search.sync = self.base.is_none().then(|| self.sync.clone());
        }
        Ok(targets.len() < names.len())
    }

    /// Lets the command line override the file. Its paths are relative to `origin`, the user's directory.
    fn settings_over(&self, configured: JobSettings, origin: &Path) -> JobSettings {
        let given = &self.settings;
        let from_here = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| files::shortest(&origin.join(path)))
        };
        JobSettings {
            time: given.time.or(configured.time),
            workers: given.workers.or(configured.workers),
            state: from_here(&given.state).or(configured.state),
            reports: from_here(&given.reports).or(configured.reports),
            stats: from_here(&given.stats).or(configured.stats),
        }
    }
}

fn list(config: &ConfigFile, json: bool) -> Result<()> {
    let command = |target: &TargetConfig| {
        let words: Vec<_> = target
            .arguments
            .iter()
            .map(|word| shell_word(&mask(word)).into_owned())
            .collect();
        let command = match target.kind {
            TargetKind::Program(_) => "run",
            TargetKind::Service(_) => "api",
        };
        format!(
            "cgfuzz {command} --name={} {}",
            target.name,
            words.join(" ")
        )
    };
    let masked = |build: &BuildCommands| {
        build
            .commands
            .iter()
            .map(|command| mask(command))
            .collect::<Vec<_>>()
    };
    if json {
        let describe = |target: &TargetConfig| json!({"name": target.name, "build": masked(&target.build.own), "command": command(target)});
        let targets: Value = config.targets.iter().map(describe).collect();
        return print_json(
            &json!({"format": 1, "build": masked(&config.build), "targets": targets, "suppressions": config.suppressions}),
        );
    }
    let mut lines = masked(&config.build);
    for target in &config.targets {
        lines.extend(
            [format!("# {}", target.name)]
                .into_iter()
                .chain(masked(&target.build.own))
                .chain([command(target)]),
        );
    }
    print(&(printable_lines(&lines.join("\n")) + "\n"))
}

fn target_json(run: &TargetRun, verdict: &TargetVerdict, corpus_size: usize) -> Value {
    let fixed: BTreeSet<_> = verdict.fixed.iter().map(|finding| &finding.id).collect();
    let unchecked: BTreeSet<_> = verdict
        .undecided
        .iter()
        .map(|finding| &finding.id)
        .collect();
    let total = run.recorder.total();
    json!({
        "name": run.config.name, "error": run.error, "problem": verdict.problem, "turns": run.turns,
        "executions": total.map_or(0, |sum| sum.executions), "seconds": total.map_or(0.0, |sum| sum.seconds),
        "coverage": total.map(|sum| sum.coverage), "corpus_size": corpus_size, "pruned": run.pruned,
        "crashes": total.map_or(0, |sum| sum.crashes), "timeouts": total.map_or(0, |sum| sum.timeouts),
        "untriaged": run.untriaged(), "fixed": fixed, "unchecked": unchecked,
        "lines": run.lines.as_ref().and_then(|lines| lines.as_ref().ok()),
    })
}

fn report(
    finished: &FinishedJob,
    store: &Store,
    reports: &Path,
    started: Instant,
    json: bool,
) -> Result<()> {
    let FinishedJob {
        result,
        runs,
        records,
        ..
    } = finished;
    let rows = runs.iter().zip(&result.targets);
    if json {
        let rows = rows.zip(&finished.verdict.targets);
        let Findings { causes, findings } = Findings::new(store, records);
        return print_json(&json!({
            "format": 1, "verdict": result.verdict, "seconds": started.elapsed().as_secs_f64(),
            "executions": result.targets.iter().map(|target| target.executions).sum::<u64>(),
            "targets": rows.map(|((run, row), verdict)| target_json(run, verdict, row.corpus_size)).collect::<Value>(),
            "causes": causes, "findings": findings, "failing": result.failing, "reports": reports.to_string_lossy(),
            "base": finished.past.base_json(&finished.verdict),
        }));
    }
    let width = result
        .targets
        .iter()
        .map(|row| row.name.chars().count())
        .max()
        .unwrap_or(0);
    let lines = rows.map(|(run, row)| {
        let mut total = run.recorder.total().cloned();
        if let Some(total) = &mut total {
            total.stop_reason = None;
            total.corpus_size = row.corpus_size;
        }
        let error = row
            .error
            .as_ref()
            .map(|error| format!("error: {}", error.lines().next().unwrap_or_default()));
        let text = error
            .or(total.map(|total| total.to_string()))
            .unwrap_or_default();
        format!("{:width$}  {}\n", row.name, printable(&text))
    });
    let table = table(store, records);
    let listed = result
        .unreached_changes
        .iter()
        .map(|lines| format!("  {lines}"));
    let history = result.history.iter().cloned().chain(listed);
    let history: String = history
        .map(|line| printable(&line).into_owned() + "\n")
        .collect();
    let reports = reports.to_string_lossy();
    print(&format!(
        "{}\n{table}\n{history}{}; the reports are in {}\n",
        lines.collect::<Vec<_>>().concat(),
        result.verdict,
        printable(&reports)
    ))
}
