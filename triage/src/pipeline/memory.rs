//! Makes a crash that rests on uninitialized memory, or on the heap's layout, repeat with its input alone.

use cgfuzz_base::error::{Error, Result};
use cgfuzz_runner::MemorySetup;
use cgfuzz_runner::target::Server;

use super::Worker;
use crate::analysis::Diagnosis;
use crate::case::Case;
use crate::class::{Class, Family};
use crate::experiment::RunOptions;
use crate::subject::AnyTarget;

/// A setup must show the bug this often in a row, so that it gets no credit for a flaky one.
const CONFIRMATIONS: usize = 3;
/// How many fills are tried besides the usual ones.
const COMPARED_BYTES: usize = 8;

/// Other garbage can make the same function fault on another line. A fault elsewhere is not taken for the
/// crash, which may then be a stateful bug of its own.
fn is_same_crash(seen: &Diagnosis, again: &Diagnosis) -> bool {
    let is_near = again.function.is_some() && again.function == seen.function;
    again.id == seen.id
        || is_near && again.line == seen.line
        || is_near
            && [seen, again]
                .iter()
                .all(|one| one.family() == Family::MemoryAccess)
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
        if let Some(found) = self.first_that_shows(seen, input, MemorySetup::usual())? {
            return Ok(Some(found));
        }
        let compared = self.bytes_compared_with_garbage(input)?;
        self.first_that_shows(seen, input, compared.into_iter().map(MemorySetup::filled))
    }

    /// Fills memory with a byte that the input lacks, and sees what the program compares that with.
    fn bytes_compared_with_garbage(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        let probe = (0x5b..0x7f)
            .find(|byte| !input.contains(byte))
            .unwrap_or(0x5b);
        let options = RunOptions {
            traces: true,
            logs_comparisons: true,
            memory: MemorySetup::filled(probe),
            ..self.confirming_options()
        };
        let trace = match self.experiment.run_case(&[input], options) {
            Err(Error::Startup { .. }) => None,
            result => result?.trace,
        };
        let is_garbage = |side: &[u8]| {
            side.first() == Some(&probe) && side.iter().all(|&byte| byte == probe || byte == 0)
        };
        let mut bytes = Vec::new();
        for sides in trace.iter().flat_map(|trace| &trace.comparisons) {
            for (one, other) in [(&sides.left, &sides.right), (&sides.right, &sides.left)] {
                let wanted = other
                    .first()
                    .filter(|byte| is_garbage(one) && !bytes.contains(*byte));
                bytes.extend(wanted.copied());
            }
        }
        bytes.truncate(COMPARED_BYTES);
        Ok(bytes)
    }

    fn first_that_shows(
        &mut self,
        seen: &Diagnosis,
        input: &[u8],
        setups: impl Iterator<Item = MemorySetup>,
    ) -> Result<Option<(Diagnosis, Case)>> {
        for setup in setups {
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
