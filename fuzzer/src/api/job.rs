//! One service, fuzzed and triaged: what `api` does once, and `ci` for each turn of a service.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::{self, MAX_INPUT};
use cgfuzz_base::text::plural;
use cgfuzz_base::units;
use cgfuzz_http::openapi::description::Description;
use cgfuzz_http::openapi::schema::TYPES;
use cgfuzz_http::request::Sequence;
use cgfuzz_http::request::credentials::Credential;
use cgfuzz_http::service::{Service, ServiceSpec};
use cgfuzz_runner::Limits;
use cgfuzz_triage::cli::options::memory_limit;
use cgfuzz_triage::cli::service::{self, ServiceOptions};
use cgfuzz_triage::pipeline::{Outcome, Pipeline, Settings};
use cgfuzz_triage::remote::Link;
use cgfuzz_triage::store::{CorpusUse, Store};
use cgfuzz_triage::subject::{self, Subject};

use super::{Engine, Progress, Start};
use crate::corpus::CorpusFolder;
use crate::dictionary;
use crate::search::{self, Health, Recorder, SearchOptions, Summary, Supervisor};

// Every option here, the flattened ones too, is also a key of a service in `cgfuzz.toml`.
#[derive(Debug, Clone, clap::Args)]
#[command(mut_arg("url", |url| url.required(true)))]
pub struct Job {
    /// The description: OpenAPI 3.0 or 3.1, or Swagger 2, in JSON or YAML
    #[arg(long, value_name = "FILE")]
    pub spec: PathBuf,
    /// Leave operations out, by id, method, path or 'METHOD PATH'; a final * stands for any rest; repeatable
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Make it a finding when a reply's status, media type or JSON breaks the description
    #[arg(long)]
    check_replies: bool,
    /// The service's name in the corpus folder and the records [default: from the description's path]
    #[arg(long, value_parser = subject::check_name)]
    pub name: Option<String>,
    /// Seed of the random choices; timing also steers the search [default: random]
    #[arg(long, value_name = "N")]
    pub rng_seed: Option<u64>,
    /// The corpus, read and written, so that the same command resumes [default: corpus/NAME]
    #[arg(long, value_name = "DIR")]
    pub corpus: Option<PathBuf>,
    /// Starting sequences, a file or a folder; only read; repeatable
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
    pub course: SearchOptions,
}

/// A job's service, up and answering, and the files that its options name.
pub struct Ready {
    pub subject: Subject<Service>,
    pub description: Arc<Description>,
    seeds: Vec<Sequence>,
    tokens: Vec<Vec<u8>>,
}

impl Job {
    pub fn name(&self) -> String {
        self.name
            .clone()
            .unwrap_or_else(|| subject::default_name(&self.spec))
    }

    pub fn open(&self, console: &mut Console) -> Result<Ready> {
        let description = Description::read(&self.spec, &self.exclude)?;
        let mut seeds = Vec::new();
        for path in &self.seeds {
            seeds.extend(crate::corpus::read_sequences(path, console)?);
        }
        let tokens = self
            .dict
            .iter()
            .map(|path| dictionary::read(path))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let limits = Limits::new(
            self.timeout.unwrap_or(service::DEFAULT_TIMEOUT),
            self.memory_limit,
        );
        let spec = self.service_spec(&description)?;
        let mut subject = service::open(console, &self.name(), &spec, limits)?;
        subject.ignored_frames.clone_from(&self.ignore_frame);
        subject.allows_inert = self.course.health.allow_inert;
        description
            .passed_over
            .iter()
            .for_each(|problem| console.warn(&format!("passed over {problem}")));
        for (name, place) in &description.unknown_types {
            console.warn(&format!(
                "under {place}, the type '{name}' is ignored; the types are {}",
                TYPES.join(", ")
            ));
        }
        for credential in spec
            .credentials
            .iter()
            .filter(|credential| credential.is_literal())
        {
            let Credential { name, value, .. } = credential;
            console.note(&format!(
                "the value of {name} is not stored; `triage` and `replay` take it from --header or {value}"
            ));
        }
        Ok(Ready {
            subject,
            description: Arc::new(description),
            seeds,
            tokens,
        })
    }

    fn service_spec(&self, description: &Description) -> Result<ServiceSpec> {
        let mut spec = self.service.spec_over(None)?;
        spec.instrument.clone_from(&self.instrument);
        spec.check_against = self.check_replies.then(|| files::shortest(&self.spec));
        if let Some(variable) = &self.api_key_env {
            let (carrier, name) = description.api_key().context(
                "the description has no apiKey scheme; send the key with --header 'Name: ${VARIABLE}'",
            )?;
            spec.credentials.push(Credential::new(
                carrier,
                name,
                service::variable("--api-key-env", variable)?,
            ));
        }
        // A base path that names no host is meant for whichever host serves the API.
        if let (Some((path, true)), 2) = (
            description.base_path(),
            spec.url.trim_end_matches('/').matches('/').count(),
        ) {
            spec.url = format!("{}{path}", spec.url.trim_end_matches('/'));
        }
        Ok(spec)
    }

    pub fn start_triage(&self, ready: &Ready, store: &Store) -> Result<Pipeline> {
        let mut settings = Settings::new(self.course.triage.reproduction_attempts, 1);
        settings.excluded.clone_from(&ready.description.left_out);
        Ok(Pipeline::start(store, &ready.subject, settings)?)
    }

    fn corpus_path(&self) -> PathBuf {
        self.corpus
            .clone()
            .unwrap_or_else(|| Path::new("corpus").join(self.name()))
    }

    /// To be asked once the service's last search in the job has ended.
    pub fn health(&self, ready: &Ready, summary: &Summary, store: &Store) -> Health {
        let corpus = CorpusUse {
            target: self.name(),
            arguments: self.exclude.clone(),
            folder: self.corpus_path(),
        };
        Health::of_service(ready.subject.allows_inert, corpus, summary, store)
    }

    fn start(&self, ready: &Ready, console: &mut Console) -> Result<Start> {
        let (folder, stored) = CorpusFolder::open(&self.corpus_path())?;
        folder
            .passed_over()
            .iter()
            .for_each(|warning| console.warn(warning));
        let parsed = stored
            .iter()
            .filter_map(|input| Sequence::parse(input).ok());
        let mut sequences: Vec<_> = ready.seeds.iter().cloned().chain(parsed).collect();
        sequences.retain(|sequence| ready.description.allows(sequence));
        if let unusable @ 1.. = ready.seeds.len() + stored.len() - sequences.len() {
            console.warn(&format!(
                "passed over {}: not sequences of this description's operations",
                plural(unusable, "starting input")
            ));
        }
        Ok(Start {
            folder,
            sequences,
            tokens: ready.tokens.clone(),
            arrivals: None,
        })
    }

    /// Re-checks the service's findings, searches, and triages. Nothing is acknowledged.
    pub fn fuzz(
        &self,
        ready: &Ready,
        store: &Store,
        recorder: &mut Recorder,
        console: &mut Console,
        supervisor: &mut dyn Supervisor,
    ) -> Result<(Summary, Progress, Outcome)> {
        let mut start = self.start(ready, console)?;
        let rng_seed = self
            .rng_seed
            .unwrap_or_else(|| libafl_bolts::rands::random_seed() >> 32);
        console.note(&format!(
            "fuzzing {}, from {} in {} (--rng-seed {rng_seed})",
            plural(ready.description.count(), "operation"),
            plural(start.sequences.len(), "sequence"),
            start.folder.path().display(),
        ));
        let link = self
            .course
            .join(&ready.subject, store, (start.folder.path(), MAX_INPUT))?;
        start.arrivals = link.as_ref().map(Link::arrivals);
        let (pipeline, stop) = (self.start_triage(ready, store)?, &self.course.stop);
        let mut progress = Progress::default();
        let (summary, outcome) = self.course.run(
            (link, pipeline),
            recorder,
            console,
            supervisor,
            |followers, console| {
                let pipeline = followers.pipeline;
                let engine = Engine::start(
                    &ready.subject,
                    &ready.description,
                    (stop.clone(), rng_seed),
                    start,
                    pipeline,
                )?;
                search::supervise(&engine, stop, pipeline, console, &mut |summary, console| {
                    followers.tick(&engine, summary, console);
                });
                let summary;
                (summary, progress) = engine.finish()?;
                Ok(summary)
            },
        )?;
        Ok((summary, progress, outcome))
    }
}
