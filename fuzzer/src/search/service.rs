//! An HTTP service as a target.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cgfuzz_base::console::Console;
use cgfuzz_base::files::{self, MAX_INPUT};
use cgfuzz_base::text::plural;
use cgfuzz_http::openapi::description::Description;
use cgfuzz_http::request::Sequence;
use cgfuzz_http::request::credentials::Credential;
use cgfuzz_http::service::{Service, ServiceSpec};
use cgfuzz_runner::Limits;
use cgfuzz_triage::cli::service::{self, ServiceOptions};
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::pipeline::{Pipeline, Settings};
use cgfuzz_triage::store::{CorpusUse, Store};
use cgfuzz_triage::subject::Subject;

use super::{FuzzTarget, Health, Measurement, SearchDriver, SearchOptions, SearchResult};
use crate::api::tally::Replies;
use crate::api::{ServiceEngine, ServiceProgress, ServiceSearchConfig};
use crate::corpus::{self, CorpusFolder};
use crate::dictionary;
use crate::engine::Statistics;

#[derive(Debug, Clone)]
pub struct ApiOptions {
    pub name: String,
    /// The OpenAPI file.
    pub description: PathBuf,
    /// Patterns of the operations to leave out.
    pub excluded: Vec<String>,
    /// A reply that breaks the description is a finding.
    pub checks_replies: bool,
    pub seeds: Vec<PathBuf>,
    pub dictionaries: Vec<PathBuf>,
    pub service: ServiceOptions,
    pub api_key_variable: Option<String>,
    pub instrumented_modules: Vec<String>,
    /// The limit for one request.
    pub timeout: Option<Duration>,
    pub memory_limit: u64,
    pub ignored_frames: Vec<String>,
}

pub struct ServiceTarget {
    pub subject: Subject<Service>,
    pub description: Arc<Description>,
    /// What the last search reached.
    pub progress: ServiceProgress,
    /// The summary of replies from the search in which the most operations succeeded.
    best_replies: Option<Replies>,
    excluded: Vec<String>,
    seeds: Vec<Sequence>,
    tokens: Vec<Vec<u8>>,
}

impl ApiOptions {
    /// Reads the description and the inputs, and starts the service or checks that it answers.
    pub fn open(&self, options: &SearchOptions, console: &mut Console) -> Result<ServiceTarget> {
        let description = Description::read(&self.description, &self.excluded)?;
        let mut seeds = Vec::new();
        for path in &self.seeds {
            seeds.extend(corpus::read_sequences(path, console)?);
        }
        let mut warnings = Vec::new();
        let tokens = dictionary::read_all(&self.dictionaries, &mut warnings)?;
        warnings.iter().for_each(|warning| console.warn(warning));
        let limits = Limits::new(
            self.timeout.unwrap_or(service::DEFAULT_TIMEOUT),
            self.memory_limit,
        );
        let spec = self.service_spec(&description)?;
        let mut subject = service::open(console, &self.name, &spec, limits)?;
        subject.ignored_frames.clone_from(&self.ignored_frames);
        subject.allows_inert = options.allows_inert;
        description
            .passed_over
            .iter()
            .for_each(|problem| console.warn(&format!("passed over {problem}")));
        for warning in &description.warnings {
            console.warn(warning);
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
        Ok(ServiceTarget {
            progress: ServiceProgress::default(),
            best_replies: None,
            excluded: self.excluded.clone(),
            subject,
            description: Arc::new(description),
            seeds,
            tokens,
        })
    }

    fn service_spec(&self, description: &Description) -> Result<ServiceSpec> {
        let mut spec = self.service.spec_over(None)?;
        spec.instrument.clone_from(&self.instrumented_modules);
        spec.check_against = self
            .checks_replies
            .then(|| files::shortest(&self.description));
        if let Some(variable) = &self.api_key_variable {
            let (carrier, name) = description.api_key().context(
                "the description has no apiKey scheme; send the key with --header 'Name: ${VARIABLE}'",
            )?;
            spec.credentials.push(Credential::new(
                carrier,
                name,
                service::variable("--api-key-env", variable)?,
            ));
        }
        // If --url has no path, the description's base path is added, unless that names another host.
        let url = spec.url.trim_end_matches('/');
        let has_no_path = url.matches('/').count() == 2;
        if let Some((path, is_relative)) = description.base_path()
            && is_relative
            && has_no_path
        {
            spec.url = format!("{url}{path}");
        }
        Ok(spec)
    }
}

impl ServiceTarget {
    fn configure(
        &self,
        options: &SearchOptions,
        console: &mut Console,
    ) -> Result<ServiceSearchConfig> {
        let (folder, stored) = CorpusFolder::open(&options.corpus_folder(self.name()))?;
        for warning in folder.passed_over() {
            console.warn(warning);
        }
        let stored = corpus::contents(&stored)?;
        let parsed = stored
            .iter()
            .filter_map(|input| Sequence::parse(input).ok());
        let mut sequences: Vec<_> = self.seeds.iter().cloned().chain(parsed).collect();
        sequences.retain(|sequence| self.description.allows(sequence));
        if let unusable @ 1.. = self.seeds.len() + stored.len() - sequences.len() {
            console.warn(&format!(
                "passed over {}: not sequences of this description's operations",
                plural(unusable, "starting input")
            ));
        }
        Ok(ServiceSearchConfig {
            description: Arc::clone(&self.description),
            folder,
            sequences,
            tokens: self.tokens.clone(),
            arrivals: None,
            rng_seed: options.pick_rng_seed(),
            stop: options.stop,
        })
    }
}

impl FuzzTarget for ServiceTarget {
    fn name(&self) -> &str {
        &self.subject.name
    }

    /// Each search begins with the whole corpus, so the last has seen all the lines.
    fn measurement(&mut self, _: &SearchOptions, _: &[PathBuf]) -> Option<Measurement> {
        let service = Some(&self.subject.target).filter(|service| service.has_lines())?;
        let report = std::mem::take(&mut self.progress.tally).into_report(&service.lines());
        Some(Box::new(|_| Ok(report)))
    }

    fn start_triage(&self, options: &SearchOptions, store: &Store) -> Result<Pipeline> {
        let mut settings = Settings::new(options.reproduction_attempts, 1);
        settings.min_severity = options.policy.min_severity;
        settings.excluded.clone_from(&self.description.left_out);
        Ok(Pipeline::start(store, &self.subject, settings)?)
    }

    fn fuzz(&mut self, mut driver: SearchDriver) -> Result<SearchResult> {
        let mut config = self.configure(driver.options, driver.console)?;
        driver.console.note(&format!(
            "fuzzing {}, from {} in {} (--rng-seed {})",
            plural(self.description.count(), "operation"),
            plural(config.sequences.len(), "sequence"),
            config.folder.path().display(),
            config.rng_seed,
        ));
        config.arrivals = driver.join_remote(&self.subject, config.folder.path(), MAX_INPUT)?;
        let (result, progress) = driver.run(self, |pipeline, _| {
            ServiceEngine::start(&self.subject, config, pipeline)
        })?;
        let url = &self.subject.target.spec().url;
        let latest = progress.tally.replies(&self.description, url);
        let candidates = [latest].into_iter().chain(self.best_replies.take());
        self.best_replies = candidates.max_by_key(|replies| replies.operations.covered);
        self.progress = progress;
        Ok(result)
    }

    fn health(
        &self,
        options: &SearchOptions,
        total: &Statistics,
        _: &[BuildEvidence],
        store: &Store,
    ) -> Result<Health> {
        let corpus = CorpusUse {
            target: self.name().to_owned(),
            arguments: self.excluded.clone(),
            folder: options.corpus_folder(self.name()),
        };
        let replies = self.best_replies.as_ref();
        Ok(Health::of_service(
            replies,
            options.allows_inert,
            corpus,
            total,
            store,
        ))
    }
}
