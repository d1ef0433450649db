//! The flags that describe a search, and the plain options that they become.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cgfuzz_base::files::MAX_INPUT;
use cgfuzz_base::units;
use cgfuzz_triage::cli::options::{TargetOptions, TriageOptions, memory_limit};
use cgfuzz_triage::cli::service::ServiceOptions;
use cgfuzz_triage::cli::verdict::HealthOptions;
use cgfuzz_triage::subject;
use clap::builder::PossibleValue;

use crate::engine::{StopConditions, Technique};
use crate::search::{ApiOptions, InputOptions, ProgramOptions, SearchOptions};

// Every option here, the flattened ones too, is also a key of a target in `cgfuzz.toml`.
#[derive(Debug, Clone, clap::Args)]
#[command(mut_arg("target", |target| target.required(true)))]
pub struct ProgramFlags {
    /// Parallel workers, or `auto`
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::workers)]
    workers: usize,
    /// Seed of the random choices; timing also steers the search [default: random]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    #[command(flatten)]
    pub target: TargetOptions,
    /// Also run each input with a new set of edges on this slower build: a program, or for a source
    /// file a list of sanitizers; repeatable
    #[arg(long, value_name = "BUILD", help_heading = "Target")]
    check: Vec<PathBuf>,
    #[command(flatten)]
    inputs: InputFlags,
    #[command(flatten)]
    search: SearchFlags,
}

impl ProgramFlags {
    pub fn into_options(self) -> (ProgramOptions, SearchOptions) {
        let search = SearchOptions {
            workers: self.workers,
            rng_seed: self.rng_seed,
            corpus: self.inputs.corpus.clone(),
            ..self.search.into()
        };
        let program = ProgramOptions {
            target: self.target,
            checks: self.check,
            inputs: self.inputs.into(),
        };
        (program, search)
    }
}

// Every option here, the flattened ones too, is also a key of a service in `cgfuzz.toml`.
#[derive(Debug, Clone, clap::Args)]
#[command(mut_arg("url", |url| url.required(true)))]
pub struct ApiFlags {
    /// The description: OpenAPI 3.0 or 3.1, or Swagger 2, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    spec: PathBuf,
    /// Leave operations out, by id, method, path or 'METHOD PATH'; a final * stands for any rest; repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Make it a finding when a reply's status, media type or JSON breaks the description
    #[arg(long)]
    check_replies: bool,
    /// The service's name in the corpus folder and the records [default: from the description's path]
    #[arg(long, value_parser = subject::check_name)]
    name: Option<String>,
    /// Seed of the random choices; timing also steers the search [default: random]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// The corpus, read and written, so that the same command resumes [default: corpus/NAME]
    #[arg(long, value_name = "DIR")]
    corpus: Option<PathBuf>,
    /// Starting sequences, a file, a folder or a zip; only read; repeatable
    #[arg(long, value_name = "PATH")]
    seeds: Vec<PathBuf>,
    /// Tokens for strings, in libFuzzer's and AFL's syntax; repeatable
    #[arg(long, value_name = "FILE")]
    dict: Vec<PathBuf>,
    #[command(flatten)]
    service: ServiceOptions,
    /// The environment variable that holds an API key, which goes where the description says
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// For the Python agent: measure these packages or modules [default: the code below the working directory]
    #[arg(
        long,
        value_name = "MODULES",
        value_delimiter = ',',
        requires = "start"
    )]
    instrument: Vec<String>,
    /// Limit for one request [default: 5]
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    timeout: Option<Duration>,
    /// Limit for each process of a started service
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = memory_limit)]
    memory_limit: u64,
    /// Pass over frames whose function or file matches this glob; repeatable
    #[arg(long, value_name = "PATTERN")]
    ignore_frame: Vec<String>,
    #[command(flatten)]
    search: SearchFlags,
}

impl ApiFlags {
    pub fn into_options(self) -> (ApiOptions, SearchOptions) {
        let search = SearchOptions {
            rng_seed: self.rng_seed,
            corpus: self.corpus,
            ..self.search.into()
        };
        let api = ApiOptions {
            name: self
                .name
                .unwrap_or_else(|| subject::default_name(&self.spec)),
            description: self.spec,
            excluded: self.exclude,
            checks_replies: self.check_replies,
            seeds: self.seeds,
            dictionaries: self.dict,
            service: self.service,
            api_key_variable: self.api_key_env,
            instrumented_modules: self.instrument,
            timeout: self.timeout,
            memory_limit: self.memory_limit,
            ignored_frames: self.ignore_frame,
        };
        (api, search)
    }
}

/// What the search starts from.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// One starting input, literally; repeatable
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    seed: Vec<OsString>,
    /// Starting inputs, a file, a folder or a zip; only read; repeatable [default: NAME_seed_corpus.zip beside
    /// the target]
    #[arg(long, value_name = "PATH")]
    seeds: Vec<PathBuf>,
    /// The corpus, read and written, so that the same command resumes [default: corpus/NAME]
    #[arg(long, value_name = "DIR")]
    pub corpus: Option<PathBuf>,
    /// The longest input [default: 4096, or the longest seed]
    #[arg(long, value_name = "SIZE", value_parser = input_size)]
    max_input_size: Option<usize>,
    /// Tokens, in libFuzzer's and AFL's syntax; repeatable [default: NAME.dict beside the target]
    #[arg(long, value_name = "FILE")]
    dict: Vec<PathBuf>,
    /// The syntax of valid inputs, in EBNF or in Nautilus's JSON
    #[arg(long, value_name = "FILE")]
    grammar: Option<PathBuf>,
    /// Techniques to leave out, to measure what they bring
    #[arg(long, value_name = "LIST", value_delimiter = ',', hide = true)]
    disable: Vec<Technique>,
}

impl From<InputFlags> for InputOptions {
    fn from(flags: InputFlags) -> Self {
        Self {
            literal_seeds: flags.seed,
            seed_paths: flags.seeds,
            max_size: flags.max_input_size,
            dictionaries: flags.dict,
            grammar: flags.grammar,
            disabled: flags.disable,
        }
    }
}

fn input_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(units::size(text)?)
        .ok()
        .filter(|&size| size <= MAX_INPUT);
    size.ok_or_else(|| format!("an input can have at most {}M", MAX_INPUT >> 20))
}

impl clap::ValueEnum for Technique {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

// The flags that programs and services have in common.
#[derive(Debug, Clone, clap::Args)]
struct SearchFlags {
    #[command(flatten)]
    stop: StopFlags,
    #[command(flatten)]
    triage: TriageOptions,
    #[command(flatten)]
    health: HealthOptions,
    /// How long triage may go on after the search; minimizing is cut first
    #[arg(long, value_name = "D", default_value = "60", value_parser = units::duration, help_heading = "Triage")]
    triage_time: Duration,
}

impl From<SearchFlags> for SearchOptions {
    fn from(flags: SearchFlags) -> Self {
        Self {
            stop: StopConditions {
                time: flags.stop.time,
                iterations: flags.stop.iterations,
                plateau: flags.stop.plateau,
                at_first_finding: flags.stop.stop_on_first,
                ..StopConditions::default()
            },
            reproduction_attempts: flags.triage.reproduction_attempts,
            triage_time: flags.triage_time,
            policy: flags.triage.policy(),
            allows_inert: flags.health.allow_inert,
            ..Self::default()
        }
    }
}

/// When the search ends. With none of these, that is at Ctrl-C.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "When to stop [default: at Ctrl-C]")]
struct StopFlags {
    /// After this long: 30, 500ms, 10m, 2h
    #[arg(long, value_name = "D", value_parser = units::positive_duration)]
    time: Option<Duration>,
    /// After N mutated inputs, over all workers
    #[arg(long, value_name = "N", value_parser = units::count)]
    iterations: Option<u64>,
    /// After N inputs in a row without new coverage
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    plateau: Option<u64>,
    /// At the first finding
    #[arg(long)]
    stop_on_first: bool,
}
