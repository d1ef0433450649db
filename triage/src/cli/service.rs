//! The options that name a service, for `api`, `triage` and `replay`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_base::text::shell_word;
use cgfuzz_http::request::credentials::{Carrier, Credential};
use cgfuzz_http::service::{Service, ServiceSpec};
use cgfuzz_runner::Limits;

use super::opening::refusal;
use super::options::TargetOptions;
use crate::store::{Command, Store};
use crate::subject::{self, AnyTarget, Subject};
use crate::trust::{self, Part, Trust};

/// This is generous, because a request may wait for a database, or for the service to import a module on its
/// first use.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

fn rate(text: &str) -> Result<f64, String> {
    let rate = text
        .parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or_else(|| "give requests a second, as in 50 or 0.5".to_owned())
}

/// Makes `${NAME}` of a name. An invalid one is not repeated in the error, since it may be the secret itself.
pub fn variable(option: &str, name: &str) -> Result<String> {
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    ensure!(
        is_name,
        "{option} takes the name of an environment variable, not its value"
    );
    Ok(format!("${{{name}}}"))
}

/// Which service to talk to, and how.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Service")]
#[non_exhaustive]
pub struct ServiceOptions {
    /// The service's base URL. Fuzzing changes and deletes its data
    #[arg(long)]
    pub url: Option<String>,
    /// A shell command that runs the service; cgfuzz starts and restarts it, and injects its Python agent
    #[arg(long, value_name = "COMMAND")]
    pub start: Option<String>,
    /// Where the service's coverage agent listens
    #[arg(long, value_name = "HOST:PORT")]
    pub coverage_host: Option<String>,
    /// The agent's protocol: LCOV over TCP, as WuppieFuzz speaks it
    #[arg(long, value_name = "FORMAT", value_parser = ["lcov"], requires = "coverage_host")]
    pub coverage_format: Option<String>,
    /// Leave the Python agent out of a started service
    #[arg(long)]
    pub no_agent: bool,
    /// A header for every request, as 'Name: value'; ${NAME} in it is read from the environment; repeatable
    #[arg(long, value_name = "LINE")]
    pub header: Vec<String>,
    /// The environment variable that holds a bearer token
    #[arg(long, value_name = "NAME")]
    pub bearer_env: Option<String>,
    /// The environment variable that holds user:password
    #[arg(long, value_name = "NAME", conflicts_with = "bearer_env")]
    pub basic_env: Option<String>,
    /// At most this many requests a second, triage included
    #[arg(long, value_name = "N", value_parser = rate)]
    pub rate: Option<f64>,
    /// Allow a host that is not loopback. Fuzzing changes and deletes data, so never name a service in use
    #[arg(long)]
    pub allow_remote: bool,
}

impl ServiceOptions {
    /// A service's name by default: its host, port and path.
    pub fn name(&self) -> Option<String> {
        let url = self.url.as_deref()?;
        cgfuzz_base::secrets::learn_command(url);
        let url: &str = &cgfuzz_base::secrets::mask(url);
        Some(subject::default_name(Path::new(
            url.split_once("://").map_or(url, |(_, rest)| rest),
        )))
    }

    /// Starts from the recorded service, if there is one, and overrides it with the options that were given.
    pub fn spec_over(&self, recorded: Option<&ServiceSpec>) -> Result<ServiceSpec> {
        let mut spec = recorded.cloned().unwrap_or_default();
        if let Some(url) = &self.url {
            // The recorded command and agent belong to the recorded address.
            if url.trim_end_matches('/') != spec.url.trim_end_matches('/') {
                spec.start = None;
                spec.coverage_host = None;
            }
            spec.url.clone_from(url);
        }
        spec.start = self.start.clone().or(spec.start);
        spec.coverage_host = self.coverage_host.clone().or(spec.coverage_host);
        spec.rate = self.rate.or(spec.rate);
        spec.no_agent |= self.no_agent;
        spec.allow_remote = self.allow_remote;
        let headers = self.header.iter().map(|line| Credential::header(line));
        let mut given = headers.collect::<Result<Vec<_>, _>>()?;
        if let Some(name) = &self.bearer_env {
            let value = format!("Bearer {}", variable("--bearer-env", name)?);
            given.push(Credential::new(Carrier::Header, "Authorization", value));
        }
        if let Some(name) = &self.basic_env {
            let value = variable("--basic-env", name)?;
            given.push(Credential::new(Carrier::Basic, "Authorization", value));
        }
        spec.credentials
            .retain(|earlier| !given.iter().any(|credential| credential.replaces(earlier)));
        spec.credentials.extend(given);
        Ok(spec)
    }

    /// A recorded service without the parts that cannot be trusted, since a record may come from someone else
    /// and names a command to run and secrets to send. Those parts are left out with a warning if `--url` was
    /// given, and are an error if it was not.
    fn trusted_part(
        &self,
        console: &mut Console,
        name: &str,
        trust: &Trust,
        recorded: &ServiceSpec,
    ) -> Result<ServiceSpec> {
        let mut recorded = recorded.clone();
        recorded.allow_remote = self.allow_remote;
        let used = self.spec_over(Some(&recorded))?;
        let given = self.spec_over(None)?;
        let mut leaves_out = |part: Part, what: &str| match trust.objection(part) {
            None => Ok(false),
            Some(objection) if self.url.is_none() => {
                Err(refusal(name, &objection, &to_options(&used)))
            }
            Some(objection) => {
                console.warn(&format!(
                    "the recorded {what} is left out, since {objection}; give it to use it"
                ));
                Ok(true)
            }
        };
        let mut trusted = recorded.clone();
        let inherits = used.url != given.url
            || used.start != given.start
            || used.coverage_host != given.coverage_host;
        if inherits && leaves_out(Part::Service(&recorded), &to_options(&recorded))? {
            trusted.start = None;
            trusted.coverage_host = None;
        }
        trusted.credentials.clear();
        for credential in &recorded.credentials {
            let is_replaced = given
                .credentials
                .iter()
                .any(|other| other.replaces(credential));
            if !is_replaced
                && !leaves_out(Part::Credential(&recorded, credential), &credential.name)?
            {
                trusted.credentials.push(credential.clone());
            }
        }
        // The description is the file that describes the API, which replies are checked against.
        if leaves_out(Part::Description(&recorded), "description")? {
            trusted.check_against = None;
        }
        Ok(trusted)
    }
}

/// Connects to a service or starts it, and tells the user which it did and what coverage is available.
pub fn open(
    console: &mut Console,
    name: &str,
    spec: &ServiceSpec,
    mut limits: Limits,
) -> Result<Subject<Service>> {
    limits.cancel = interrupts::listen();
    let service = Service::open(spec, &limits)?;
    let origin = if service.can_restart() {
        "that cgfuzz started"
    } else {
        "that is already running"
    };
    let feedback = match (service.has_comparisons(), service.has_lines()) {
        (true, _) => "with lines, comparisons and tracebacks from the Python agent",
        (false, true) => "with lines from its LCOV agent",
        (false, false) => "without a coverage agent",
    };
    console.note(&format!(
        "{} is an HTTP service {origin}, {feedback}",
        spec.url
    ));
    let subject = Subject::new(name.to_owned(), service, limits);
    trust::remember(&subject.to_any())?;
    Ok(subject)
}

/// The options that name this service, for a shell.
fn to_options(spec: &ServiceSpec) -> String {
    let mut words = vec![format!("--url {}", shell_word(&spec.url))];
    if let Some(command) = &spec.start {
        words.push(format!("--start {}", shell_word(command)));
    }
    if let Some(host) = &spec.coverage_host {
        words.push(format!("--coverage-host {}", shell_word(host)));
    }
    words.extend(spec.credentials.iter().filter_map(credential_option));
    words.join(" ")
}

/// The option that gives this credential. A key in the query string has none here: only `api` has options for
/// one, because only the API's description says which parameter holds the key.
fn credential_option(credential: &Credential) -> Option<String> {
    let Credential { name, value, .. } = credential;
    match credential.carrier {
        Carrier::Header => Some(format!(
            "--header {}",
            shell_word(&format!("{name}: {value}"))
        )),
        Carrier::Cookie => Some(format!(
            "--header {}",
            shell_word(&format!("Cookie: {name}={value}"))
        )),
        Carrier::Basic => Some(format!(
            "--basic-env {}",
            shell_word(value.trim_matches(['$', '{', '}']))
        )),
        _ => None,
    }
}

/// The options of a command that takes either kind of target.
#[derive(Clone, Copy)]
pub(super) struct EitherTarget<'a> {
    pub program: &'a TargetOptions,
    pub service: &'a ServiceOptions,
}

impl EitherTarget<'_> {
    pub fn is_given(self) -> bool {
        self.program.target.is_some() || self.service.url.is_some()
    }

    /// The name of the target that was given. A service often comes back on another port, so `--url`
    /// alone means the service that was recorded with it, or the only one that was recorded.
    pub fn name(self, known: &BTreeMap<String, Command>) -> Option<String> {
        let services = || {
            known
                .iter()
                .filter_map(|(name, command)| Some((name, command.service.as_ref()?)))
        };
        let recorded = |url: &String| {
            let only = || services().next().filter(|_| services().count() == 1);
            services()
                .find(|(_, spec)| spec.url == *url)
                .or_else(only)
                .map(|(name, _)| name.clone())
        };
        self.program
            .name()
            .or_else(|| recorded(self.service.url.as_ref()?))
            .or_else(|| self.service.name())
    }

    pub fn open(self, console: &mut Console, seeds: &[&[u8]]) -> Result<Subject<AnyTarget>> {
        if self.service.url.is_none() {
            return Ok(self.program.open(console, seeds)?.to_any());
        }
        let name = self.name(&BTreeMap::new()).unwrap_or_default();
        self.open_service(console, &name, None)
    }

    pub fn open_recorded(
        self,
        console: &mut Console,
        name: &str,
        store: &Store,
        recorded: &Command,
    ) -> Result<Subject<AnyTarget>> {
        // The target's name becomes part of file names.
        ensure!(
            !name.contains('/'),
            "a record names a target {name}, which is no valid name"
        );
        recorded.learn_secrets();
        if recorded.service.is_some() || self.service.url.is_some() {
            let mut trusted = recorded.clone();
            if let (Some(spec), None) = (&recorded.service, &self.program.target) {
                let trust = Trust::new(store, self.is_given());
                trusted.service = Some(self.service.trusted_part(console, name, &trust, spec)?);
            }
            return self.open_service(console, name, Some(&trusted));
        }
        Ok(self
            .program
            .open_recorded(console, name, store, recorded)?
            .to_any())
    }

    fn open_service(
        self,
        console: &mut Console,
        name: &str,
        recorded: Option<&Command>,
    ) -> Result<Subject<AnyTarget>> {
        ensure!(
            self.program.target.is_none(),
            "{name} is a service, so give --url in place of --target"
        );
        let earlier = recorded.map(|command| {
            command
                .service
                .as_ref()
                .with_context(|| format!("{name} is a program, so give --target in place of --url"))
        });
        let spec = self.service.spec_over(earlier.transpose()?)?;
        if self.service.url.is_none() || spec.start != self.service.start {
            console.note(&format!("running, as recorded: {}", to_options(&spec)));
        }
        let limits = self.program.limits(recorded, DEFAULT_TIMEOUT);
        let mut subject = open(console, name, &spec, limits)?;
        subject.ignored_frames = self.program.ignored_frames(recorded);
        Ok(subject.to_any())
    }
}
