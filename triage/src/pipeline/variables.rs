//! Finds out which environment variables a bug needs, so that a run without them cannot close it.

use std::collections::BTreeMap;
use std::path::Path;

use cgfuzz_base::error::{Error, Result};
use cgfuzz_base::files;

use super::Worker;
use crate::conditions::{optional_variables, variable_hash};
use crate::experiment::RunOptions;
use crate::minimize::{Verdict, minimize_list};
use crate::store::Record;
use crate::subject::AnyTarget;

/// Each run starts the program anew, so their number is limited.
const MAX_RUNS: usize = 60;
const MAX_SOURCE_BYTES: usize = 4 << 20;

impl Worker {
    /// Maps each variable that the bug needs to the hash of its value. `inputs` must fail in every run.
    pub(super) fn needed_variables(
        &self,
        record: &Record,
        inputs: &[&[u8]],
        options: RunOptions,
    ) -> Result<BTreeMap<String, String>> {
        let all = optional_variables();
        if let Some(service) = self.shared.subject.target.service() {
            let start = service.spec().start.as_ref();
            return Ok(start
                .map(|start| named_by_service(all, start, record))
                .unwrap_or_default());
        }
        let all: Vec<_> = all.iter().map(String::as_str).collect();
        let fails_with = |set: &[&str]| {
            let unset = all.iter().filter(|name| !set.contains(name));
            let unset = unset.map(|&name| name.to_owned()).collect();
            self.fails_without(&record.id, unset, inputs, options)
        };
        if fails_with(&[])? {
            return Ok(BTreeMap::new());
        }
        let mut runs = 0;
        let mut error = None;
        let needed = minimize_list(&all, |set| {
            runs += 1;
            if runs > MAX_RUNS {
                return Verdict::Stop;
            }
            match fails_with(set) {
                Ok(true) => Verdict::Fails,
                Ok(false) => Verdict::Passes,
                Err(failure) => {
                    error = Some(failure);
                    Verdict::Stop
                }
            }
        });
        error.map_or(Ok(()), Err)?;
        // The environment's size shifts the stack, which can hide a bug too. If the other variables bring the
        // bug out as well, it needs none in particular.
        let mut others = all.clone();
        others.retain(|name| !needed.items.contains(name));
        if !needed.is_minimal || fails_with(&others)? {
            return Ok(BTreeMap::new());
        }
        let with_hash = |name: &str| Some((name.to_owned(), variable_hash(name)?));
        Ok(needed.items.into_iter().filter_map(with_hash).collect())
    }

    fn fails_without(
        &self,
        id: &str,
        unset: Vec<String>,
        inputs: &[&[u8]],
        options: RunOptions,
    ) -> Result<bool> {
        let mut subject = self.shared.subject.clone();
        if let AnyTarget::Program(target) = &mut subject.target {
            target.spec.unset_variables = unset;
        }
        let mut experiment = (self.shared.open_experiment)(&subject, &self.shared.analyzer);
        match experiment.run_case(inputs, options) {
            Err(Error::Startup { .. }) => Ok(false),
            result => Ok(self.diagnosis_of(id, &result?).is_some()),
        }
    }
}

/// A service starts too slowly to try it without each variable, so this takes those that its start command or
/// the faulting file mentions. No values are kept, since ports and tokens change from run to run.
fn named_by_service(names: Vec<String>, start: &str, record: &Record) -> BTreeMap<String, String> {
    let source = record
        .file
        .as_ref()
        .and_then(|file| files::read_limited(Path::new(file), MAX_SOURCE_BYTES).ok());
    let source = String::from_utf8_lossy(source.as_deref().unwrap_or_default());
    let is_named = |name: &String| {
        source.contains(&format!("\"{name}\""))
            || source.contains(&format!("'{name}'"))
            || start.split('$').skip(1).any(|rest| {
                let mut words = rest
                    .trim_start_matches('{')
                    .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                words.next() == Some(name)
            })
    };
    let needed = names.into_iter().filter(is_named);
    needed.map(|name| (name, String::new())).collect()
}
