//! Finds the finding that a diagnosis belongs to, whichever of its ids the diagnosis has.

use std::collections::{BTreeMap, HashMap};

use super::Record;
use crate::analysis::{Diagnosis, Outline, hash_parts};
use crate::class::{Class, Family};
use crate::report::Frame;

#[derive(Debug, Default)]
pub(crate) struct Index {
    /// From each id and alias to the finding's id.
    exact: HashMap<String, String>,
    /// Maps an id computed without source code to each finding that has it, with that finding's line.
    sourceless: HashMap<String, Vec<(String, Option<u32>)>>,
    /// Maps the id of each finding that was recorded without source code to its line.
    lines_of_sourceless_findings: HashMap<String, Option<u32>>,
    /// From the hash of the faulting stack of each use after free to the finding's id.
    use_after_free_by_stack: HashMap<String, String>,
    /// For each finding that was found behind another at an oracle, the id of the first one there.
    behind: BTreeMap<String, String>,
    /// From the other ids that the places of those findings have had to that id.
    oracle_aliases: HashMap<String, String>,
    /// By id, the findings that have no id of today's signature scheme yet.
    outlines: BTreeMap<String, Outline>,
}

fn stack_key(stack: &[Frame]) -> String {
    let describe = |frame: &Frame| format!("{:?}:{:?}", frame.function, frame.line);
    hash_parts(stack.iter().map(describe))
}

impl Index {
    pub fn add(&mut self, record: &Record) {
        self.exact.insert(record.id.clone(), record.id.clone());
        for alias in &record.aliases {
            self.exact
                .entry(alias.clone())
                .or_insert_with(|| record.id.clone());
        }
        if let Some(oracle) = record
            .oracle
            .as_ref()
            .filter(|_| record.is_behind_another())
        {
            self.behind.insert(record.id.clone(), oracle.first.clone());
            for alias in &oracle.aliases {
                self.oracle_aliases
                    .insert(alias.clone(), oracle.first.clone());
            }
            return;
        }
        for id in &record.sourceless_ids {
            let sharers = self.sourceless.entry(id.clone()).or_default();
            sharers.retain(|(sharer, _)| *sharer != record.id);
            sharers.push((record.id.clone(), record.line));
        }
        if record.family() == Family::Of(Class::HeapUseAfterFree) {
            self.use_after_free_by_stack
                .entry(stack_key(&record.stack))
                .or_insert_with(|| record.id.clone());
        }
        match record.outline() {
            Some(outline) => self.outlines.insert(record.id.clone(), outline),
            None => self.outlines.remove(&record.id),
        };
        if record.sourceless_ids.is_empty() {
            self.lines_of_sourceless_findings
                .insert(record.id.clone(), record.line);
        } else {
            self.lines_of_sourceless_findings.remove(&record.id);
        }
    }

    /// The id that a diagnosis of the finding `id` resolves to. It differs for one behind another.
    pub fn first_at_place<'a>(&'a self, id: &'a str) -> &'a str {
        self.behind.get(id).map_or(id, |first| self.own_id(first))
    }

    fn own_id<'a>(&'a self, id_or_alias: &'a str) -> &'a str {
        self.exact
            .get(id_or_alias)
            .map_or(id_or_alias, String::as_str)
    }

    /// The finding `first`, and those behind it.
    pub fn findings_at(&self, first: &str) -> Vec<String> {
        let behind = self.behind.keys().map(String::as_str);
        let behind = behind.filter(|id| self.first_at_place(id) == first);
        [first]
            .into_iter()
            .chain(behind)
            .map(str::to_owned)
            .collect()
    }

    /// The local id of the first finding at the place of a record from elsewhere.
    pub fn first_at_place_of<'a>(&'a self, record: &'a Record) -> &'a str {
        match self.find_record(record) {
            Some(id) => self.first_at_place(id),
            None => self.own_id(record.first_at_place()),
        }
    }

    /// The finding's id; for a bug that has none yet, the id that it will get.
    pub fn resolve<'a>(&'a self, diagnosis: &'a Diagnosis) -> &'a str {
        self.find(diagnosis).unwrap_or(&diagnosis.id)
    }

    pub fn find(&self, diagnosis: &Diagnosis) -> Option<&str> {
        self.find_by(&diagnosis.id, &diagnosis.aliases, diagnosis.line)
            .or_else(|| self.find_stray_access(diagnosis))
            .or_else(|| self.find_placeless_leak(diagnosis))
            .or_else(|| Some(self.own_id(self.oracle_aliases.get(&diagnosis.id)?)))
            .or_else(|| {
                let mut outlines = self.outlines.iter();
                Some(outlines.find(|(_, outline)| outline.fits(diagnosis))?.0)
            })
    }

    /// Matches a use after free to a stored one with the same faulting stack, if an overflow is known there
    /// too. An out-of-bounds access can land in any freed block, so a different free is not a different bug.
    fn find_stray_access(&self, diagnosis: &Diagnosis) -> Option<&str> {
        self.exact.get(diagnosis.overflow_id.as_ref()?)?;
        self.use_after_free_by_stack
            .get(&stack_key(&diagnosis.stack))
            .map(String::as_str)
    }

    /// Matches a leak to one that was stored without a place. The first to match gives that finding an alias, and
    /// leaks at other places are then findings of their own.
    fn find_placeless_leak(&self, diagnosis: &Diagnosis) -> Option<&str> {
        let id = self.exact.get(diagnosis.placeless_id.as_ref()?)?;
        let own_ids = self.exact.values().filter(|other| *other == id);
        (own_ids.count() == 1).then_some(id)
    }

    /// The id of the local finding that is the same bug as a record from another crash directory or machine.
    pub fn find_record(&self, record: &Record) -> Option<&str> {
        let mut ids = std::iter::once(&record.id).chain(&record.aliases);
        ids.find_map(|id| self.find_by(id, &record.sourceless_ids, record.line))
    }

    fn find_by(&self, id: &str, sourceless_ids: &[String], seen_line: Option<u32>) -> Option<&str> {
        let stored_without_source = || {
            let mut known = sourceless_ids
                .iter()
                .filter_map(|id| self.lines_of_sourceless_findings.get_key_value(id));
            known
                .find(|(_, line)| **line == seen_line)
                .map(|(id, _)| id)
        };
        let seen_without_source = || {
            let sharers = self.sourceless.get(id)?;
            let distance = |line: Option<u32>| line.unwrap_or(0).abs_diff(seen_line.unwrap_or(0));
            sharers
                .iter()
                .min_by_key(|(_, line)| distance(*line))
                .map(|(id, _)| id)
        };
        self.exact
            .get(id)
            .or_else(stored_without_source)
            .or_else(seen_without_source)
            .map(String::as_str)
    }
}
