//! What `--sync` adds before, during and after a search: the exchange with the other machines that
//! use the remote.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::interrupts;
use cgfuzz_triage::cli::sync::{self, SyncOptions};
use cgfuzz_triage::pipeline::Outcome;
use cgfuzz_triage::remote::{IfMissing, Progress, SyncReport, Syncer, SyncerSettings};
use cgfuzz_triage::store::Store;
use cgfuzz_triage::subject::{AnyTarget, Subject};

use crate::engine::Statistics;

/// The search starts after this long, whether or not the other machines' findings have arrived.
const FIRST_WAIT: Duration = Duration::from_secs(2);

/// Starts syncing with the remote in the background, if the options name one.
pub fn join(
    options: &SyncOptions,
    subject: &Subject<impl Clone + Into<AnyTarget>>,
    store: &Store,
    corpus: &Path,
    max_size: usize,
) -> Result<Option<Syncer>> {
    let Some(remote) = options.remote.open(IfMissing::Create)? else {
        return Ok(None);
    };
    let settings = SyncerSettings {
        corpus,
        max_size,
        machine: options.machine(),
        interval: options.sync_interval,
        patience: options.sync_timeout,
    };
    let syncer = Syncer::start(&remote, store, subject, settings)?;
    syncer.wait_for_findings(FIRST_WAIT, &|| interrupts::count() > 0);
    Ok(Some(syncer))
}

pub fn progress(statistics: &Statistics, findings: usize) -> Progress {
    Progress {
        executions: statistics.executions,
        seconds: statistics.seconds,
        workers: statistics.workers,
        corpus_size: statistics.corpus_size,
        coverage_kind: statistics.coverage.kind.to_owned(),
        covered: statistics.coverage.covered,
        findings,
    }
}

/// Makes the last exchange, and updates the run's findings with what other machines know of them.
pub fn leave(
    syncer: &Syncer,
    patience: Duration,
    outcome: &mut Outcome,
    console: &mut Console,
) -> Result<SyncReport> {
    let report = syncer.finish(patience, &sync::is_interrupted_again())?;
    syncer.refresh(&mut outcome.findings)?;
    syncer
        .take_warnings()
        .iter()
        .for_each(|warning| console.warn(warning));
    match &report.error {
        Some(error) => console.warn(&format!("the last exchange failed: {error}")),
        None => console.note(&sync::describe(&report)),
    }
    sync::warn_of_unsent(&report, console);
    Ok(report)
}
