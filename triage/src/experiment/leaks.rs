//! Finds the place of a leak that a library has allocated, as `getline` does.
//!
//! A sanitizer follows frame pointers at each allocation. The C library has none, so the stack can end there,
//! and all such leaks look alike. Full unwinding is too slow for every run, and would change other findings' ids.

use cgfuzz_base::error::{Error, Result};

use super::program::ProgramExperiment;
use super::{CaseResult, Experiment, RunOptions};
use crate::analysis::Diagnosis;
use crate::class::Class;
use crate::report::Frame;

/// A run with full unwinding gets this many times the usual limit.
const SLOWDOWN: u32 = 20;
/// The allocator's frame and its caller's are right without frame pointers too.
const SURE_FRAMES: usize = 2;

pub(super) struct WithLeakPlaces {
    usual: ProgramExperiment,
    unwinding: ProgramExperiment,
}

impl WithLeakPlaces {
    pub fn new(usual: ProgramExperiment) -> Self {
        Self {
            unwinding: usual.with_full_unwinding(),
            usual,
        }
    }
}

impl Experiment for WithLeakPlaces {
    fn run_case(&mut self, inputs: &[&[u8]], options: RunOptions) -> Result<CaseResult> {
        let mut result = self.usual.run_case(inputs, options)?;
        if !result.diagnoses.iter().any(is_cut_off) {
            return Ok(result);
        }
        let mut slow = RunOptions::new(options.timeout.saturating_mul(SLOWDOWN));
        slow.is_quick = options.is_quick;
        slow.memory = options.memory;
        let again = match self.unwinding.run_case(inputs, slow) {
            // A start-up with many allocations can take too long that way. The leak is then known without a place.
            Err(Error::Startup { .. }) => return Ok(result),
            again => again?,
        };
        result.diagnoses = with_places(&result.diagnoses, &again.diagnoses).into();
        Ok(result)
    }

    fn sees_leaks(&self) -> bool {
        self.usual.sees_leaks()
    }
}

fn is_cut_off(diagnosis: &Diagnosis) -> bool {
    diagnosis.class() == Class::MemoryLeak
        && !diagnosis.stack.is_empty()
        && !diagnosis.has_own_frame()
}

/// Whether `whole` is a leak whose stack starts as that of `cut_off` does, and reaches the program's own code.
fn completes(whole: &Diagnosis, cut_off: &Diagnosis) -> bool {
    let is_same = |(one, other): (&Frame, &Frame)| {
        one.function == other.function && one.module == other.module
    };
    let frames = whole.stack.iter().zip(&cut_off.stack);
    whole.class() == Class::MemoryLeak
        && whole.has_own_frame()
        && frames.take(SURE_FRAMES).all(is_same)
}

/// Replaces each leak of `found` that is cut off by those of `unwound` that it stands for, if there are any.
fn with_places(found: &[Diagnosis], unwound: &[Diagnosis]) -> Vec<Diagnosis> {
    let (cut_off, mut placed): (Vec<_>, Vec<_>) = found.iter().cloned().partition(is_cut_off);
    for leak in cut_off {
        let mut wholes = unwound
            .iter()
            .filter(|whole| completes(whole, &leak))
            .peekable();
        if wholes.peek().is_none() {
            placed.push(leak.clone());
        }
        for whole in wholes {
            if placed.iter().all(|other| other.id != whole.id) {
                placed.push(Diagnosis {
                    placeless_id: Some(leak.id.clone()),
                    ..whole.clone()
                });
            }
        }
    }
    placed
}
