//! The `--sync` options, and helpers that exchange findings with the remote store and print the outcome.

use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::text::plural;
use cgfuzz_base::{interrupts, units};

use crate::remote::{self, Address, CommonFindings, IfMissing, Remote, SyncReport};
use crate::store::Store;

/// Which remote to use.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Many machines")]
#[non_exhaustive]
pub struct RemoteOptions {
    /// The common corpus and findings: file:///PATH, s3://, gs:// or az://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    pub sync: Option<String>,
    /// Without keys in the environment, ask the cloud instance's metadata service for credentials
    #[arg(long, requires = "sync")]
    pub instance_credentials: bool,
}

impl RemoteOptions {
    /// Checks the URL and the credentials, and makes no request.
    pub fn open(&self, if_missing: IfMissing) -> Result<Option<Remote>> {
        let open = |url| Remote::open(&Address::parse(url)?, if_missing, self.instance_credentials);
        Ok(self.sync.as_deref().map(open).transpose()?)
    }
}

/// The options of a search, which exchanges with the remote while it runs.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Many machines")]
#[non_exhaustive]
pub struct SyncOptions {
    #[command(flatten)]
    pub remote: RemoteOptions,
    /// The time between exchanges
    #[arg(long, value_name = "D", default_value = "30", value_parser = units::positive_duration, requires = "sync")]
    pub sync_interval: Duration,
    /// How long the last exchange may take
    #[arg(long, value_name = "D", default_value = "30", value_parser = units::duration, requires = "sync")]
    pub sync_timeout: Duration,
    /// This machine's name in `cgfuzz sync --status` [default: its host name]
    #[arg(long, value_name = "NAME", value_parser = crate::subject::check_name, requires = "sync")]
    pub machine: Option<String>,
}

impl SyncOptions {
    pub fn machine(&self) -> String {
        let host = || {
            std::fs::read_to_string("/proc/sys/kernel/hostname")
                .unwrap_or_default()
                .trim()
                .to_owned()
        };
        self.machine.clone().unwrap_or_else(host)
    }

    /// Tells other machines which findings have been reported, so that the next run does not call them new.
    pub fn send_reported(&self, store: &Store, console: &mut Console) -> Result<()> {
        let Some(remote) = self.remote.open(IfMissing::Create)? else {
            return Ok(());
        };
        if let Err(error) =
            remote::send_findings_within(&remote, store, self.sync_timeout, &is_interrupted_again())
        {
            console.warn(&format!(
                "{error}; other machines may report this run's findings as new again"
            ));
        }
        Ok(())
    }
}

/// An interrupt that ended the search must not end the last exchange too, but another one does.
pub fn is_interrupted_again() -> impl Fn() -> bool {
    let before = interrupts::count().min(1);
    move || interrupts::count() > before
}

pub fn show_warnings(remote: &Remote, console: &mut Console) {
    for warning in &remote.take_warnings() {
        console.warn(warning);
    }
}

/// Merges the remote's findings into the crash directory.
pub fn receive_findings(remote: &Remote, store: &Store, console: &mut Console) -> Result<()> {
    let received = CommonFindings::new(remote, store).receive(drop);
    show_warnings(remote, console);
    Ok(received?)
}

/// `received 3 inputs and 1 finding, sent 0 inputs and 0 findings`.
pub fn describe(report: &SyncReport) -> String {
    let traffic = report.traffic;
    format!(
        "{}: received {} and {}, sent {} and {}",
        report.url,
        plural(traffic.inputs_received, "input"),
        plural(traffic.findings_received, "finding update"),
        plural(traffic.inputs_sent, "input"),
        plural(traffic.findings_sent, "finding update"),
    )
}

pub fn warn_of_unsent(report: &SyncReport, console: &mut Console) {
    if report.unsent_inputs + report.unsent_findings > 0 {
        console.warn(&format!(
            "not sent: {} and {}; they are kept here, and go with the next --sync or `cgfuzz sync`",
            plural(report.unsent_inputs, "input"),
            plural(report.unsent_findings, "finding"),
        ));
    }
}

/// Ends a command's work on the findings by sending them. Returns whether the remote took them.
pub fn send_findings(remote: &Remote, store: &Store, console: &mut Console) -> Result<bool> {
    let mut findings = CommonFindings::new(remote, store);
    let sent = findings.receive(drop).and_then(|()| findings.send());
    show_warnings(remote, console);
    let report = SyncReport::new(remote, None, &findings)?;
    match &sent {
        Ok(()) => console.note(&describe(&report)),
        Err(error) => console.error(&error.to_string()),
    }
    warn_of_unsent(&report, console);
    Ok(sent.is_ok())
}
