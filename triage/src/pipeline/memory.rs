//! Makes a crash that rests on uninitialized memory, or on the heap's layout, repeat with its input alone.

use cgfuzz_base::error::{Error, Result};
use cgfuzz_runner::MemorySetup;
use cgfuzz_runner::target::Server;

use super::Worker;
use super::identify::is_memory_error;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::Class;
use crate::subject::AnyTarget;

/// A setup must show the bug this often in a row, so that it gets no credit for a flaky one.
const CONFIRMATIONS: usize = 3;

/// Other garbage can make the same function fault on another line. A fault elsewhere is not taken for the
/// crash, which may then be a stateful bug of its own.
fn is_same_crash(seen: &Diagnosis, again: &Diagnosis) -> bool {
    let is_near = again.function.is_some() && again.function == seen.function;
    again.id == seen.id
        || is_near && again.line == seen.line
        || is_near && is_memory_error(again) && is_memory_error(seen)
}

impl Worker {
    /// The simplest setup under which `input` alone shows what the search has `seen`, if there is one.
    pub(super) fn alone_with_memory_setup(
        &mut self,
        seen: &Diagnosis,
        input: &[u8],
    ) -> Result<Option<(Diagnosis, Case)>> {
        let is_native = matches!(&self.shared.subject.target, AnyTarget::Program(target)
            if target.plan.server != Server::Python || !target.artifact.libraries.is_empty());
        // Each try of a hang would take the whole time limit.
        if !is_native || seen.class() == Class::Timeout {
            return Ok(None);
        }
        for setup in MemorySetup::all() {
            let Some(again) = self.always_shows(seen, input, setup)? else {
                continue;
            };
            for half in setup.halves() {
                if let Some(again) = self.always_shows(seen, input, half)? {
                    return Ok(Some((again, Case::alone(input).with_memory(half))));
                }
            }
            return Ok(Some((again, Case::alone(input).with_memory(setup))));
        }
        Ok(None)
    }

    /// The case for a bug that `input` happened to show under `setup`. It has the setup only if it needs it.
    pub(super) fn simplest_case(
        &mut self,
        shown: &Diagnosis,
        input: &[u8],
        setup: MemorySetup,
    ) -> Result<Case> {
        let plain = MemorySetup::default();
        let is_needed = setup != plain
            && self
                .always_shows(shown, input, plain)?
                .is_none_or(|again| again.id != shown.id);
        Ok(Case::alone(input).with_memory(if is_needed { setup } else { plain }))
    }

    fn always_shows(
        &mut self,
        seen: &Diagnosis,
        input: &[u8],
        setup: MemorySetup,
    ) -> Result<Option<Diagnosis>> {
        let options = self.confirming_options().with_memory(setup);
        let mut shown = None;
        for _ in 0..CONFIRMATIONS {
            let result = match self.experiment.run_case(&[input], options) {
                // A program's own start may not survive the setup.
                Err(Error::Startup { .. }) if !setup.is_default() => return Ok(None),
                result => result?,
            };
            let mut diagnoses = result.diagnoses.iter();
            shown = diagnoses.find(|again| is_same_crash(seen, again)).cloned();
            if shown.is_none() {
                break;
            }
        }
        Ok(shown)
    }
}
