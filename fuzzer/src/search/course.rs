//! What the job of a program and that of a service have in common: when the search ends, the triage
//! beside and after it, and the exchange with a fleet.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_base::units;
use cgfuzz_triage::cli::findings;
use cgfuzz_triage::cli::options::TriageOptions;
use cgfuzz_triage::cli::sync::LinkOptions;
use cgfuzz_triage::cli::verdict::HealthOptions;
use cgfuzz_triage::pipeline::{Outcome, Pipeline};
use cgfuzz_triage::remote::Link;
use cgfuzz_triage::store::Store;
use cgfuzz_triage::subject::{AnyTarget, Subject};

use super::{Recorder, Search, StopOptions, Summary, fleet};

/// The last exchange gets this long, also when a supervisor has no time left.
const LEAST_SYNC_TIME: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, clap::Args)]
pub struct SearchOptions {
    #[command(flatten)]
    pub stop: StopOptions,
    #[command(flatten)]
    pub triage: TriageOptions,
    #[command(flatten)]
    pub health: HealthOptions,
    /// How long triage may go on after the search; minimizing is cut first
    #[arg(long, value_name = "D", default_value = "60", value_parser = units::duration, help_heading = "Triage")]
    pub triage_time: Duration,
    /// Set by the command, since a remote is common to all targets.
    #[arg(skip)]
    pub link: Option<LinkOptions>,
}

/// Has a say in a job besides its options. `()` has none.
pub trait Supervisor {
    /// Called at every tick of the search, which it may stop.
    fn watch(&mut self, _engine: &dyn Search, _summary: &Summary) {}

    /// SendOptions when the search has ended.
    fn triage_limit(&mut self) -> Duration {
        Duration::MAX
    }
}

impl Supervisor for () {}

/// Everything that follows a search while it runs.
pub struct Followers<'a> {
    pub pipeline: &'a Pipeline,
    pub link: Option<&'a Link>,
    pub recorder: &'a mut Recorder,
    pub supervisor: &'a mut dyn Supervisor,
}

impl Followers<'_> {
    pub fn tick(&mut self, engine: &dyn Search, summary: &Summary, console: &mut Console) {
        self.tend_link(summary, console);
        // Until the corpus has been run, the coverage is only on its way back to what it was.
        if engine.rounds() > 0 {
            self.recorder.tick(summary, self.pipeline.findings_met());
        }
        self.supervisor.watch(engine, summary);
    }

    fn finish(&mut self, summary: &Summary, console: &mut Console) {
        self.tend_link(summary, console);
        self.recorder
            .finish(summary, self.pipeline.findings_met(), console);
    }

    fn tend_link(&self, summary: &Summary, console: &mut Console) {
        if let Some(link) = self.link {
            link.tend(
                fleet::progress(summary, self.pipeline.findings_met()),
                self.pipeline,
            );
            link.take_warnings()
                .iter()
                .for_each(|warning| console.warn(warning));
        }
    }
}

impl SearchOptions {
    /// Starts exchanging, if there is a remote. `corpus` is the search's folder and its longest input.
    pub fn join(
        &self,
        subject: &Subject<impl Clone + Into<AnyTarget>>,
        store: &Store,
        corpus: (&Path, usize),
    ) -> Result<Option<Link>> {
        self.link.as_ref().map_or(Ok(None), |options| {
            fleet::join(options, subject, store, corpus)
        })
    }

    /// Runs `search`, then the rest of triage, then the last exchange.
    pub fn run(
        &self,
        (link, pipeline): (Option<Link>, Pipeline),
        recorder: &mut Recorder,
        console: &mut Console,
        supervisor: &mut dyn Supervisor,
        search: impl FnOnce(&mut Followers, &mut Console) -> Result<Summary>,
    ) -> Result<(Summary, Outcome)> {
        let mut followers = Followers {
            pipeline: &pipeline,
            link: link.as_ref(),
            recorder,
            supervisor,
        };
        let searched = search(&mut followers, console);
        if let Ok(summary) = &searched {
            followers.finish(summary, console);
        }
        // What was found before an error is still worth finishing.
        let time = self.triage_time.min(supervisor.triage_limit());
        let mut outcome = findings::conclude(pipeline, Some(time), console);
        let leave = |(link, options): (_, &LinkOptions)| {
            let patience = options
                .sync_timeout
                .min(supervisor.triage_limit().max(LEAST_SYNC_TIME));
            fleet::leave(
                link,
                patience,
                outcome.as_mut().unwrap_or(&mut Outcome::default()),
                console,
            )
        };
        let sync = link.as_ref().zip(self.link.as_ref()).map(leave).transpose();
        Ok((
            Summary {
                sync: sync?,
                ..searched?
            },
            outcome?,
        ))
    }
}
