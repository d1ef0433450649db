//! The commands that a crash directory has recorded, and which findings each is to re-check.

use std::collections::BTreeMap;

use crate::pipeline::Scope;
use crate::store::{Command, Record, Status, Store};

/// One way in which a target was run.
pub(super) struct Way {
    /// The latest of its kind.
    pub command: Command,
    pub scope: Scope,
    /// Whether it has anything to run besides fixed findings.
    pub is_needed: bool,
}

/// Whether a bug that shows under one command can be expected to show under the other.
fn is_same_way(one: &Command, other: &Command) -> bool {
    let key = |command: &Command| {
        let spec = command.spec.clone();
        let service = command
            .service
            .as_ref()
            .map(|service| (service.credentials.len(), service.check_against.is_some()));
        (
            spec.args,
            spec.input,
            spec.crash_exit_codes,
            spec.sanitize,
            spec.flags,
            spec.python.function,
            service,
        )
    };
    key(one) == key(other)
}

/// The ways of each target, the latest last.
pub(super) fn ways(store: &Store, records: &[Record]) -> BTreeMap<String, Vec<Way>> {
    fn way_of<'a>(ways: &'a mut Vec<Way>, command: &Command) -> &'a mut Way {
        let earlier = ways
            .iter()
            .position(|way| is_same_way(&way.command, command))
            .map(|place| ways.remove(place));
        let (scope, is_needed) = earlier
            .map(|way| (way.scope, way.is_needed))
            .unwrap_or_default();
        ways.push(Way {
            command: command.clone(),
            scope,
            is_needed,
        });
        let last = ways.len() - 1;
        &mut ways[last]
    }

    let mut by_age: Vec<_> = records.iter().collect();
    by_age.sort_by_key(|record| &record.last_seen);
    let mut targets: BTreeMap<String, Vec<Way>> = BTreeMap::new();
    let mut without_command = Vec::new();
    for record in by_age {
        for (name, in_target) in &record.targets {
            let Some(command) = &in_target.command else {
                without_command.push((name, &record.id));
                continue;
            };
            let way = way_of(targets.entry(name.clone()).or_default(), command);
            way.scope.findings.insert(record.id.clone());
            way.is_needed |= in_target.status != Status::Fixed;
        }
    }
    for (item, note) in store.waiting() {
        let way = way_of(targets.entry(note.target).or_default(), &note.command);
        way.scope.waiting.insert(item.input());
        way.is_needed = true;
    }
    for (name, id) in without_command {
        if let Some(latest) = targets.get_mut(name).and_then(|ways| ways.last_mut()) {
            latest.scope.findings.insert(id.clone());
        }
    }
    for latest in targets.values_mut().filter_map(|ways| ways.last_mut()) {
        latest.is_needed = true;
    }
    targets
}

/// The latest command of each target.
pub(super) fn latest_commands(store: &Store, records: &[Record]) -> BTreeMap<String, Command> {
    let latest = |(name, mut ways): (String, Vec<Way>)| Some((name, ways.pop()?.command));
    ways(store, records)
        .into_iter()
        .filter_map(latest)
        .collect()
}
