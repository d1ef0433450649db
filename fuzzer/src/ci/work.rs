//! A target's job, whether the target is a program or a service.

use std::path::PathBuf;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::gate::BuildEvidence;
use cgfuzz_triage::pipeline::{Outcome, Pipeline};
use cgfuzz_triage::store::Store;

use crate::api;
use crate::search::{self, Health, Recorder, SearchOptions, Summary, Supervisor};

#[derive(Debug, Clone)]
pub enum Work {
    Program(Box<search::Job>),
    Service(Box<api::Job>),
}

/// What [`Work::open`] gives, of the same kind.
pub enum Opened {
    Program(Box<search::Ready>),
    Service(api::Ready),
}

/// The same expression for both kinds, whose fields have the same names.
macro_rules! either {
    ($work:expr, $job:ident => $value:expr) => {
        match $work {
            Work::Program($job) => $value,
            Work::Service($job) => $value,
        }
    };
}

impl Work {
    pub fn course(&self) -> &SearchOptions {
        either!(self, job => &job.course)
    }

    pub fn course_mut(&mut self) -> &mut SearchOptions {
        either!(self, job => &mut job.course)
    }

    /// The subcommand that takes the same options.
    pub fn command(&self) -> &'static str {
        if matches!(self, Self::Program(_)) {
            "run"
        } else {
            "api"
        }
    }

    pub fn rng_seed(&mut self) -> &mut Option<u64> {
        either!(self, job => &mut job.rng_seed)
    }

    pub fn corpus(&mut self) -> &mut Option<PathBuf> {
        match self {
            Self::Program(job) => &mut job.inputs.corpus,
            Self::Service(job) => &mut job.corpus,
        }
    }

    pub fn workers(&self) -> usize {
        if let Self::Program(job) = self {
            job.workers
        } else {
            1
        }
    }

    pub fn set_workers(&mut self, workers: usize) {
        if let Self::Program(job) = self {
            job.workers = workers;
        }
    }

    pub fn open(&self, console: &mut Console) -> Result<Opened> {
        Ok(match self {
            Self::Program(job) => Opened::Program(Box::new(job.open(console)?)),
            Self::Service(job) => Opened::Service(job.open(console)?),
        })
    }

    pub fn start_triage(&self, opened: &Opened, store: &Store) -> Result<Pipeline> {
        match (self, opened) {
            (Self::Program(job), Opened::Program(ready)) => job.start_triage(ready, store),
            (Self::Service(job), Opened::Service(ready)) => job.start_triage(ready, store),
            _ => unreachable!("a job opens a target of its own kind"),
        }
    }

    pub fn health(
        &self,
        opened: &Opened,
        summary: &Summary,
        builds: &[BuildEvidence],
        store: &Store,
    ) -> Result<Health> {
        match (self, opened) {
            (Self::Program(job), Opened::Program(ready)) => {
                job.health(ready, summary, builds, store)
            }
            (Self::Service(job), Opened::Service(ready)) => Ok(job.health(ready, summary, store)),
            _ => unreachable!("a job opens a target of its own kind"),
        }
    }

    pub fn fuzz(
        &self,
        opened: &Opened,
        store: &Store,
        recorder: &mut Recorder,
        console: &mut Console,
        supervisor: &mut dyn Supervisor,
    ) -> Result<(Summary, Outcome)> {
        match (self, opened) {
            (Self::Program(job), Opened::Program(ready)) => {
                job.fuzz(ready, store, recorder, console, supervisor)
            }
            (Self::Service(job), Opened::Service(ready)) => job
                .fuzz(ready, store, recorder, console, supervisor)
                .map(|(summary, _, outcome)| (summary, outcome)),
            _ => unreachable!("a job opens a target of its own kind"),
        }
    }
}
