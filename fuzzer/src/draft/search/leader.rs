//! A draft that the search is growing, with what it has learnt of it.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::draft::trial::{Input, Origin, Trial};
use crate::draft::vetting::{Conditions, Tried};

const MAX_SAMPLE: usize = 400;

pub struct Leader<Draft> {
    pub tried: Tried<Draft>,
    /// The inputs on which its variants are tried. It passes on each.
    pub sample: Vec<Input>,
    /// The keys of the library's failures that it has shown.
    pub known: HashSet<u64>,
    /// How often each variant has been tried, by its key.
    pub tries: HashMap<u64, usize>,
    pub has_plateaued: bool,
}

impl<Draft> Leader<Draft> {
    pub fn new(tried: Tried<Draft>) -> Self {
        Self {
            sample: sample_of(&tried.trial),
            known: tried
                .trial
                .failures
                .iter()
                .map(|failed| failed.key)
                .collect(),
            tried,
            tries: HashMap::new(),
            has_plateaued: false,
        }
    }

    pub fn conditions<'a>(
        &'a self,
        deadline: Option<Instant>,
        activity: &'a str,
    ) -> Conditions<'a> {
        Conditions {
            inputs: &self.sample,
            known: &self.known,
            deadline,
            activity,
        }
    }

    pub fn adopt(&mut self, tried: Tried<Draft>) {
        let keys = tried.trial.failures.iter().map(|failed| failed.key);
        self.known.extend(keys);
        self.sample = sample_of(&tried.trial);
        self.tried = tried;
    }
}

/// The inputs that passed. If they are too many, those stay that added an edge, and then those that went furthest.
fn sample_of(trial: &Trial) -> Vec<Input> {
    let mut runs: Vec<_> = trial.runs.iter().filter(|run| !run.has_failed).collect();
    runs.sort_by_key(|run| match run.input.origin {
        Origin::Seed => (0, Reverse(0)),
        Origin::Junk => (1, Reverse(0)),
        Origin::Found | Origin::Failing => (if run.is_novel { 2 } else { 3 }, Reverse(run.edges)),
    });
    let kept = runs.into_iter().take(MAX_SAMPLE);
    kept.map(|run| run.input.clone()).collect()
}
