//! The base of a pull request, and the evidence on which of a job's findings it has too.
//!
//! The base is built after the search, and only if there is a finding to judge. A build may write outside its
//! folder, as `pip install .` does, and must not replace the code that is being fuzzed.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use cgfuzz_base::console::Console;
use cgfuzz_triage::cli::describe;
use cgfuzz_triage::gate::{BuildEvidence, Presence, Recheck, TargetEvidence};
use cgfuzz_triage::pipeline::presence::Reproducer;
use cgfuzz_triage::store::{Record, Status, Store};

use super::change::Change;
use super::config::ConfigSource;
use super::revisions::{Revisions, Sighting, Wanted};
use super::target_run::TargetRun;
use crate::history::short;

pub struct Base {
    /// As the user named it.
    pub revision: String,
    revisions: Option<Revisions>,
    /// The commit from which the pull request forked, and then the named one if that has moved on. A finding
    /// that either has is not the pull request's own.
    pub commits: Vec<String>,
    /// `None` if the base is missing.
    pub change: Option<Change>,
    /// Why it is missing, or could not be built.
    pub problem: Option<String>,
    /// Why some findings could not be looked for.
    pub doubts: Vec<String>,
}

impl Base {
    /// A base that is missing is no error: the job goes on, and excuses nothing.
    pub fn find(revision: &str, config: Option<ConfigSource>, console: &mut Console) -> Self {
        let mut base = Self {
            revision: revision.to_owned(),
            revisions: None,
            commits: Vec::new(),
            change: None,
            problem: None,
            doubts: Vec::new(),
        };
        if let Err(error) = base.locate(config) {
            let problem = format!("the base is missing, so no finding is excused: {error:#}");
            console.warn(&problem);
            base.problem = Some(problem);
        }
        base
    }

    fn locate(&mut self, config: Option<ConfigSource>) -> Result<()> {
        let revisions = Revisions::here(config)?;
        let repository = &revisions.repository;
        let named = repository.resolve(&self.revision)?;
        // A shallow clone may have the base without the commits that lead to it.
        let mut fork = repository
            .merge_base(&named, "HEAD")
            .unwrap_or(named.clone());
        let mut diff = repository.diff(&fork, None)?;
        // A checkout that is only behind its base is no change of itself.
        if diff.files.is_empty() {
            fork.clone_from(&named);
            diff = repository.diff(&fork, None)?;
        }
        self.change = Some(Change::new(&repository.root, &diff));
        self.commits = vec![fork, named];
        self.commits.dedup();
        self.revisions = Some(revisions);
        Ok(())
    }

    pub fn has_work(records: &[Record], targets: &[String]) -> bool {
        let is_ours = |record: &Record| targets.iter().any(|name| record.is_of(name));
        records
            .iter()
            .any(|record| record.status.is_open() && is_ours(record))
    }

    /// Adds to a target's evidence which of its findings the base has.
    pub fn compare(
        &mut self,
        run: &mut TargetRun,
        evidence: &mut TargetEvidence,
        store: &Store,
        end: Instant,
    ) -> Result<()> {
        let records = store.list()?.records;
        let mut wanted = Vec::new();
        for build in &mut evidence.builds {
            let mut on_base = BTreeMap::new();
            for record in records
                .iter()
                .filter(|record| is_in_question(record, build))
            {
                let presence = match Reproducer::load(store, record, &build.name) {
                    _ if !run.is_program() => Presence::Incomparable,
                    Ok(finding) => {
                        let seen_at = None;
                        wanted.push(Wanted { finding, seen_at });
                        continue;
                    }
                    Err(damage) => Presence::Unknown(damage.to_string()),
                };
                if run.is_usable() {
                    self.doubt(&mut run.console, &record.id, &presence.to_string());
                }
                on_base.insert(record.id.clone(), presence);
            }
            build.on_base = Some(on_base);
        }
        let sightings = self.look_for(run, &wanted, end);
        for (Wanted { finding, .. }, sighting) in wanted.iter().zip(sightings) {
            let Some(Sighting {
                mut presence,
                borrowed,
            }) = sighting
            else {
                continue;
            };
            let id = &finding.record.id;
            if borrowed.is_some() {
                presence = Presence::Lacks;
            } else if matches!(presence, Presence::Hidden(_) | Presence::Unknown(_)) {
                self.doubt(&mut run.console, id, &presence.to_string());
            }
            let build = evidence
                .builds
                .iter_mut()
                .find(|build| build.name == finding.build);
            if let Some(on_base) = build.and_then(|build| build.on_base.as_mut()) {
                on_base.insert(id.clone(), presence);
            }
        }
        Ok(())
    }

    fn doubt(&mut self, console: &mut Console, id: &str, reason: &str) {
        let reason = reason.lines().next().unwrap_or_default();
        let doubt = format!(
            "{id} is not excused, since the base could not show whether it has it: {reason}"
        );
        console.warn(&doubt);
        self.doubts.push(doubt);
    }

    /// Has `None` for a finding if no commit of the base could be built.
    fn look_for(
        &mut self,
        run: &mut TargetRun,
        wanted: &[Wanted],
        end: Instant,
    ) -> Vec<Option<Sighting>> {
        let mut sightings: Vec<Option<Sighting>> = vec![None; wanted.len()];
        let Some(revisions) = &self.revisions else {
            return sightings;
        };
        for commit in &self.commits {
            let is_open = |&index: &usize| {
                let known = sightings[index].as_ref();
                known.is_none_or(|known| known.presence != Presence::Has)
            };
            let open: Vec<_> = (0..wanted.len()).filter(is_open).collect();
            if open.is_empty() {
                break;
            }
            let commit_name = short(commit);
            run.console.note(&format!(
                "building the base, {commit_name}, to see which findings it has"
            ));
            let asked: Vec<_> = open.iter().map(|&index| &wanted[index]).collect();
            match revisions.look_for(commit, &run.config, &asked, end) {
                Ok(seen) => {
                    for (index, sighting) in open.into_iter().zip(seen) {
                        if sightings[index].is_none() || sighting.presence == Presence::Has {
                            sightings[index] = Some(sighting);
                        }
                    }
                }
                Err(error) => {
                    let problem = format!(
                        "the base {commit_name} cannot be built, so it excuses no finding of {}: {}",
                        run.config.name,
                        describe(&error)
                    );
                    run.console.warn(&problem);
                    self.problem.get_or_insert(problem);
                }
            }
        }
        sightings
    }
}

/// Whether the gate needs to know if the base has the finding: to excuse it, or to close a pull request's own.
fn is_in_question(record: &Record, build: &BuildEvidence) -> bool {
    let Some(own) = record.targets.get(&build.name) else {
        return false;
    };
    let has_failed = build.rechecks.get(&record.id) == Some(&Recheck::Fails);
    record.status != Status::Suppressed && (has_failed || own.status.is_news())
}
